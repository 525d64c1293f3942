//! One node among thousands of synthetic peers.
//!
//! The peers are real entries in the node's route, neighbor and FDB tables. One other host owns all
//! their addresses, and a thread there answers probes as their kernels would. Probes are counted as
//! they leave the node, and "all lost" is measured once the finding is open. The time to a finding
//! is taken on peers with traffic, with faults that overlap.

use std::net::Ipv4Addr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use netvitals_lab::{Cause, Daemon, Lab, Node, PATIENCE, SUBNET_FILE, eventually};

use super::daemon::{self, Exporter};
use super::{Options, table};

/// Lets the daemon get over its start, or over the fault.
const SETTLE: Duration = Duration::from_secs(5);
/// With 50,000 more, this is past the limit in docs/limits.md.
const EXCESS_PEERS: u32 = 20_000;
const FIREWALL_RULES: u16 = 20_000;

pub fn scale(options: &Options) -> Result<()> {
    table::begin(
        "Large clusters",
        &format!(
            "The node has 20,000 firewall rules. Each state is watched for {} s with one scrape. Probes are counted as they leave the node. \
             \"All lost\" begins once the finding is open.",
            options.seconds
        ),
        &[
            "Peers",
            "Share of a core",
            "Resident memory",
            "Series",
            "Packets each second",
            "Scrape",
            "node_exporter's scrape",
            "Findings",
        ],
    );
    for size in [5000, 50_000] {
        let lab = Lab::flannel(1);
        let node = lab.node(1);
        let crowd = lab.crowd(node, size);
        add_firewall_rules(node);
        let (probe, theirs) = (daemon::start(node, &[]), daemon::start_node_exporter(node));
        let exporters = [
            Exporter::netvitals(node, &probe),
            Exporter::node_exporter(node, &theirs),
        ];
        let measure = |state: &str| {
            thread::sleep(SETTLE);
            let (started, before) = (Instant::now(), packets_sent(node));
            let [usage] = daemon::usage([exporters[0]], options.seconds);
            let rate = (packets_sent(node) - before) / started.elapsed().as_secs_f64();
            let [ours, theirs] =
                daemon::scrape_times(exporters).map(|times| table::time(times.median));
            table::row([
                format!("{size}, {state}"),
                table::percent(usage.core_share),
                table::mebibytes(usage.resident_kib),
                probe.metrics().samples().count().to_string(),
                format!("{rate:.1}"),
                ours,
                theirs,
                probe.report().findings.len().to_string(),
            ]);
        };
        measure("healthy");
        crowd.block_tunnels();
        probe.expect_report("a finding", |report| !report.findings.is_empty());
        measure("all lost");
        if size == 50_000 {
            exceed_the_limit(node, &probe)?;
        }
    }
    Ok(())
}

/// Those of flannel, and of kube-proxy on a large cluster.
fn add_firewall_rules(node: &Node) {
    node.write_subnet_file();
    node.sh(format!("sed -i s/IPMASQ=false/IPMASQ=true/ {SUBNET_FILE}"));
    let pods = node.overlay().pods();
    let mut rules = format!(
        "*nat\n:KUBE-SERVICES -\n-A PREROUTING -d 10.96.0.0/12 -j KUBE-SERVICES\n\
         -A POSTROUTING -s {pods} ! -d 10.0.0.0/8 -j MASQUERADE\n"
    );
    for [high, low] in (0..FIREWALL_RULES).map(u16::to_be_bytes) {
        rules += &format!("-A KUBE-SERVICES -d 10.96.{high}.{low} -j DNAT --to 10.42.1.20\n");
    }
    node.feed("iptables-nft-restore", (rules + "COMMIT\n").as_bytes());
}

fn packets_sent(node: &Node) -> f64 {
    let count = node.sh("cat /sys/class/net/ens5/statistics/tx_packets");
    count.trim().parse().expect("sysfs gives a number")
}

/// Adds peers that no host plays. The lab's router has no route to them.
fn exceed_the_limit(node: &Node, probe: &Daemon) -> Result<()> {
    let (device, logged) = (node.device(), probe.log().len());
    let (mut ip, mut bridge) = (vec![], vec![]);
    for number in 0..EXCESS_PEERS {
        let [.., high, low] = number.to_be_bytes();
        let (vtep, host) = (
            Ipv4Addr::new(10, 250, high, low),
            Ipv4Addr::new(100, 65, high, low),
        );
        let mac = format!("6a:1c:00:00:{high:02x}:{low:02x}");
        bridge.push(format!(
            "fdb add {mac} dev {device} dst {host} self permanent"
        ));
        ip.push(format!(
            "neigh add {vtep} lladdr {mac} dev {device} nud permanent"
        ));
        ip.push(format!(
            "route add 10.251.{high}.{low} metric {number} via {vtep} dev {device} onlink"
        ));
    }
    node.batch("bridge", &bridge);
    node.batch("ip", &ip);

    let line = || {
        let log = probe.log();
        let about_peers = |line: &&str| line.contains("peers") && line.contains("limit");
        log[logged..].lines().rfind(about_peers).map(str::to_owned)
    };
    ensure!(
        eventually(PATIENCE, || line().is_some()),
        "nothing was logged past the limit on peers"
    );
    println!(
        "\nWith {EXCESS_PEERS} more, past the limit:\n\n```\n{}",
        line().unwrap_or_default()
    );
    let metrics = probe.metrics();
    for (series, value) in metrics
        .select("netvitals_events_lost_total")
        .filter(|(_, value)| *value > 0.0)
    {
        println!("{series} {value}");
    }
    println!("```");
    Ok(())
}

pub fn detection() -> Result<()> {
    let lab = Lab::flannel(6);
    let [node, b, c, d, e, f] = lab.nodes();
    let _crowd = lab.crowd(node, 5000);
    let _traffic = node.chatter(&[b, c, d, e, f]);
    let probe = daemon::start(node, &[]);
    thread::sleep(SETTLE);

    let faults: [(_, _, &dyn Fn()); 4] = [
        (Cause::TunnelBlocked, b, &|| drop(lab.block_tunnel_to(b))),
        (Cause::PeerUnreachable, c, &|| drop(lab.unplug(c))),
        (Cause::TunnelTcpBlocked, d, &|| {
            drop(lab.block_tunnelled_tcp_to(d))
        }),
        (Cause::FdbMissing, e, &|| node.remove_fdb_entry(e)),
    ];
    let times = thread::scope(|scope| {
        let clocks = faults.map(|(cause, peer, strike)| {
            // Faults strike at different points of the daemon's second.
            thread::sleep(Duration::from_millis(1250));
            strike();
            let (probe, started) = (&probe, Instant::now());
            scope.spawn(move || {
                probe.expect(cause, peer);
                (cause, started.elapsed())
            })
        });
        clocks.map(|clock| clock.join().expect("each fault is found"))
    });
    node.disable_forwarding();
    let started = Instant::now();
    probe.expect_report("forwarding is named", |report| {
        report.causes().contains(&Cause::ForwardingDisabled)
    });
    let times = (times.into_iter()).chain([(Cause::ForwardingDisabled, started.elapsed())]);
    table::begin(
        "From fault to finding",
        "Among 5,000 peers, on peers with traffic, with no `--hold`. The faults overlap.",
        &["Fault", "Found after"],
    );
    for (cause, time) in times {
        table::row([format!("`{cause}`"), table::time(time.as_secs_f64())]);
    }
    Ok(())
}
