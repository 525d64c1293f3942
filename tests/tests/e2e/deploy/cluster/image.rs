//! The image, run by runc as a kubelet would run the chart's pod.

use std::fs;

use netvitals_lab::{HOLD, Lab, Node};
use serde_json::{Value, json};

use super::rendered;
use crate::deploy::cgroup::Cgroup;
use crate::deploy::faults::{HungPlugin, expect_all_found};
use crate::deploy::{adopt, artifact, items, string};

const BUNDLE: &str = "/var/lib/containers/netvitals";

#[test]
fn privileged_it_names_routing_and_setup_faults() {
    run_pod("privileged=true");
}

#[test]
fn with_least_capabilities_it_names_the_same() {
    run_pod("privileged=false");
}

fn run_pod(settings: &str) {
    let lab = Lab::flannel(3);
    let node = lab.node(1);
    node.write("/opt/image.tar", artifact("netvitals-image.tar"));
    let files = node.sh(format!(
        "mkdir -p /opt/image /var/lib/containers; tar -xf /opt/image.tar -C /opt/image
        umoci unpack --image /opt/image:localhost/netvitals:{} {BUNDLE}
        cd {BUNDLE}/rootfs; find . ! -type d",
        env!("CARGO_PKG_VERSION")
    ));
    assert_eq!(files, "./usr/bin/netvitals\n");

    let cgroup = Cgroup::new(node);
    let path = format!("{BUNDLE}/config.json");
    let image = serde_json::from_str(&fs::read_to_string(node.path(&path)).unwrap()).unwrap();
    // No API server runs here, and no kubelet mounts a token.
    let settings = format!("{settings},roster.enabled=false");
    let pod = &rendered("DaemonSet", &settings)["spec"]["template"]["spec"];
    node.write(&path, runtime_config(&image, pod, node).to_string());

    let hung = HungPlugin::start(&lab);
    let runc = cgroup.spawn(&format!("runc run --bundle {BUNDLE} netvitals"));
    let probe = adopt(runc, node);
    expect_all_found(&lab, &probe, hung);

    // As with `kubectl exec`.
    let from = "--from=http://127.0.0.1:19480";
    let outcome = node.run(&["runc", "exec", "netvitals", "netvitals", "check", from]);
    assert_eq!(outcome.code(), Some(1), "{outcome:#?}");
    assert!(outcome.stdout.starts_with(&node.name()), "{outcome:#?}");
}

/// Translates the pod into runc's terms. `image` is the configuration that umoci derived.
fn runtime_config(image: &Value, pod: &Value, node: &Node) -> Value {
    let container = &pod["containers"][0];
    let security = &container["securityContext"];
    let privileged = security["privileged"] == true;

    let entrypoint = &image["process"]["args"][0];
    let arguments: Vec<_> = [entrypoint]
        .into_iter()
        .chain(items(&container["args"]))
        .collect();
    let from_pod = items(&container["env"]).map(|variable| {
        let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
            Some("spec.nodeName") => node.name(),
            _ => string(&variable["value"]).into(),
        };
        format!("{}={value}", string(&variable["name"]))
    });
    let environment: Vec<_> = items(&image["process"]["env"])
        .map(|variable| string(variable).to_owned())
        .chain(from_pod)
        .chain([
            "NETVITALS_BOOT_GRACE=0s".into(),
            format!("NETVITALS_HOLD={HOLD:?}"),
        ])
        .collect();

    let capabilities: Vec<_> = if privileged {
        every_capability(node)
    } else {
        assert_eq!(security["capabilities"]["drop"], json!(["ALL"]));
        items(&security["capabilities"]["add"])
            .map(|name| format!("CAP_{}", string(name)))
            // A machine that is itself a container may lack this one. The guests test it.
            .filter(|it| it != "CAP_SYS_RESOURCE" || every_capability(node).contains(it))
            .collect()
    };

    let mut mounts = vec![
        json!({"destination": "/proc", "type": "proc", "source": "proc"}),
        json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}),
        json!({"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": [access(!privileged)]}),
    ];
    for mount in items(&container["volumeMounts"]) {
        let volume = items(&pod["volumes"])
            .find(|volume| volume["name"] == mount["name"])
            .unwrap();
        if volume["hostPath"]["type"] == "DirectoryOrCreate" {
            node.sh(format!("mkdir -p {}", string(&volume["hostPath"]["path"])));
        }
        let propagation = if mount["mountPropagation"] == "HostToContainer" {
            "rslave"
        } else {
            "rprivate"
        };
        mounts.push(json!({
            "destination": mount["mountPath"],
            "source": volume["hostPath"]["path"],
            "type": "bind",
            "options": ["rbind", propagation, access(mount["readOnly"] == true)],
        }));
    }

    let own_namespaces = [
        ("network", "hostNetwork"),
        ("pid", "hostPID"),
        ("ipc", "hostIPC"),
    ]
    .into_iter()
    .filter(|(_, field)| pod[field] != true)
    .map(|(kind, _)| kind)
    .chain(["mount"]);
    let mut linux = json!({
        "cgroupsPath": "/pod",
        "namespaces": Vec::from_iter(own_namespaces.map(|kind| json!({"type": kind}))),
    });
    if !privileged {
        linux["maskedPaths"] = image["linux"]["maskedPaths"].clone();
        linux["readonlyPaths"] = image["linux"]["readonlyPaths"].clone();
    }

    json!({
        "ociVersion": image["ociVersion"],
        "root": {"path": "rootfs", "readonly": security["readOnlyRootFilesystem"]},
        "mounts": mounts,
        "linux": linux,
        "process": {
            "user": image["process"]["user"],
            "cwd": "/",
            "args": arguments,
            "env": environment,
            "noNewPrivileges": security["allowPrivilegeEscalation"] == false,
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        },
    })
}

fn access(read_only: bool) -> &'static str {
    if read_only { "ro" } else { "rw" }
}

/// All that this machine can grant.
fn every_capability(node: &Node) -> Vec<String> {
    let names = node.sh("setpriv --dump | sed -n 's/^Capability bounding set: //p'");
    names
        .trim()
        .split(',')
        .map(|name| format!("CAP_{}", name.to_uppercase()))
        .collect()
}
