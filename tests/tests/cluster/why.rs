//! `kubectl netvitals why`, through the real API server and kubelets, with kube-proxy's own rules.

use std::env;

use netvitals_lab::kube::Cluster;
use netvitals_lab::{Outcome, PATIENCE, Process, binary, eventually};

use crate::workload::Deployment;
use crate::{SETTINGS, Turn, whole};

const FOLDER: &str = "/run/laptop";

fn why(cluster: &Cluster, words: &[&str]) -> Outcome {
    let link = format!(
        "mkdir -p {FOLDER}; ln -sf {} {FOLDER}/kubectl-netvitals",
        binary().display()
    );
    cluster.router().sh(link);
    let path = format!("{FOLDER}:{}", env::var("PATH").unwrap());
    let mut kubectl = cluster.client("kubectl");
    Process::spawn(
        kubectl
            .args(["netvitals", "why"])
            .args(words)
            .env("PATH", path),
    )
    .wait()
}

/// Requires the exit status, and that the output has these words in this order.
#[track_caller]
fn expect(outcome: Outcome, code: i32, words: &[&str]) {
    let text = format!("{}{}", outcome.stdout, outcome.stderr);
    let found = (words.iter()).try_fold(text.as_str(), |rest, word| Some(rest.split_once(word)?.1));
    assert!(
        outcome.code() == Some(code) && found.is_some(),
        "no {words:?} in:\n{text}"
    );
}

#[test]
fn a_connection_is_followed_over_both_nodes() {
    let whole = whole(Turn::Why);
    let (cluster, [a, b]) = (&whole.cluster, [&whole.workers[0], &whole.workers[1]]);
    // An earlier test may have left the pods unprivileged.
    cluster.install_chart(&[SETTINGS.into()]);
    let client = Deployment::start(cluster, a, "why", 1);
    let server = Deployment::start(cluster, b, "why", 2);
    server.wait_until_running(2);
    client.wait_until_running(1);
    let ((pod, own_address), (target, address)) =
        (client.pods().remove(0), server.pods().remove(0));
    let (service, port) = (format!("why-{}/web", b.name()), |it: &str| {
        format!("{it}:80")
    });
    let (near, far) = (a.name(), b.name());

    // kube-proxy learns of a new Service a moment after its pods run.
    eventually(PATIENCE, || {
        why(cluster, &[&pod, &port(&service)]).succeeded()
    });
    let picks = format!("Service {service}");
    expect(
        why(cluster, &[&pod, &port(&service)]),
        0,
        &["accepted", &pod, &picks, "flannel.1"],
    );

    let rule = format!(
        "FORWARD -d {address} -p tcp --dport 80 -m comment --comment 'Policy shop/deny' -j DROP"
    );
    let fault = b.fault(format!("iptables -I {rule}"), format!("iptables -D {rule}"));
    let on_far = format!("dropped on {far} in FORWARD");
    let story = [
        &on_far,
        near,
        &pod,
        far,
        "arrives",
        "DROPPED",
        "networkpolicy deny",
    ];
    expect(why(cluster, &[&pod, &port(&target)]), 1, &story);
    let each = why(cluster, &[&pod, &port(&service), "--each-endpoint"]);
    expect(
        each,
        1,
        &["1 of 2 endpoints", &format!("{address}:80: {on_far}")],
    );
    fault.repair();

    for (to, summary) in [
        (b, format!("lost between {near} and {far}")),
        (a, format!("the answer is lost between {far} and {near}")),
    ] {
        // Only this connection's packets, so that the daemons have nothing to find. The inner IP header
        // begins 30 bytes after the start of UDP's, and has its addresses at 12 and 16.
        let at = if to.name() == far { 42 } else { 46 };
        let inner = u32::from(own_address.parse::<std::net::Ipv4Addr>().unwrap());
        let rule = format!(
            "ip daddr {} udp dport 8472 @th,{},32 {inner} drop",
            to.address(),
            at * 8
        );
        let fault = cluster.router().firewall("forward", rule);
        expect(why(cluster, &[&pod, &port(&target)]), 1, &[&summary]);
        fault.repair();
    }

    expect(
        why(cluster, &["shop/absent", &port(&target)]),
        2,
        &["there is no pod shop/absent"],
    );
    expect(
        why(cluster, &[&pod, "shop/absent:80"]),
        2,
        &["no pod or Service shop/absent"],
    );
    expect(
        why(cluster, &[&pod, &port(&target), "--size=9000"]),
        2,
        &[near, "at most"],
    );

    let by_name = why(cluster, &[&pod, &format!("web.why-{far}:80")]);
    expect(by_name, 0, &["accepted", "by DNS", ".svc.cluster.local"]);
}
