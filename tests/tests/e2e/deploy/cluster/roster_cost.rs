//! What the roster of 5,000 Nodes costs a daemon and the API server. docs/roster.md has the figures.

use std::time::{Duration, Instant};
use std::{iter, thread};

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
const CACHED: &str = "/api/v1/nodes?resourceVersion=0";
const CHART_REQUEST_KIB: u64 = 48 << 10;

#[test]
#[ignore = "a measurement that takes minutes"]
fn five_thousand_nodes() {
    let lab = Lab::flannel(2);
    let (api, own) = (ApiServer::start(&lab), lab.node(1));
    api.install_chart("roster.enabled=true");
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

    // A daemon that starts among 5,000 peers waits for minutes before it lists, so they come later.
    let daemon = in_pod(&api, own, &["serve", "--hold=15s"]);
    wait_until("it has read the list, and asks for its Node", || {
        cost().0 > 1
    });
    thread::sleep(Duration::from_millis(300));
    let (round, daemon) = (cost(), adopt(daemon, own));
    let _crowd = lab.crowd(own, NODES - 2);
    thread::sleep(Duration::from_secs(10));
    let settled = cost();

    let kubelets = api.send_all(crowd.iter().map(|it| report(it.number)), &UPDATES);
    let latest = api.get("/api/v1/nodes?limit=1")["metadata"]["resourceVersion"].clone();
    let watch = format!(
        "/api/v1/nodes?watch=1&resourceVersion={}&timeoutSeconds={}",
        latest.as_str().unwrap(),
        WATCHED.as_secs()
    );
    let protobuf = "header \"Accept: application/vnd.kubernetes.protobuf\"";
    let watched = finish(api.send_all(iter::once((watch, protobuf.into())), &[]));
    let (updates, at_rest) = (kubelets.stdout().lines().count(), cost());
    assert!(kubelets.is_running(), "{}", kubelets.stderr());
    drop(kubelets);
    println!("one round: {} requests, {} bytes", round.0, round.1);
    println!(
        "{WATCHED:?} later, after at least {updates} status updates: {settled:?} became {at_rest:?}"
    );
    println!("a watch of whole Nodes in that time: {watched} bytes");

    assert_eq!(daemon.report().details[&Check::Routing].notes, [""; 0]);
    drop(daemon);

    // What the allocator keeps of 5,000 peers that arrive one by one differs by megabytes from run
    // to run. `check` runs the same watches, and lists at once though it starts among them.
    let check = ["check", "--duration=2m"];
    let checks = [
        in_pod(&api, own, &check),
        Process::spawn(&mut own.netvitals(&check)),
    ];
    wait_until("check has read the list", || cost().0 > at_rest.0 + 1);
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

    let table = "compressed\nheader \"Accept: application/json;as=Table;v=v1;g=meta.k8s.io\"";
    let one = format!("{CACHED}&fieldSelector=metadata.name=node-1");
    for (what, path, options, count) in [
        (
            "the list",
            format!("{CACHED}&includeObject=None"),
            table,
            40,
        ),
        ("one Node", one, "compressed", 500),
        (
            "whole Nodes",
            CACHED.into(),
            &format!("compressed\n{protobuf}"),
            4,
        ),
    ] {
        let options = format!("http1.1\nno-sessionid\nheader \"Connection: close\"\n{options}");
        let (before, began) = (api.process.cpu_seconds(), Instant::now());
        let bytes = finish(api.send_all(iter::repeat_n((path, options), count), &[]));
        let each = (api.process.cpu_seconds() - before) * 1000.0 / count as f64;
        let (bytes, time) = (bytes / count as u64, began.elapsed());
        println!(
            "{what}: {bytes} bytes and {each:.1} ms of the server's CPU, of {count} in {time:.1?}"
        );
    }

    assert_eq!(at_rest.0, settled.0);
    assert!(with.0 <= without.0 + 4096 && with.1 <= CHART_REQUEST_KIB);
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
