//! Living with netvitals: upgrades, the control plane's static pod, and `kubectl exec`.

use std::{env, fs};

use netvitals_lab::kube::in_repository;
use netvitals_lab::{Cause, Check, Process, State};
use rustix::process::Signal;

use crate::probe::Probe;
use crate::workload::Deployment;
use crate::{SETTINGS, Turn, Whole, etcd, setup, shared, whole};

#[test]
fn pod_churn_and_an_upgrade_of_the_chart_raise_nothing() {
    let whole = whole(Turn::Churn);
    let Whole { cluster, workers } = &*whole;
    let probes = || Vec::from_iter(workers.iter().map(|node| Probe::on(cluster, node)));
    let pods =
        Vec::from_iter((workers.iter()).map(|it| Deployment::start(cluster, it, "churn", 1)));
    let churn_quietly = || {
        let histories = || Vec::from_iter(probes().iter().map(|it| it.exec(&["history"]).stdout));
        let opened = |all: Vec<String>| all.concat().matches("next:").count();
        let before = opened(histories());
        for replicas in [8, 2, 6, 1] {
            pods.iter().for_each(|it| it.scale(replicas));
            (pods.iter()).for_each(|it| it.wait_until_running(replicas.into()));
            workers[0].wait_until("pods reach each other", || pods[0].reaches(&pods[1]));
        }
        assert_eq!(opened(histories()), before, "{:#?}", histories());
    };
    for probe in probes() {
        probe.wait_for_state(Check::Routing, State::Ok);
        probe.wait_for_state(Check::Services, State::Ok);
    }
    churn_quietly();
    let findings = |probe: &Probe| probe.exec(&["history"]).stdout.matches("next:").count();
    let past = Vec::from_iter(probes().iter().map(|it| (it.events(), findings(it))));

    cluster.install_chart(&[SETTINGS.into(), "privileged=false".into()]);
    churn_quietly();
    for (probe, (events, before)) in probes().iter().zip(past) {
        let outcome = probe.exec(&["check"]);
        assert!(
            outcome.succeeded() && outcome.stdout.contains(": no fault found"),
            "{outcome:#?}"
        );
        probe.wait_for_state(Check::Setup, State::Ok);
        assert_eq!(findings(probe), before);
        assert_eq!(probe.condition(setup::CONDITION)["status"], "False");
        assert_eq!((probe.events(), probe.is_tainted()), (events, false));
    }
}

/// The steps of docs/install.md, in their order, and then the outage that they are for.
#[test]
#[ignore = "runs in `cargo xtask release`"]
fn the_control_plane_moves_to_a_static_pod_that_outlasts_etcd() {
    let whole = whole(Turn::EtcdOutage);
    let (cluster, node) = (&whole.cluster, whole.cluster.control_plane());
    let probe = Probe::on(cluster, node);
    node.wait_until("the condition is written", || {
        !probe.condition(setup::CONDITION).is_null()
    });

    cluster.install_chart(&[SETTINGS.into(), "skipControlPlane=true".into()]);
    cluster.kubectl(&[
        "--namespace=kube-system",
        "wait",
        "--for=delete",
        "pods",
        "--selector=app.kubernetes.io/name=netvitals",
        &format!("--field-selector=spec.nodeName={}", node.name()),
    ]);
    let path = format!("/run/cluster:{}", env::var("PATH").unwrap());
    let mut clear = (cluster.router()).command(in_repository("deploy/clear-node.sh"));
    let selector = "--selector=node-role.kubernetes.io/control-plane";
    Process::spawn(clear.arg(selector).env("PATH", path)).output();
    let manifest = fs::read_to_string(in_repository("deploy/static-pod/netvitals.yaml")).unwrap();
    // The machine may have booted just now.
    let manifest = manifest.replace("- serve", "- serve\n        - --boot-grace=30s");
    node.write("/etc/kubernetes/manifests/netvitals.yaml", manifest);

    let probe = Probe::on(cluster, node);
    probe.wait_for_state(Check::Etcd, State::Ok);
    assert!(probe.condition(setup::CONDITION).is_null());
    assert_eq!(probe.condition("Ready")["status"], "True");

    let manifest = etcd::MANIFEST;
    let fault = node.fault(
        format!("mv {manifest} /root; ln -s /mnt/etcd/etcd.yaml {manifest}"),
        format!("mv /root/etcd.yaml {manifest}"),
    );
    probe.wait_for_finding(Check::Etcd, Cause::EtcdNotStarted, State::Failed);
    fault.repair();
    node.wait_until("the API server is back", || {
        cluster.try_kubectl(&["get", "--raw=/readyz"]).is_some()
    });
    let history = probe.exec(&["history"]).stdout;
    assert!(history.contains("etcd_not_started"), "{history}");
    // A later test may install the chart on this node again, which needs the port.
    node.sh("rm /etc/kubernetes/manifests/netvitals.yaml");
}

#[test]
fn a_trace_ends_when_its_kubectl_is_interrupted_and_not_before() {
    let cluster = shared();
    let node = &cluster.join();
    let probe = Probe::on(cluster, node);
    // Network plugins mount this after the probe has started, and pin their maps there.
    // grep's own status does not count: it is 2 whenever some process ends during the search.
    node.sh("mount -t bpf bpf /sys/fs/bpf; mkdir /sys/fs/bpf/tc
        daemon=$(grep -lsx netvitals /proc/[0-9]*/comm | head -n 1)
        test -n \"$daemon\"
        test -d ${daemon%/*}/root/host/sys/fs/bpf/tc");
    let traces = || {
        let count = "grep -las 'netvitals.tr[a]ce' /proc/[0-9]*/cmdline | wc -l";
        node.sh(count).trim().to_owned()
    };
    let [first, second] = ["miss", "cni"].map(|kind| {
        let kubectl = Process::spawn(&mut probe.command(&["trace", "--kind", kind]));
        node.wait_until("it traces", || kubectl.stderr().contains("tracing"));
        kubectl
    });
    assert_eq!(traces(), "2");
    first.signal(Signal::TERM);
    node.wait_until("its trace has ended", || traces() == "1");

    Deployment::start(cluster, node, "shop", 1);
    node.wait_until("the other goes on", || second.stdout().contains("shop-"));
    second.signal(Signal::KILL);
    node.wait_until("that has ended too", || traces() == "0");
}
