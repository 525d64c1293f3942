//! The chart with its default values, through its own rollouts. `cargo xtask release` runs these.

use std::time::{Duration, Instant};

use netvitals_lab::kube::{Cluster, Cni, KubeNode};
use netvitals_lab::{Cause, Check, Outcome, Process, State, binary};
use serde_json::{Value, json};

use crate::probe::{Probe, items};

/// Each value that adds or removes an object, or a field of the pod. The Prometheus Operator's
/// objects need its definitions, which this cluster lacks, and `liftMemlock` a capability that a
/// sandbox may not have to give.
const SWITCHES: [&str; 12] = [
    "roster.enabled=false",
    "witness.enabled=false",
    "witness.networkPolicy=true",
    "kubernetes.enabled=true",
    "kubernetes.enabled=true,kubernetes.taint=true,kubernetes.startupTaint=example.com/unproven",
    "kubernetes.enabled=true,kubernetes.admissionPolicy=false",
    "privileged=false",
    "priorityClassName=,mountPropagation=None",
    "port=19490",
    "stateDir=",
    "skipControlPlane=true",
    "monitoring.dashboard=true",
];
/// Longer than a new daemon needs to find a fault.
const AFTERWARDS: Duration = Duration::from_secs(30);

pub fn fleet(cluster: &Cluster, words: &[&str]) -> Outcome {
    let mut command = cluster.router().command(binary());
    let command = command.args(["fleet", "--kubeconfig=/run/cluster/kubeconfig"]);
    Process::spawn(command.args(words)).wait()
}

pub fn healthy_cluster() -> (Cluster, Vec<KubeNode>) {
    let cluster = Cluster::start(Cni::StandIn);
    let workers = cluster.join_several(2);
    cluster.wait_for_dns();
    cluster.install_chart(&[]);
    // The boot grace is about as long as one wait.
    for node in &workers {
        let probe = Probe::on(&cluster, node);
        probe.wait_for_state(Check::Routing, State::Ok);
        std::thread::sleep(AFTERWARDS);
    }
    workers[0].wait_until("all is well", || fleet(&cluster, &[]).succeeded());
    (cluster, workers)
}

/// Restarts every daemon, and requires that no answer of `fleet` is green meanwhile.
fn restart_in_an_outage(cluster: &Cluster) {
    let rollout = |words: &[&str]| {
        let set = ["--namespace=kube-system", "daemonset/netvitals"];
        cluster.try_kubectl(&[&["rollout"], words, &set].concat())
    };
    rollout(&["restart"]).expect("the rollout starts");
    let mut rolling = Instant::now();
    while rolling.elapsed() < AFTERWARDS {
        let outcome = fleet(cluster, &[]);
        assert!(!outcome.succeeded(), "{outcome:#?}");
        let is_done = |it: String| it.contains("successfully");
        if !rollout(&["status", "--watch=false"]).is_some_and(is_done) {
            rolling = Instant::now();
        }
    }
}

#[test]
#[ignore = "runs in `cargo xtask release`"]
fn a_restart_hides_no_outage_and_a_stored_history_keeps_its_start() {
    let (cluster, workers) = &healthy_cluster();
    workers[1].sh("ip link del flannel.1");
    let since = || {
        let probe = Probe::on(cluster, &workers[1]);
        probe.wait_for_finding(Check::Routing, Cause::DeviceMissing, State::Failed);
        let overview: Value = fleet(cluster, &["--output=json"]).json();
        let incidents = Vec::from_iter(items(&overview["incidents"]));
        let [incident] = incidents[..] else {
            panic!("{overview:#}")
        };
        assert_eq!(incident["cause"], "device_missing", "{incident:#}");
        incident["since"].clone()
    };
    let before = since();
    restart_in_an_outage(cluster);
    let history = || Probe::on(cluster, &workers[1]).exec(&["history"]).stdout;
    assert_eq!(since(), before, "{}", history());

    cluster.install_chart(&["stateDir=".into()]);
    std::thread::sleep(AFTERWARDS);
    since();
    restart_in_an_outage(cluster);
}

#[test]
#[ignore = "runs in `cargo xtask release`"]
fn a_node_whose_agent_has_stopped_keeps_the_blame_for_a_stale_mac() {
    const MAC: &str = "02:fb:00:00:00:01";
    let (cluster, workers) = &healthy_cluster();
    let [stale, renewed] = [&workers[0], &workers[1]];
    stale.stop_service("flanneld");
    let note = format!("flanneld is not running on {}", stale.name());
    stale.wait_until(&note, || fleet(cluster, &[]).stdout.contains(&note));

    // The entries that the control plane's agent would write for a new device.
    let gateway = renewed.sh("ip -4 -br address show flannel.1 | awk -F'[ /]+' '{printf $3}'");
    cluster.control_plane().sh(format!(
        "bridge fdb replace {MAC} dev flannel.1 dst {} self permanent
         ip neighbor replace {gateway} lladdr {MAC} dev flannel.1 nud permanent",
        renewed.address()
    ));
    renewed.sh(format!(
        "ip link set flannel.1 address {MAC}; rm /run/flanneld.node-*"
    ));
    renewed.stop_service("flanneld");
    renewed.start_service("flanneld");

    let blamed = || {
        let overview: Value = fleet(cluster, &["--output=json"]).json();
        Vec::from_iter(items(&overview["incidents"]).map(|it| it["nodes"].clone()))
    };
    stale.wait_until("there is an incident", || !blamed().is_empty());
    let began = Instant::now();
    while began.elapsed() < 2 * AFTERWARDS {
        assert_eq!(
            blamed(),
            [json!([stale.name()])],
            "{}",
            fleet(cluster, &[]).stdout
        );
        std::thread::sleep(Duration::from_secs(2));
    }
}

#[test]
#[ignore = "runs in `cargo xtask release`"]
fn a_node_that_cannot_reach_the_api_server_is_not_healthy() {
    let (cluster, workers) = &healthy_cluster();
    let node = &workers[0];
    let rule = format!("ip saddr {} tcp dport 6443 drop", node.address());
    let fault = cluster.router().firewall("forward", rule);
    let probe = Probe::on(cluster, node);
    node.wait_until("the Node is NotReady", || {
        probe.condition("Ready")["status"] != "True"
    });
    let outcome = fleet(cluster, &[]);
    let incident = format!("1 incident: api_server_unreachable on {}", node.name());
    assert!(
        outcome.code() == Some(1) && outcome.stdout.contains(&incident),
        "{outcome:#?}"
    );

    let outcome = fleet(cluster, &["--only=routing,setup,etcd"]);
    let reason = format!("no verdict from {}: its Node is NotReady", node.name());
    assert!(
        outcome.code() == Some(2)
            && outcome.stdout.contains(&reason)
            && outcome.stdout.contains("2 healthy"),
        "{outcome:#?}"
    );
    fault.repair();
    node.wait_until("all is well", || fleet(cluster, &[]).succeeded());
}

#[test]
#[ignore = "runs in `cargo xtask release`"]
fn each_switch_goes_on_and_off_and_is_rolled_back() {
    let cluster = &Cluster::start(Cni::StandIn);
    let pod = || {
        let set = cluster.get("/apis/apps/v1/namespaces/kube-system/daemonsets/netvitals");
        set["spec"]["template"].clone()
    };
    let switch_off = || cluster.roll_out("deploy/chart", &["--reset-values".into()]);
    switch_off();
    let off = pod();
    for switch in SWITCHES {
        cluster.install_chart(&[switch.into()]);
        let on = pod();
        switch_off();
        assert_eq!(pod(), off, "{switch}");
        // Each rollback undoes the one before it.
        for wanted in [&on, &off] {
            cluster.roll_back();
            assert_eq!(pod(), *wanted, "{switch}");
        }
    }
}
