//! The chart and `--kubernetes`, against a real API server.

use std::thread;

use netvitals_lab::{
    Cause, Check, Daemon, HOLD, KUBELET_PACE, Lab, Layout, Node, Process, SUBNET_FILE, State,
    repeat, wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::api_server::ApiServer;
use super::{EVERYTHING, helm_template, rendered};
use crate::deploy::{adopt, items, string, text};

const ROUTING: &str = "OverlayRoutingFailed";
const SETUP: &str = "PodNetworkSetupFailed";
const OUR_TAINT: &str = "netvitals/failed";
const OTHER_TAINT: &str = "example.com/gpu";
const STARTUP_TAINT: &str = "example.com/unproven";
const TAINTING: &str =
    "kubernetes.enabled=true,kubernetes.taint=true,kubernetes.startupTaint=example.com/unproven";

#[test]
fn every_manifest_is_accepted_and_the_account_can_do_little() {
    let lab = Lab::flannel(2);
    let api = ApiServer::start(&lab);
    for kind in ["PodMonitor", "PrometheusRule"] {
        api.create(schemaless_definition(kind), &[]);
    }
    api.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);
    for manifest in [
        text("deploy/manifests/netvitals.yaml"),
        text("deploy/static-pod/netvitals.yaml"),
        helm_template(EVERYTHING).stdout,
    ] {
        api.create(manifest, &["--dry-run=server"]);
    }

    api.install_chart(EVERYTHING);
    let [own, other] = lab.nodes().map(|node| register(&api, node));
    let token = api.schedule_probe(lab.node(1));
    // Both give the reason for the refusal, which is empty if there was none.
    let refusal = |method: &str, path: &str, body: Value| {
        let answer = api.request(&token, method, &format!("/api/v1/{path}"), &body);
        answer["message"].as_str().unwrap_or_default().to_owned()
    };
    let patch = |node: &str, part: &str, change: Value| {
        refusal("PATCH", &format!("nodes/{node}{part}?dryRun=All"), change)
    };
    let condition = |kind| json!({"status": {"conditions": [{"type": kind, "status": "True"}]}});

    wait_until("the admission policy is in force", || {
        !patch(&other, "/status", condition(ROUTING)).is_empty()
    });
    let refused = patch(&other, "/status", condition(ROUTING));
    assert!(
        refused.contains("only the node that it runs on"),
        "{refused}"
    );
    assert_eq!(patch(&own, "/status", condition(ROUTING)), "");
    assert!(patch(&own, "/status", condition("NetworkUnavailable")).contains("its own conditions"));
    assert!(patch(&own, "", json!({"spec": {"taints": []}})).contains("its own taints"));
    assert!(patch(&own, "", json!({"metadata": {"labels": {"a": "b"}}})).contains("relabel"));
    assert!(refusal("GET", "nodes", Value::Null).contains("cannot list"));

    api.install_chart("kubernetes.enabled=true");
    wait_until("without taints, it cannot patch a node's spec", || {
        patch(&own, "", json!({"spec": {"unschedulable": true}})).contains("cannot patch")
    });

    // The account goes with its last switch, and no pod could be made that still named it.
    let account = || {
        let set = api.get("/apis/apps/v1/namespaces/kube-system/daemonsets/netvitals");
        set["spec"]["template"]["spec"]["serviceAccountName"].clone()
    };
    assert_eq!(account(), "netvitals");
    api.install_chart("kubernetes.enabled=false,roster.enabled=false");
    assert_eq!(account(), "default");
}

#[test]
fn condition_and_taint_appear_survive_a_restart_and_clear() {
    let lab = Lab::flannel(3);
    let (api, node) = (ApiServer::start(&lab), lab.node(1));
    api.install_chart(TAINTING);
    let path = format!("/api/v1/nodes/{}", register(&api, node));
    api.schedule_probe(node);
    let expect = |kind: &str, status: &str, taints: &[&str]| {
        let mut object = Value::Null;
        wait_until(
            &format!("{kind} is {status}, with taints {taints:?}"),
            || {
                object = api.get(&path);
                let keys = items(&object["spec"]["taints"]).map(|taint| string(&taint["key"]));
                condition(&object, kind)["status"] == status && keys.eq(taints.iter().copied())
            },
        );
        object
    };

    // A node that is born broken keeps its start-up taint.
    let fault = node.disable_forwarding();
    let probe = serve(&api, node);
    let broken = expect(ROUTING, "True", &[OTHER_TAINT, STARTUP_TAINT, OUR_TAINT]);
    assert_eq!(condition(&broken, ROUTING)["reason"], "ForwardingDisabled");
    assert_eq!(broken["spec"]["taints"][2]["effect"], "NoSchedule");
    assert_eq!(condition(&broken, "Ready")["status"], "True");
    assert!(condition(&broken, "NetworkUnavailable").is_null());

    // A restart writes nothing, although the new daemon has no finding at first.
    drop(probe);
    let probe = serve(&api, node);
    probe.expect_state(Check::Routing, State::Failed);
    thread::sleep(HOLD);
    assert_eq!(api.get(&path), broken);

    // A frozen API server delays no verdict, and is told when it wakes.
    api.process.signal(Signal::STOP);
    fault.repair();
    probe.expect_clear();
    api.process.signal(Signal::CONT);
    expect(ROUTING, "False", &[OTHER_TAINT]);

    let network = node.install_flannel_cni();
    let mut call = node.cni(&network, "web-0");
    // A kubelet retries only a pod that has not started. After that, another pod comes.
    let _kubelet = repeat(KUBELET_PACE, move || {
        if call.cycle() {
            call.pod.push('0');
        }
    });
    probe.expect(Cause::SubnetFileMissing, SUBNET_FILE);
    expect(SETUP, "True", &[OTHER_TAINT, OUR_TAINT]);

    // A repair while the daemon is away is noticed too.
    drop(probe);
    node.write_subnet_file();
    let _probe = serve(&api, node);
    expect(SETUP, "False", &[OTHER_TAINT]);

    wait_until("each change has one Event", || {
        let events = api.get("/api/v1/namespaces/default/events?fieldSelector=source=netvitals");
        let mut events = Vec::from_iter(items(&events["items"]));
        events.sort_by_key(|event| string(&event["firstTimestamp"]));
        let reasons: Vec<_> = events
            .iter()
            .map(|event| string(&event["reason"]))
            .collect();
        reasons
            == [
                ROUTING,
                "OverlayRoutingCleared",
                SETUP,
                "PodNetworkSetupCleared",
            ]
    });
}

#[test]
fn on_direct_routes_the_startup_taint_stays_until_pod_addresses_pass() {
    let lab = Lab::new(Layout::HOST_GW, 2);
    let (api, node) = (ApiServer::start(&lab), lab.node(1));
    api.install_chart(TAINTING);
    let path = format!("/api/v1/nodes/{}", register(&api, node));
    api.schedule_probe(node);
    let is_tainted =
        || items(&api.get(&path)["spec"]["taints"]).any(|it| it["key"] == STARTUP_TAINT);

    let fault = lab.block_pod_ranges_of(lab.node(2));
    let probe = serve(&api, node);
    probe.expect(Cause::PodTrafficBlocked, lab.node(2).address());
    thread::sleep(3 * HOLD);
    assert!(is_tainted());
    fault.repair();
    wait_until("the taint is removed", || !is_tainted());
}

/// Runs the daemon with the chart's arguments and the pod's credentials.
fn serve(api: &ApiServer, node: &Node) -> Daemon {
    let set = rendered("DaemonSet", TAINTING);
    let container = &set["spec"]["template"]["spec"]["containers"][0];
    let arguments: Vec<_> = items(&container["args"]).map(string).collect();
    let process = Process::spawn(
        node.netvitals(&arguments)
            .args([
                format!("--node-name={}", node.name()),
                format!("--hold={HOLD:?}"),
            ])
            .arg("--kubernetes-jitter=200ms")
            .envs(api.environment()),
    );
    adopt(process, node)
}

/// Registers `node` as its kubelet would, and returns its name.
fn register(api: &ApiServer, node: &Node) -> String {
    let taints =
        [OTHER_TAINT, STARTUP_TAINT].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    let object = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node.name()},
        "spec": {"taints": taints},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    api.create(object, &[]);
    // Admission adds this one, and the controller manager would remove it.
    api.kubectl(&[
        "taint",
        "node",
        &node.name(),
        "node.kubernetes.io/not-ready-",
    ]);
    node.name()
}

fn condition<'a>(node: &'a Value, kind: &str) -> &'a Value {
    items(&node["status"]["conditions"])
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// Stands in for a definition of the Prometheus Operator's, and accepts any `spec`.
fn schemaless_definition(kind: &str) -> Value {
    let (group, plural) = ("monitoring.coreos.com", format!("{}s", kind.to_lowercase()));
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}
