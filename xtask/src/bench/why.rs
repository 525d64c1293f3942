//! How long `why` takes from its start to its end, on a quiet node and on a busy one.
//!
//! The busy node has kube-proxy's rules for 5,000 Services of three endpoints, with the wanted Service
//! last, and it sends UDP to another node as fast as one core can.

use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use netvitals_lab::{ECHO_PORT, Lab, Node};

use super::table::{self, Spread};
use super::workload::Workload;

const SERVICES: u32 = 5000;
const ROUNDS: usize = 5;
/// Each with its port of the Service, and what the output must say.
const CASES: [(&str, u16, &str); 3] = [
    ("Accepted", ECHO_PORT, "Service shop/db"),
    ("Dropped by a rule", 81, "chain FORWARD"),
    ("Silent", 82, "nothing comes back"),
];

pub fn run() -> Result<()> {
    let about = format!("The median of {ROUNDS} runs, with its quartiles.");
    let columns = [
        &["Node", "Other packets a second"][..],
        &CASES.map(|it| it.0),
    ]
    .concat();
    table::begin("Following a connection", &about, &columns);
    for (name, iptables, others) in [
        ("Quiet", "iptables-nft", 0),
        ("50,000 rules in nf_tables", "iptables-nft", SERVICES),
        (
            "50,000 rules in iptables-legacy",
            "iptables-legacy",
            SERVICES,
        ),
    ] {
        let lab = Lab::flannel(2);
        let [a, b] = lab.nodes();
        a.feed(&format!("{iptables}-restore"), rules(others, b).as_bytes());
        b.firewall("forward", "tcp dport 82 drop");
        let flood = (others > 0).then(|| Workload::other_udp(a, b));
        let is_done = AtomicBool::new(false);
        let (times, rate) = thread::scope(|scope| {
            let sender = scope.spawn(|| {
                let mut each = Vec::new();
                while let Some(flood) = flood.as_ref().filter(|_| !is_done.load(Ordering::Relaxed))
                {
                    each.push(flood.seconds_each());
                }
                each.len() as f64 / each.iter().sum::<f64>().max(f64::MIN_POSITIVE)
            });
            let times = CASES.map(|(_, port, words)| time(a, port, words));
            is_done.store(true, Ordering::Relaxed);
            (times, sender.join().expect("the flood does not panic"))
        });
        let times = times.into_iter().collect::<Result<Vec<_>>>()?;
        let times = times.iter().map(|it| it.show(table::time));
        table::row([name.into(), format!("{rate:.0}")].into_iter().chain(times));
    }
    Ok(())
}

fn time(node: &Node, port: u16, words: &str) -> Result<Spread> {
    let (pid, service) = (node.pod().pid().to_string(), format!("10.96.0.1:{port}"));
    let once = |_| {
        let began = Instant::now();
        let outcome = node.run_netvitals(&["why", "--pid", &pid, &service]);
        ensure!(
            outcome.stdout.contains(words),
            "no {words:?} in {outcome:#?}"
        );
        Ok(began.elapsed().as_secs_f64())
    };
    (0..ROUNDS).map(once).collect()
}

fn rules(other_services: u32, server: &Node) -> String {
    let (mut chains, mut rules) = (String::new(), String::new());
    let mut add = |id: u32, name: &str, address: String, port: u16, endpoints: &[SocketAddr]| {
        let _ = writeln!(chains, ":KUBE-SVC-{id} -");
        let _ = writeln!(
            rules,
            "-A KUBE-SERVICES -d {address} -p tcp --dport {port} -m comment --comment \"{name} cluster IP\" -j KUBE-SVC-{id}"
        );
        for (at, endpoint) in endpoints.iter().enumerate() {
            let (chain, share) = (
                format!("KUBE-SEP-{id}-{at}"),
                1.0 / (endpoints.len() - at) as f64,
            );
            let _ = writeln!(chains, ":{chain} -");
            let _ = writeln!(
                rules,
                "-A KUBE-SVC-{id} -m statistic --mode random --probability {share:.5} -j {chain}\n\
                 -A {chain} -s {} -j MARK --or-mark 0x4000\n\
                 -A {chain} -p tcp -j DNAT --to-destination {endpoint}",
                endpoint.ip()
            );
        }
    };
    for id in 100..100 + other_services {
        let endpoints = [1, 2, 3].map(|last| SocketAddr::from(([10, 200, 0, last], 80)));
        add(
            id,
            &format!("other/s{id}"),
            format!("10.97.{}.{}", id / 256, id % 256),
            80,
            &endpoints,
        );
    }
    for (id, (_, port, _)) in (0..).zip(CASES) {
        add(
            id,
            "shop/db",
            "10.96.0.1".into(),
            port,
            &[(server.pod_address(), port).into()],
        );
    }
    format!(
        "*nat\n:KUBE-SERVICES -\n{chains}-A PREROUTING -j KUBE-SERVICES\n{rules}COMMIT\n\
         *filter\n-A FORWARD -p tcp --dport 81 -j DROP\nCOMMIT\n"
    )
}
