//! The chart, as Helm renders it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{EVERYTHING, helm_template, rendered, rendered_named};
use crate::deploy::{documents, in_repository, items, stdout, string, text};

#[test]
fn passes_lint_and_has_the_products_version() {
    stdout(
        Command::new("helm")
            .args(["lint", "--strict", "--set", EVERYTHING])
            .arg(in_repository("deploy/chart")),
    );
    let chart = documents(&text("deploy/chart/Chart.yaml"));
    assert_eq!(chart[0]["appVersion"], env!("CARGO_PKG_VERSION"));
    let heading = concat!("\n## ", env!("CARGO_PKG_VERSION"), "\n");
    assert!(text("CHANGELOG.md").contains(heading));
}

#[test]
fn plain_manifests_are_fresh() {
    let fresh = tempfile::tempdir().unwrap();
    stdout(Command::new(in_repository("deploy/render.sh")).arg(fresh.path()));
    for file in ["manifests/netvitals.yaml", "static-pod/netvitals.yaml"] {
        assert_eq!(
            documents(&text(&format!("deploy/{file}"))),
            documents(&fs::read_to_string(fresh.path().join(file)).unwrap()),
            "{file} is stale: run deploy/render.sh"
        );
    }
}

#[test]
fn mistaken_values_are_refused_by_name() {
    for (settings, name) in [
        ("priviliged=false", "priviliged"),
        ("port=metrics", "port"),
        ("mountPropagation=private", "mountPropagation"),
        ("kubernetes.taint=true", "taint"),
        (
            "kubernetes.enabled=true,kubernetes.startupTaint=a=b:NoSchedule",
            "startupTaint",
        ),
        ("kubernetes.enabled=true,staticPod=true", "service account"),
    ] {
        let outcome = helm_template(settings);
        assert!(
            !outcome.succeeded() && outcome.stderr.contains(name),
            "{outcome:#?}"
        );
    }
}

#[test]
fn by_default_it_runs_everywhere() {
    let pod = &rendered("DaemonSet", "")["spec"]["template"]["spec"];
    assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
    assert_eq!(pod["priorityClassName"], "system-node-critical");
    assert_eq!(
        pod["containers"][0]["livenessProbe"]["httpGet"]["host"],
        "127.0.0.1"
    );
}

#[test]
fn by_default_only_the_watcher_has_rights_on_nodes_and_pods() {
    let objects = documents(&helm_template("").stdout);
    let rights_of = |account: &str| {
        let bindings =
            (objects.iter()).filter(|it| items(&it["subjects"]).any(|it| it["name"] == account));
        let roles = bindings.flat_map(|binding| {
            let role = &binding["roleRef"];
            (objects.iter())
                .filter(|it| it["kind"] == role["kind"] && it["metadata"]["name"] == role["name"])
        });
        let rules = roles.flat_map(|it| items(&it["rules"]));
        Value::from_iter(rules.map(|it| json!([it["resources"], it["resourceNames"], it["verbs"]])))
    };
    let ours = ["netvitals-roster", "netvitals-roster-changes"];
    assert_eq!(
        rights_of("netvitals"),
        json!([[["configmaps"], ours, ["get", "list", "watch"]]])
    );
    assert_eq!(
        rights_of("netvitals-roster"),
        json!([
            [["nodes"], null, ["list", "watch"]],
            [["pods"], null, ["list", "watch"]],
            [["configmaps"], ours, ["get", "patch"]],
        ])
    );
}

#[test]
fn without_the_roster_and_the_witness_there_is_only_a_daemon_set_without_credentials() {
    let objects = documents(&helm_template("roster.enabled=false,witness.enabled=false").stdout);
    let [set] = &objects[..] else {
        panic!("{objects:#?}")
    };
    assert_eq!(
        set["spec"]["template"]["spec"]["automountServiceAccountToken"],
        false
    );
}

#[test]
fn a_witness_runs_everywhere_evicts_nobody_and_is_not_taken_for_a_daemon() {
    let template = &rendered_named("DaemonSet", "netvitals-witness", "")["spec"]["template"];
    let (labels, pod) = (&template["metadata"]["labels"], &template["spec"]);
    assert_eq!(labels["app.kubernetes.io/component"], "witness");
    assert_ne!(labels["app.kubernetes.io/name"], "netvitals");
    assert_eq!(labels["sidecar.istio.io/inject"], "false");
    assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
    assert_eq!(pod["automountServiceAccountToken"], false);
    let class = rendered_named("PriorityClass", string(&pod["priorityClassName"]), "");
    assert_eq!(class["preemptionPolicy"], "Never");
}

/// `helm upgrade --reuse-values` leaves out the values that the earlier chart did not have.
#[test]
fn the_watcher_and_the_witness_have_their_usual_values_where_those_are_left_out() {
    let [usual, left_out] = ["", "roster=null,witness=null"].map(helm_template);
    assert_eq!(documents(&left_out.stdout), documents(&usual.stdout));
}

#[test]
fn the_state_folder_is_the_one_writable_mount() {
    let pod = &rendered("DaemonSet", "")["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let writable = items(&container["volumeMounts"]).filter(|it| it["readOnly"] != true);
    let variable = items(&container["env"]).find(|it| it["name"] == "NETVITALS_STATE_DIR");
    assert_eq!(
        Vec::from_iter(writable.map(|it| &it["mountPath"])),
        [&variable.unwrap()["value"]]
    );
    assert!(items(&pod["volumes"]).any(|it| it["hostPath"]["path"] == "/var/lib/netvitals"));
}

#[test]
fn the_priority_class_and_the_mount_propagation_can_be_changed() {
    let settings = "priorityClassName=,mountPropagation=None";
    let set = rendered("DaemonSet", settings);
    let static_pod = rendered("Pod", &format!("{settings},staticPod=true"));
    for pod in [&set["spec"]["template"]["spec"], &static_pod["spec"]] {
        assert!(pod["priorityClassName"].is_null() && pod["priority"].is_null());
        let mount = &pod["containers"][0]["volumeMounts"][0];
        assert_eq!(mount["mountPropagation"], "None");
    }
}

#[test]
fn without_a_copy_of_the_docs_there_is_no_link() {
    let rules = rendered("PrometheusRule", EVERYTHING)["spec"].to_string();
    assert!(!rules.contains("docs/") && rules.contains("netvitals explain {{"));
    let files = rendered("ConfigMap", EVERYTHING);
    let dashboard: Value = serde_json::from_str(string(&files["data"]["netvitals.json"])).unwrap();
    assert!(!dashboard.to_string().contains("docs/"));
}

#[test]
fn links_lead_to_the_operators_copy_of_the_docs() {
    let settings = format!("{EVERYTHING},monitoring.docsUrl=https://wiki.example/docs/");
    let rules = rendered("PrometheusRule", &settings)["spec"].to_string();
    assert!(rules.contains("\"https://wiki.example/docs/alerts.md#netvitalsnodefailed\""));
    let files = rendered("ConfigMap", &settings);
    let dashboard: Value = serde_json::from_str(string(&files["data"]["netvitals.json"])).unwrap();
    assert!(
        dashboard
            .to_string()
            .contains("\"https://wiki.example/docs/runbook.md#")
    );
}

#[test]
fn the_unit_and_the_docs_list_the_charts_capabilities() {
    let pod = &rendered("DaemonSet", "privileged=false")["spec"]["template"]["spec"];
    let added = items(&pod["containers"][0]["securityContext"]["capabilities"]["add"]);
    let names: Vec<_> = added.map(|name| format!("CAP_{}", string(name))).collect();
    let line = format!("\nCapabilityBoundingSet={}\n", names.join(" "));
    assert!(text("deploy/systemd/netvitals.service").contains(&line));
    let page = text("docs/security.md");
    for name in names {
        assert!(
            page.contains(&format!("| `{name}` |")),
            "no reason is given for {name}"
        );
    }
}
