//! What the roster of 5,000 Nodes costs the watcher, a daemon and the API server. docs/roster.md has the figures.

use std::thread;
use std::time::{Duration, Instant};

use netvitals_lab::{Check, Lab, Process, eventually, wait_until};
use serde_json::{Value, json};

use super::api_server::ApiServer;
use super::node_object::{digest, node_object};
use super::roster::in_pod;
use crate::deploy::adopt;

const NODES: u16 = 5000;
/// Each kubelet reports every 5 minutes.
const UPDATES: [&str; 2] = ["--rate", "1000/m"];
const WATCHED: Duration = Duration::from_secs(60);
/// What the chart requests.
const WATCHER_REQUEST_KIB: u64 = 48 << 10;
const DAEMON_REQUEST_KIB: u64 = 64 << 10;
/// What one daemon may be sent each second, if 5,000 are to get under 5 MB.
const BYTES_A_SECOND: u64 = 1000;

#[test]
#[ignore = "a measurement that takes minutes"]
fn five_thousand_nodes() {
    let lab = Lab::flannel(2);
    let (api, own) = (ApiServer::start(&lab), lab.node(1));
    api.install_chart("");
    api.schedule_probe(own);

    // The crowd's addresses are learned in a lab of their own, since this one gets it late.
    let crowd = Vec::from_iter({
        let other = Lab::flannel(1);
        other
            .crowd(other.node(1), NODES - 2)
            .peers()
            .collect::<Vec<_>>()
    });
    let name = |number: u16| format!("prod-general-purpose-{}", &digest(number.into())[..13]);
    let real = lab
        .all_nodes()
        .iter()
        .map(|it| node_object(&it.name(), &it.vtep()));
    let objects = real.chain(crowd.iter().map(|it| node_object(&name(it.number), it)));
    let creations = objects.map(|it| ("/api/v1/nodes".into(), with_body("POST", "json", &it)));
    finish(api.send_all(creations, &["--parallel", "--parallel-max", "4"]));
    let report = |number| {
        let ready = json!({"type": "Ready", "lastHeartbeatTime": "2025-01-01T00:00:00Z"});
        let patch = json!({"status": {"conditions": [ready]}});
        let path = format!("/api/v1/nodes/{}/status", name(number));
        (
            path,
            with_body("PATCH", "strategic-merge-patch+json", &patch),
        )
    };

    lab.router().sh(format!(
        "nft 'add table ip cost; add counter ip cost sent; add counter ip cost connections
            add chain ip cost out {{ type filter hook output priority 0; }}
            add rule ip cost out ip daddr {0} tcp sport 6443 counter name sent
            add rule ip cost out ip daddr {0} tcp sport 6443 tcp flags & syn != 0 counter name connections'",
        own.address()
    ));
    let counted = |name: &str, unit: &str| {
        let listing = lab
            .router()
            .sh(format!("nft -j list counter ip cost {name}"));
        let listing: Value = serde_json::from_str(&listing).unwrap();
        listing["nftables"][1]["counter"][unit].as_u64().unwrap()
    };
    let cost = || (counted("connections", "packets"), counted("sent", "bytes"));

    let began = Instant::now();
    let watcher = api.start_watcher();
    let list = "/api/v1/namespaces/kube-system/configmaps/netvitals-roster";
    assert!(eventually(Duration::from_secs(300), || {
        thread::sleep(Duration::from_secs(1));
        !api.get(list)["binaryData"].is_null()
    }));
    println!("the watcher published after {:.0?}", began.elapsed());

    let _crowd = lab.crowd(own, NODES - 2);
    let daemon = adopt(in_pod(&api, own, &["serve", "--hold=15s"]), own);
    assert!(eventually(Duration::from_secs(90), || {
        thread::sleep(Duration::from_secs(1));
        cost().1 > 50_000
    }));
    thread::sleep(Duration::from_secs(5));
    let (settled, cpu) = (cost(), watcher.cpu_seconds());
    println!(
        "a daemon's start: {} connections, {} bytes",
        settled.0, settled.1
    );

    let kubelets = api.send_all(crowd.iter().map(|it| report(it.number)), &UPDATES);
    thread::sleep(WATCHED);
    let (at_rest, cpu) = (cost(), watcher.cpu_seconds() - cpu);
    assert!(kubelets.is_running(), "{}", kubelets.stderr());
    drop(kubelets);
    let (bytes, peak) = (at_rest.1 - settled.1, watcher.peak_resident_kib());
    println!("{WATCHED:?} of status updates: {bytes} bytes to a daemon");
    println!("the watcher: {cpu:.2} s of CPU in that time, and {peak} KiB at the peak");
    assert_eq!(daemon.report().details[&Check::Routing].notes, [""; 0]);
    assert!(at_rest.0 == settled.0 && bytes <= BYTES_A_SECOND * WATCHED.as_secs());
    assert!(peak <= WATCHER_REQUEST_KIB);

    let mut elsewhere = lab.node(2).vtep();
    elsewhere.underlay = "192.0.2.9".parse().unwrap();
    elsewhere.blocks = vec!["10.255.0.0/24".parse().unwrap()];
    let began = Instant::now();
    api.create(node_object("joining", &elsewhere), &[]);
    assert!(eventually(Duration::from_secs(90), || {
        thread::sleep(Duration::from_secs(1));
        (daemon.report().findings.iter()).any(|it| it.summary.contains("joining"))
    }));
    println!(
        "a Node that joined without a route was a finding after {:.0?}",
        began.elapsed()
    );
    drop(daemon);

    // What the allocator keeps of 5,000 peers differs by megabytes from run to run, so two run together.
    let check = ["check", "--duration=2m"];
    let checks = [
        in_pod(&api, own, &check),
        Process::spawn(&mut own.netvitals(&check)),
    ];
    wait_until("check has read the list", || cost().0 > at_rest.0);
    thread::sleep(Duration::from_secs(15));
    let [with, without] = checks.map(|it| {
        (
            it.resident_kib(),
            it.peak_resident_kib(),
            it.anonymous_kib(),
        )
    });
    println!(
        "KiB resident, at the peak, and anonymous: {with:?} with the roster, {without:?} without"
    );
    assert!(with.0 <= without.0 + 4096 && with.1 <= DAEMON_REQUEST_KIB);
}

fn with_body(method: &str, kind: &str, body: &Value) -> String {
    let body = Value::from(body.to_string());
    format!("request {method}\nheader \"Content-Type: application/{kind}\"\ndata-raw {body}")
}

/// Waits for curl, and returns the bytes of its answers.
fn finish(curl: Process) -> u64 {
    eventually(Duration::from_secs(600), || !curl.is_running());
    let sizes = curl.output();
    sizes.lines().map(|it| it.parse::<u64>().unwrap()).sum()
}
