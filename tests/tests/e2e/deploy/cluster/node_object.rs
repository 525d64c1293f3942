//! A Node as a kubelet, a cloud and flannel would have written it.

use netvitals_lab::Vtep;
use serde_json::{Map, Value, json};

/// As many as a kubelet reports.
const IMAGES: u32 = 50;
const LONG_AGO: &str = "2024-01-01T00:00:00Z";

pub fn node_object(name: &str, vtep: &Vtep) -> Value {
    let (number, address) = (vtep.number, vtep.underlay.to_string());
    let range = vtep.blocks[0].to_string();
    let condition = |(kind, status)| {
        json!({
            "type": kind,
            "status": status,
            "reason": format!("KubeletReports{kind}"),
            "message": format!("the kubelet reports that {kind} is {status}"),
            "lastHeartbeatTime": LONG_AGO,
            "lastTransitionTime": LONG_AGO,
        })
    };
    let conditions = [
        ("NetworkUnavailable", "False"),
        ("MemoryPressure", "False"),
        ("DiskPressure", "False"),
        ("PIDPressure", "False"),
        ("Ready", "True"),
    ];
    let image = |index: u32| {
        let image = format!("registry.example.com/team-{}/service-{index}", index % 7);
        let digest = digest(u64::from(index + u32::from(number) % 200));
        let names = [
            format!("{image}@sha256:{digest}"),
            format!("{image}:v1.{index}.0"),
        ];
        json!({"names": names, "sizeBytes": 90_000_000 + index})
    };
    let label = |index| {
        (
            format!("example.com/label-{index}"),
            json!("general-purpose"),
        )
    };
    let resources =
        json!({"cpu": "16", "memory": "64Gi", "ephemeral-storage": "200Gi", "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": Map::from_iter((0..20).map(label)),
            "annotations": {
                "flannel.alpha.coreos.com/kube-subnet-manager": "true",
                "flannel.alpha.coreos.com/backend-type": "vxlan",
                "flannel.alpha.coreos.com/backend-data": json!({"VtepMAC": vtep.mac.to_string()}).to_string(),
                "flannel.alpha.coreos.com/public-ip": address,
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "spec": {"podCIDR": range, "podCIDRs": [range], "providerID": format!("cloud:///zone-a/{name}")},
        "status": {
            "addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}],
            "capacity": resources,
            "allocatable": resources,
            "conditions": conditions.map(condition),
            "images": Vec::from_iter((0..IMAGES).map(image)),
            "nodeInfo": {
                "machineID": digest(number.into())[..32],
                "bootID": digest(number.into())[32..],
                "kernelVersion": "6.12.43+deb13-cloud-amd64",
                "osImage": "Debian GNU/Linux 13 (trixie)",
                "containerRuntimeVersion": "containerd://2.1.4",
                "kubeletVersion": "v1.34.3",
                "operatingSystem": "linux",
                "architecture": "amd64",
            },
        },
    })
}

/// 64 hexadecimal digits that do not compress.
pub fn digest(seed: u64) -> String {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    [0, 1, 2, 3]
        .map(|part| format!("{:016x}", hasher.hash_one((seed, part))))
        .concat()
}
