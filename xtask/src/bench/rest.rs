//! A healthy, quiet node with all four checks `ok`: the daemon and its witness, beside node_exporter
//! and blackbox_exporter.
//!
//! Every node has a daemon and a witness, so this node's also answer. blackbox_exporter makes the TCP
//! and DNS probes of the witness, as often, and none of the other probes. The witness runs the daemon's
//! binary, so only the memory that is its own counts.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use netvitals_lab::services::{Backend, ServiceLab};
use netvitals_lab::{Check, Daemon, ECHO_PORT, Etcd, Lab, Node, PATIENCE, Process, State, http};

use super::daemon::{self, Exporter, PORT};
use super::table::{self, Spread};
use super::{Options, blackbox};

pub const WITH_WITNESSES: &str = "--witness-file=/run/witnesses";
const NODES: u16 = 10;
const STARTS: usize = 7;
/// How often the daemon asks each witness, and each Service that the cluster needs.
const PROBE_PERIOD: Duration = Duration::from_secs(3);

pub struct QuietCluster {
    pub services: ServiceLab,
    /// The daemon of the node that is measured.
    pub daemon: Daemon,
    witnesses: Vec<Process>,
    _rest: (Vec<Daemon>, Etcd, [Process; 2]),
}

impl QuietCluster {
    /// Every check gets evidence, so that every family of series appears.
    pub fn start() -> Self {
        let services = ServiceLab::in_lab(Lab::flannel(NODES), Backend::IptablesNft);
        let (lab, node) = (&services.lab, services.client());
        let (witnesses, etcd) = (lab.start_witnesses(), lab.node(NODES).start_etcd(2379));
        let others = lab.all_nodes().iter().filter(|it| it.name() != node.name());
        let others = Vec::from_iter(others.map(|it| daemon::start(it, &[WITH_WITNESSES])));
        let flanneld = node.impersonate("flanneld");
        let daemon = daemon::start(node, &[WITH_WITNESSES]);
        let client = node.etcdctl(etcd.endpoint, &["watch", "/registry"]);
        node.cni(&node.install_flannel_cni(), "web-0").run("ADD");
        for check in [Check::Routing, Check::Setup, Check::Etcd, Check::Services] {
            daemon.expect_state(check, State::Ok);
        }
        // The first sweep of the peers belongs to the start.
        thread::sleep(Duration::from_secs(10));
        Self {
            services,
            daemon,
            witnesses,
            _rest: (others, etcd, [flanneld, client]),
        }
    }

    fn targets_of_the_witness(&self) -> Vec<(&'static str, SocketAddr)> {
        let ServiceLab { lab, api, dns, .. } = &self.services;
        let pods = (lab.all_nodes().iter().skip(1)).map(|it| (it.pod_address(), ECHO_PORT).into());
        let of_tcp = pods.chain([api.address]).map(|it| ("tcp", it));
        let of_dns = dns.endpoints.iter().chain([&dns.address]);
        of_tcp.chain(of_dns.map(|it| ("dns", *it))).collect()
    }
}

pub fn run(options: &Options) -> Result<()> {
    let starts: Vec<_> = {
        let lab = Lab::flannel(NODES);
        (0..STARTS)
            .map(|_| start_up(lab.node(1)))
            .collect::<Result<_>>()?
    };
    let cluster = QuietCluster::start();
    let node = cluster.services.client();
    let witness = &cluster.witnesses[usize::from(node.number()) - 1];
    // It lives in another pod, so that the measured node stays quiet.
    let other_pod = cluster.services.lab.node(NODES - 1).pod();
    let (of_node, of_probes) = (
        daemon::start_node_exporter(node),
        blackbox::start(other_pod),
    );
    let _probes = blackbox::keep_probing(other_pod, cluster.targets_of_the_witness(), PROBE_PERIOD);

    let exporters = [
        Exporter::netvitals(node, &cluster.daemon),
        Exporter::node_exporter(node, &of_node),
        Exporter::on_port(other_pod, &of_probes, blackbox::PORT),
    ];
    let series = exporters.map(|it| it.scrape().samples().count().to_string());
    let before = witness.cpu_seconds();
    let usage = daemon::usage(exporters, options.seconds);
    let of_witness = (witness.cpu_seconds() - before) / f64::from(options.seconds);

    let about = format!(
        "One of {NODES} healthy nodes, watched for {} s and scraped every 15 s. Times are medians, with their quartiles.",
        options.seconds
    );
    let columns = [
        "",
        "Share of a core",
        "Wakeups a second",
        "Resident memory",
        "Series",
        "Scrape",
    ];
    table::begin("At rest", &about, &columns);
    let names = ["The daemon", "node_exporter", "blackbox_exporter"];
    let scrapes = daemon::scrape_times(exporters);
    for (at, usage) in usage.iter().enumerate() {
        table::row([
            names[at],
            &table::percent(usage.core_share),
            &format!("{:.0}", usage.wakeups_per_second),
            &table::mebibytes(usage.resident_kib),
            &series[at],
            &scrapes[at].show(table::time),
        ]);
    }
    let own_memory = table::mebibytes(witness.anonymous_kib());
    table::row([
        "The witness",
        &table::percent(of_witness),
        "",
        &own_memory,
        "",
        "",
    ]);

    let peak = starts.iter().map(|start| start.peak_kib).max();
    let ready: Spread = starts.iter().map(|start| start.seconds).collect();
    println!(
        "\nThe daemon is ready in {}, with a peak of {}.",
        ready.show(table::time),
        table::mebibytes(peak.unwrap_or_default())
    );
    Ok(())
}

struct StartUp {
    seconds: f64,
    peak_kib: u64,
}

fn start_up(node: &Node) -> Result<StartUp> {
    let started = Instant::now();
    let process = daemon::spawn(node, &[]);
    while !http::get(node, daemon::local(PORT), "/readyz").is_ok_and(|page| page.status == 200) {
        ensure!(
            started.elapsed() < PATIENCE,
            "the daemon is not ready: {}",
            process.stderr()
        );
        thread::sleep(Duration::from_millis(5));
    }
    Ok(StartUp {
        seconds: started.elapsed().as_secs_f64(),
        peak_kib: process.peak_resident_kib(),
    })
}
