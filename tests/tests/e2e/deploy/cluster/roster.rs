//! `--roster` with the chart's rights, against a real API server.

use netvitals_lab::{Cause, Check, Daemon, HOLD, Lab, Node, Process, State};
use rustix::process::Signal;
use serde_json::json;

use super::api_server::ApiServer;
use super::node_object::node_object;
use crate::deploy::adopt;

#[test]
fn nodes_join_and_leave_while_the_agent_is_dead_and_then_the_api_server_fails() {
    let lab = Lab::flannel(4);
    let [own, steady, leaving, joining] = lab.nodes();
    own.forget(joining);
    let api = ApiServer::start(&lab);
    api.install_chart("roster.enabled=true");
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

    register(joining);
    let [listed, reached, missed, unknown] = [&[][..], &["node-2"], &["node-4"], &["node-9"]]
        .map(|words| in_pod(&api, own, &[&["peers", "--duration=10s"], words].concat()));
    probe
        .expect_only(Cause::RouteMissing, joining.address())
        .expect_mention(format!("node-4 ({}) is a Ready node", joining.address()));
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
    api.kubectl(&["delete", "node", "node-3"]);
    expect_note(&probe, "no Node any more: node-3");

    api.process.signal(Signal::STOP);
    let blocked = lab.block_tunnel_to(steady);
    expect_note(&probe, "the roster is stale");
    probe
        .expect_only(Cause::TunnelBlocked, steady.address())
        .expect_mention("node-2 (");
    api.process.signal(Signal::CONT);
    blocked.repair();
    api.kubectl(&["delete", "clusterrolebinding", "netvitals"]);
    expect_note(&probe, "cannot list resource \"nodes\"");
    probe.expect_state(Check::Routing, State::Ok);
}

/// Runs a command with the environment that it has in the chart's pod.
pub fn in_pod(api: &ApiServer, node: &Node, arguments: &[&str]) -> Process {
    Process::spawn(
        node.netvitals(arguments)
            .envs(api.environment())
            .env("NETVITALS_ROSTER", "true")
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
