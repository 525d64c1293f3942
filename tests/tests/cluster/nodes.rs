//! Nodes and witnesses come and go, and the watcher follows them.

use std::time::Duration;

use netvitals_lab::kube::{Cluster, KubeNode};
use netvitals_lab::{Check, State};
use serde_json::Value;

use crate::probe::{Probe, items};
use crate::{Turn, whole};

/// Well under the hold, so that the silence is no finding.
const TIME_OFF: Duration = Duration::from_secs(2);

fn witness_address(cluster: &Cluster, node: &KubeNode) -> Option<String> {
    let pods = cluster.get(&format!(
        "/api/v1/namespaces/kube-system/pods?labelSelector=app.kubernetes.io/component=witness&fieldSelector=spec.nodeName={}",
        node.name()
    ));
    items(&pods["items"]).find_map(|it| Some(it["status"]["podIP"].as_str()?.into()))
}

/// What the watcher has published of `node`, or null.
fn published(cluster: &Cluster, node: &str) -> Value {
    let text = cluster.router().sh(
        "/run/cluster/kubectl get configmap netvitals-roster --namespace=kube-system \
            --output='jsonpath={.binaryData.roster\\.json\\.gz}' | base64 --decode | gunzip || echo null",
    );
    let list: Value = serde_json::from_str(&text).unwrap();
    let found = items(&list["nodes"]).find(|it| it["name"] == node);
    found.cloned().unwrap_or_default()
}

/// Waits until `node` has a witness that is not at `old`, and the roster has that address.
fn new_witness(cluster: &Cluster, node: &KubeNode, old: Option<String>) -> Option<String> {
    let mut address = None;
    node.wait_until("its witness is published", || {
        address = witness_address(cluster, node).filter(|it| Some(it) != old.as_ref());
        address.is_some()
            && published(cluster, node.name())["witness"][0].as_str() == address.as_deref()
    });
    address
}

#[test]
fn a_node_joins_gets_a_new_witness_reboots_and_leaves_without_a_finding() {
    let whole = whole(Turn::Nodes);
    let (cluster, observer) = (&whole.cluster, &whole.workers[0]);
    let probe = Probe::on(cluster, observer);
    probe.wait_for_state(Check::Routing, State::Ok);
    let history = || probe.exec(&["history"]).stdout;
    let findings = history().matches("next:").count();

    let node = cluster.join();
    let name = node.name().to_owned();
    let witness = new_witness(cluster, &node, None);
    let is_reached = || probe.exec(&["peers", &name]).succeeded();
    observer.wait_until("it reaches the new node by its name", is_reached);

    let on_node = format!("--field-selector=spec.nodeName={name}");
    let witnesses = "--selector=app.kubernetes.io/component=witness";
    cluster.kubectl(&[
        "delete",
        "pods",
        "--namespace=kube-system",
        witnesses,
        &on_node,
    ]);
    let witness = new_witness(cluster, &node, witness);

    node.reboot(TIME_OFF);
    new_witness(cluster, &node, witness);
    Probe::on(cluster, &node).wait_for_state(Check::Routing, State::Ok);
    observer.wait_until("it reaches the node again", is_reached);

    cluster.remove(node);
    observer.wait_until("the Node is forgotten", || {
        (probe.exec(&["peers", &name]).stderr).contains("no Node is named")
    });
    probe.wait_for_state(Check::Routing, State::Ok);
    assert_eq!(probe.report().details[&Check::Routing].notes, [""; 0]);
    assert_eq!(
        history().matches("next:").count(),
        findings,
        "{}",
        history()
    );
}
