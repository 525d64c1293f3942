//! The `services` check on a small node, and on one with many Services and conntrack entries.
//!
//! The check's share of a core is that of its own threads, while a pod and the witness are at work.
//! Conntrack's limit belongs to the whole machine and is left alone, so the table is filled to 500,000
//! entries or to nine tenths of that limit. The node with synthetic peers also gets a new pod each second.
//! It is watched twice: in its first sweep of them, which uses the whole rate of probes, and after that.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Result;
use netvitals_lab::services::{Backend, Service, ServiceLab};
use netvitals_lab::{Cause, Check, Node, State, Subject};

use super::daemon::{self, Exporter};
use super::{Options, churn, table};

const THREADS: [&str; 5] = ["services", "flows", "service rules", "proxy", "lender"];
const ENDPOINTS_EACH: u32 = 5;
const SETTLING: Duration = Duration::from_secs(10);
const FIRST_SWEEP: Duration = Duration::from_secs(150);

pub fn run(options: &Options) -> Result<()> {
    let columns = [
        "Rules",
        "Services",
        "Conntrack entries",
        "Synthetic peers",
        "Watched from",
        "The check's share of a core",
        "The daemon's",
        "Its series",
        "Its resident memory",
        "Its peak",
        "A hung DNS replica is named in",
    ];
    table::begin(
        "Services",
        &format!("Watched for {} s, with the default hold.", options.seconds),
        &columns,
    );
    for (backend, count, peers, wait) in [
        (Backend::IptablesNft, 0, 0, SETTLING),
        (Backend::IptablesNft, 10_000, 0, SETTLING),
        (Backend::NftablesMaps, 10_000, 0, SETTLING),
        (Backend::IptablesNft, 10_000, 5000, SETTLING),
        (Backend::IptablesNft, 10_000, 5000, FIRST_SWEEP),
        (Backend::NftablesMaps, 10_000, 5000, FIRST_SWEEP),
    ] {
        let lab = ServiceLab::new(backend);
        let (node, _witnesses) = (lab.client(), lab.lab.start_witnesses());
        let many = Vec::from_iter((0..count).map(service));
        backend.write(
            node,
            &Vec::from_iter(many.iter().chain([&lab.api, &lab.dns, &lab.web])),
        );
        let _busy =
            (peers > 0).then(|| (lab.lab.crowd(node, peers), churn::keep_starting_pods(node)));
        let entries = if count > 0 { fill_conntrack(node)? } else { 0 };
        let (_errands, probe) = (
            lab.errands(lab.lab.node(1)),
            daemon::start(node, &["--witness-file=/run/witnesses"]),
        );
        probe.expect_state(Check::Services, State::Ok);
        thread::sleep(wait);

        let (process, time) = (probe.process(), Duration::from_secs(options.seconds.into()));
        let before = seconds_of_the_check(process.pid())?;
        let [usage] = daemon::usage([Exporter::netvitals(node, &probe)], options.seconds);
        let share = (seconds_of_the_check(process.pid())? - before) / time.as_secs_f64();
        let series = probe.metrics().samples().count();

        let (_fault, began) = (
            lab.lab.node(2).pod().firewall("input", "udp dport 53 drop"),
            Instant::now(),
        );
        probe.expect(Cause::DnsServerFailing, Subject::Any);
        table::row([
            format!("{backend:?}"),
            (count + 3).to_string(),
            entries.to_string(),
            peers.to_string(),
            table::time(wait.as_secs_f64()),
            table::percent(share),
            table::percent(usage.core_share),
            series.to_string(),
            table::mebibytes(usage.resident_kib),
            table::mebibytes(process.peak_resident_kib()),
            table::time(began.elapsed().as_secs_f64()),
        ]);
    }
    Ok(())
}

fn service(number: u32) -> Service {
    let address = |first: [u8; 4], offset| {
        SocketAddr::from((Ipv4Addr::from_bits(u32::from_be_bytes(first) + offset), 80))
    };
    let endpoints =
        (0..ENDPOINTS_EACH).map(|it| address([10, 50, 0, 0], number * ENDPOINTS_EACH + it));
    Service::tcp(
        "shop/many",
        address([10, 143, 1, 0], number),
        endpoints.collect(),
    )
}

fn fill_conntrack(node: &Node) -> Result<u32> {
    let limit: u32 = fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_max")?
        .trim()
        .parse()?;
    node.fill_conntrack((limit / 10 * 9).min(500_000));
    Ok(node
        .sh("cat /proc/sys/net/netfilter/nf_conntrack_count")
        .trim()
        .parse()?)
}

fn seconds_of_the_check(pid: u32) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        let read =
            |file| fs::read_to_string(task.as_ref().map_err(|it| it.kind())?.path().join(file));
        if THREADS.contains(&read("comm")?.trim()) {
            nanoseconds += read("schedstat")?
                .split(' ')
                .next()
                .unwrap_or_default()
                .parse::<f64>()?;
        }
    }
    Ok(nanoseconds / 1e9)
}
