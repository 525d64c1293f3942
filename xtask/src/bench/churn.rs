//! A node among thousands of peers, whose tables never rest.
//!
//! Each second, a pod's veth and 100 of the other routes are made and deleted. The daemon is
//! measured during its first sweep of the peers, when it sends the most probes.

use std::net::Ipv4Addr;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use netvitals_lab::{Host, Lab, Node, Process, Repeat, binary, repeat};

use super::daemon::{self, Exporter};
use super::{Options, table};

/// Lets the daemon get over its start.
const SETTLE: Duration = Duration::from_secs(10);
const ROUTES_CHANGED_IN_A_SECOND: u32 = 100;

pub fn run(options: &Options) -> Result<()> {
    table::begin(
        "Tables that keep changing",
        &format!(
            "A pod's veth is made and deleted each second, and {ROUTES_CHANGED_IN_A_SECOND} of the other routes are. \
             Each state is watched for {} s with one scrape.",
            options.seconds
        ),
        &[
            "Peers",
            "Other routes",
            "Share of a core",
            "Resident memory",
            "Its peak",
            "Peak of `peers -o json` beside it",
        ],
    );
    for (size, other_routes) in [(5000, 0), (50_000, 0), (50_000, 200_000)] {
        let lab = Lab::flannel(1);
        let node = lab.node(1);
        let _crowd = lab.crowd(node, size);
        let _routes = (other_routes > 0).then(|| keep_changing_routes(node, other_routes));
        let _pods = keep_starting_pods(node);
        let probe = daemon::start(node, &[]);
        thread::sleep(SETTLE);
        let [usage] = daemon::usage([Exporter::netvitals(node, &probe)], options.seconds);
        ensure!(probe.report().findings.is_empty(), "{}", probe.log());
        table::row([
            size.to_string(),
            other_routes.to_string(),
            table::percent(usage.core_share),
            table::mebibytes(usage.resident_kib),
            table::mebibytes(probe.process().peak_resident_kib()),
            table::mebibytes(peak_kib_of_peers(node)?),
        ]);
    }
    Ok(())
}

pub fn keep_starting_pods(node: &Node) -> Repeat {
    let (node, sandbox) = (node.clone(), Host::sandbox());
    repeat(Duration::from_millis(500), move || {
        node.sh(format!(
            "ip link delete churn 2>/dev/null ||
                {{ ip link add churn up type veth peer eth0 netns {0}; nsenter -t {0} -n ip link set eth0 up; }}",
            sandbox.pid()
        ))
    })
}

/// As on a node that speaks BGP with the data centre.
fn keep_changing_routes(node: &Node, count: u32) -> Repeat {
    let via = node.gateway();
    let command = move |verb: &str, number: u32| {
        let range = Ipv4Addr::from_bits(Ipv4Addr::new(32, 0, 0, 0).to_bits() + (number << 8));
        format!("route {verb} {range}/24 via {via} proto bgp")
    };
    node.batch(
        "ip",
        &Vec::from_iter((0..count).map(|it| command("add", it))),
    );
    let (node, mut oldest) = (node.clone(), 0);
    repeat(Duration::from_secs(1), move || {
        let numbers = oldest..oldest + ROUTES_CHANGED_IN_A_SECOND;
        oldest = numbers.end;
        let changes = numbers.flat_map(|it| [command("delete", it), command("add", it + count)]);
        node.batch("ip", &Vec::from_iter(changes));
    })
}

fn peak_kib_of_peers(node: &Node) -> Result<u64> {
    let mut command = node.command("/usr/bin/time");
    command.args(["--quiet", "--format=%M"]).arg(binary());
    let outcome = Process::spawn(command.args(["peers", "-o", "json"])).wait();
    ensure!(outcome.stdout.starts_with('['), "{}", outcome.stderr);
    Ok(outcome.stderr.lines().last().unwrap_or_default().parse()?)
}
