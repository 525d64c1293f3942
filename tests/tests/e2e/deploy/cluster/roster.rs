//! The watcher and the daemons with the chart's rights, against a real API server.

use netvitals_lab::{Cause, Check, Daemon, HOLD, Lab, Node, Process, State, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::api_server::ApiServer;
use super::node_object::node_object;
use super::rendered_named;
use crate::deploy::adopt;

#[test]
fn nodes_join_and_leave_while_the_agent_is_dead_and_then_the_api_server_fails() {
    let lab = Lab::flannel(4);
    let [own, steady, leaving, joining] = lab.nodes();
    own.forget(joining);
    let api = ApiServer::start(&lab);
    api.install_chart("");
    let register = |node: &Node| api.create(node_object(&node.name(), &node.vtep()), &[]);
    [own, steady, leaving].into_iter().for_each(register);
    // A virtual kubelet's Node is Ready, and has a pod range that nothing routes.
    let mut elsewhere = joining.vtep();
    elsewhere.underlay = "192.0.2.9".parse().unwrap();
    elsewhere.blocks = vec!["10.99.0.0/24".parse().unwrap()];
    let mut virtual_node = node_object("virtual", &elsewhere);
    virtual_node["metadata"]["labels"] = json!({"type": "virtual-kubelet"});
    api.create(virtual_node, &[]);
    api.schedule_probe(own);
    let probe = adopt(in_pod(&api, own, &["serve"]), own);
    probe.expect_state(Check::Routing, State::Ok);
    expect_note(&probe, "no watcher has published");
    let watcher = api.start_watcher();

    register(joining);
    probe
        .expect_only(Cause::RouteMissing, joining.address())
        .expect_mention(format!("node-4 ({}) is a Ready node", joining.address()));
    let [listed, reached, missed, unknown] = [&[][..], &["node-2"], &["node-4"], &["node-9"]]
        .map(|words| in_pod(&api, own, &[&["peers", "--duration=10s"], words].concat()));
    for (command, code, words) in [
        (reached, 0, "peer node-2 ("),
        (missed, 1, "route_missing"),
        (unknown, 2, "no Node is named node-9"),
        (listed, 1, "\nnode-3  "),
    ] {
        let outcome = command.wait();
        let has_words = outcome.stdout.contains(words) || outcome.stderr.contains(words);
        assert!(outcome.code() == Some(code) && has_words, "{outcome:#?}");
    }
    own.program(joining);

    // It is an outage until the Node says otherwise.
    lab.unplug(leaving);
    probe
        .expect(Cause::PeerUnreachable, leaving.address())
        .expect_mention("node-3 (");
    let taint = "ToBeDeletedByClusterAutoscaler:NoSchedule";
    api.kubectl(&["taint", "node", "node-3", taint]);
    expect_note(&probe, "being deleted: node-3");
    probe.expect_clear();

    // A new watcher goes on where the last one stopped.
    drop(watcher);
    api.kubectl(&["delete", "node", "node-3"]);
    let _watcher = api.start_watcher();
    expect_note(&probe, "no Node any more: node-3");

    api.process.signal(Signal::STOP);
    let blocked = lab.block_tunnel_to(steady);
    expect_note(&probe, "the roster is stale");
    probe
        .expect_only(Cause::TunnelBlocked, steady.address())
        .expect_mention("node-2 (");
    api.process.signal(Signal::CONT);
    blocked.repair();
    probe.expect_report("the roster is current", |report| {
        !report.details[&Check::Routing]
            .notes
            .concat()
            .contains("stale")
    });
    probe.expect_state(Check::Routing, State::Ok);

    // Rights are checked when a watch begins.
    api.kubectl(&[
        "--namespace=kube-system",
        "delete",
        "rolebinding",
        "netvitals-roster-reader",
    ]);
    drop(probe);
    // Without a roster, nothing would excuse the deleted node's entries.
    own.forget(leaving);
    let probe = adopt(in_pod(&api, own, &["serve"]), own);
    expect_note(&probe, "cannot list resource \"configmaps\"");
    probe.expect_state(Check::Routing, State::Ok);
}

#[test]
fn a_witness_meets_the_restricted_standard_and_its_address_reaches_the_daemon() {
    let lab = Lab::flannel(2);
    let ([own, other], api) = (lab.nodes(), ApiServer::start(&lab));
    api.install_chart("");
    for node in [own, other] {
        api.create(node_object(&node.name(), &node.vtep()), &[]);
    }
    api.schedule_probe(own);
    let (_watcher, folder) = (api.start_watcher(), tempfile::tempdir().unwrap());
    let recording = folder.path().join("roster.rec");
    let probe = adopt(
        in_pod(
            &api,
            own,
            &["serve", "--record", recording.to_str().unwrap()],
        ),
        own,
    );
    let has_recorded = |words: &str| {
        let text = own
            .run(&["zcat", "--force", recording.to_str().unwrap()])
            .stdout;
        text.contains(words)
    };
    wait_until("the daemon has the list", || has_recorded("complete_until"));

    let mut pod = rendered_named("DaemonSet", "netvitals-witness", "")["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (json!("witness"), json!(other.name()));
    api.kubectl(&["create", "namespace", "strict"]);
    api.kubectl(&[
        "label",
        "namespace",
        "strict",
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    api.kubectl(&["--namespace=strict", "create", "serviceaccount", "default"]);
    for namespace in ["--namespace=strict", "--namespace=kube-system"] {
        api.create(&pod, &[namespace]);
    }
    let status = json!({"status": {"podIP": "10.244.2.7", "podIPs": [{"ip": "10.244.2.7"}]}});
    let patch = [
        "patch",
        "pod",
        "witness",
        "--subresource=status",
        "--patch",
        &status.to_string(),
    ];
    api.kubectl(&[&["--namespace=kube-system"], &patch[..]].concat());
    wait_until("the daemon has the witness", || {
        has_recorded(r#"{"witness":["node-2",["10.244.2.7"]]}"#)
    });
    probe.expect_state(Check::Routing, State::Ok);

    // The simulation of the watcher counts on this.
    let mut notice: Value =
        api.get("/api/v1/namespaces/kube-system/configmaps/netvitals-roster-changes");
    notice["binaryData"]["roster.json.gz"] = json!("");
    let event = json!({"type": "MODIFIED", "object": notice}).to_string();
    assert!(event.len() <= 1300, "{event}");
}

#[test]
fn without_a_watcher_the_nodes_are_read_directly() {
    let lab = Lab::flannel(3);
    let ([own, steady, joining], api) = (lab.nodes(), ApiServer::start(&lab));
    own.forget(joining);
    let register = |node: &Node| api.create(node_object(&node.name(), &node.vtep()), &[]);
    [own, steady].into_iter().for_each(register);
    let kubeconfig = api.kubeconfig();
    let flags = [
        "--roster",
        "--node-name=node-1",
        "--kubeconfig",
        kubeconfig.to_str().unwrap(),
    ];
    let probe = own.serve_with(&flags);
    probe.expect_state(Check::Routing, State::Ok);

    register(joining);
    probe.expect_only(Cause::RouteMissing, joining.address());
    let peers = [&["peers", "node-3", "--duration=10s"], &flags[..]].concat();
    let outcome = Process::spawn(&mut own.netvitals(&peers)).wait();
    assert!(
        outcome.code() == Some(1) && outcome.stderr.contains("route_missing"),
        "{outcome:#?}"
    );
    api.kubectl(&["delete", "node", "node-3"]);
    probe.expect_clear();
}

/// Runs a command with the environment that it has in the chart's pod.
pub fn in_pod(api: &ApiServer, node: &Node, arguments: &[&str]) -> Process {
    Process::spawn(
        node.netvitals(arguments)
            .envs(api.environment())
            .env("NETVITALS_ROSTER_FROM", "kube-system/netvitals-roster")
            .env("NETVITALS_NODE_NAME", node.name())
            .env("NETVITALS_HOLD", format!("{HOLD:?}")),
    )
}

#[track_caller]
fn expect_note(probe: &Daemon, words: &str) {
    probe.expect_report(words, |report| {
        let notes = &report.details[&Check::Routing].notes;
        notes.iter().any(|note| note.contains(words))
    });
}
