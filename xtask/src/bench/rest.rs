//! A healthy, quiet node: netvitals beside node_exporter.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use netvitals_lab::{Check, Lab, Node, PATIENCE, State, http};

use super::Options;
use super::daemon::{self, Exporter, PORT};
use super::table::{self, Spread};

const STARTS: usize = 7;

pub fn run(options: &Options) -> Result<()> {
    let lab = Lab::flannel(10);
    let [node, control_plane] = lab.nodes();
    let starts: Vec<_> = (0..STARTS).map(|_| start_up(node)).collect::<Result<_>>()?;

    // Every check gets evidence, so that every family of series appears.
    let _agents = ["kubelet", "flanneld"].map(|name| node.impersonate(name));
    node.write_subnet_file();
    let network = node.install_flannel_cni();
    let etcd = control_plane.start_etcd(2379);
    let (probe, theirs) = (daemon::start(node, &[]), daemon::start_node_exporter(node));
    let _client = node.etcdctl(etcd.endpoint, &["watch", "/registry"]);
    node.cni(&network, "web-0").run("ADD");
    for check in [Check::Routing, Check::Setup, Check::Etcd] {
        probe.expect_state(check, State::Ok);
    }
    // The first sweep of the peers belongs to the start.
    thread::sleep(Duration::from_secs(10));

    let exporters = [
        Exporter::netvitals(node, &probe),
        Exporter::node_exporter(node, &theirs),
    ];
    let usage = daemon::usage(exporters, options.seconds);
    let about = format!(
        "One of 10 healthy nodes, watched for {} s with one scrape. Times are medians, with their quartiles.",
        options.seconds
    );
    table::begin("At rest", &about, &["", "netvitals", "node_exporter"]);
    let row = |name: &str, [ours, theirs]: [String; 2]| table::row([name, &ours, &theirs]);
    row(
        "Share of a core",
        usage
            .each_ref()
            .map(|usage| table::percent(usage.core_share)),
    );
    row(
        "Resident memory",
        usage
            .each_ref()
            .map(|usage| table::mebibytes(usage.resident_kib)),
    );
    row(
        "Series",
        exporters.map(|exporter| exporter.scrape().samples().count().to_string()),
    );
    row(
        "Scrape",
        daemon::scrape_times(exporters).map(|times| times.show(table::time)),
    );
    let peak = starts
        .iter()
        .map(|start| start.peak_kib)
        .max()
        .unwrap_or_default();
    row(
        "Peak memory at start",
        [table::mebibytes(peak), String::new()],
    );
    let ready: Spread = starts.iter().map(|start| start.seconds).collect();
    row(
        "From exec to ready",
        [ready.show(table::time), String::new()],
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
