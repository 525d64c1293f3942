//! What Kubernetes, autoscalers and network plugins write on a Node, as far as the roster needs it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::base::text::printable;
use crate::roster::{Leaving, MAX_NODES, Node, Plugin};
use crate::sys::kubernetes::watch::Collection;

pub const NODES_UNREAD: &str = "cannot read the Nodes";

/// On AWS a Node may have an address for each of dozens of interfaces.
const MAX_ADDRESSES: usize = 16;
const LONGEST_NAME: usize = 253;

const DELETION_TAINTS: [&str; 3] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
];
const SHUTDOWN_TAINTS: [&str; 2] = [
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.kubernetes.io/out-of-service",
];
/// The Ready condition's message during a graceful shutdown.
const SHUTDOWN_MESSAGE: &str = "node is shutting down";

const VIRTUAL_TAINTS: [&str; 2] = ["virtual-kubelet.io/provider", "kwok.x-k8s.io/node"];
const VIRTUAL_LABELS: [(&str, &str); 5] = [
    ("type", "virtual-kubelet"),
    ("type", "kwok"),
    ("liqo.io/type", "virtual-node"),
    ("eks.amazonaws.com/compute-type", "fargate"),
    ("node-role.kubernetes.io/edge", ""),
];

const CALICO_HOSTS: [&str; 2] = ["IPv4Address", "IPv6Address"];
const CALICO_TUNNELS: [&str; 3] = [
    "IPv4IPIPTunnelAddr",
    "IPv4VXLANTunnelAddr",
    "IPv6VXLANTunnelAddr",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeObject {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDRs")]
    ranges: Vec<String>,
    taints: Vec<Taint>,
}

#[derive(Deserialize)]
struct Taint {
    key: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    addresses: Vec<Address>,
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    operating_system: String,
}

#[derive(Deserialize)]
struct Address {
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

pub fn collection() -> Collection<Node> {
    Collection {
        path: "/api/v1/nodes".into(),
        labels: None,
        name: None,
        limit: MAX_NODES,
        decode: |text| Ok(serde_json::from_str::<NodeObject>(text)?.node()),
    }
}

impl NodeObject {
    fn node(&self) -> Node {
        let created = self.metadata.creation_timestamp.unwrap_or_default();
        let ready = self.ready().filter(|it| it.status == "True");
        let ranges = self
            .ovn_ranges()
            .unwrap_or_else(|| self.spec.ranges.clone());
        let ranges = ranges.iter().filter_map(|it| it.parse().ok());
        let has_label = |&(key, value): &(&str, &str)| {
            self.metadata.labels.get(key).is_some_and(|it| it == value)
        };
        Node {
            name: printable(&self.metadata.name, LONGEST_NAME),
            addresses: self.addresses(),
            ranges: ranges.map(|it: IpNet| it.trunc()).take(2).collect(),
            created,
            ready_since: ready.map(|it| it.last_transition_time.unwrap_or(created)),
            leaving: self.leaving(),
            plugin: self.plugin(),
            is_virtual: self.has_taint(&VIRTUAL_TAINTS) || VIRTUAL_LABELS.iter().any(has_label),
            is_windows: self.status.node_info.operating_system == "windows",
            witness: Vec::new(),
        }
    }

    fn ready(&self) -> Option<&Condition> {
        (self.status.conditions.iter()).find(|it| it.r#type == "Ready")
    }

    fn has_taint(&self, keys: &[&str]) -> bool {
        (self.spec.taints.iter()).any(|it| keys.contains(&it.key.as_str()))
    }

    fn leaving(&self) -> Option<Leaving> {
        if self.metadata.deletion_timestamp.is_some() || self.has_taint(&DELETION_TAINTS) {
            return Some(Leaving::BeingDeleted);
        }
        // Nothing removes `out-of-service` from a node that has come back.
        let is_shut_down = |it: &Condition| {
            it.status != "True"
                && (it.message.contains(SHUTDOWN_MESSAGE) || self.has_taint(&SHUTDOWN_TAINTS))
        };
        (self.ready().is_some_and(is_shut_down)).then_some(Leaving::ShutDown)
    }

    /// flannel's annotations may have any prefix.
    fn flannel_annotation(&self, name: &str) -> Option<&str> {
        let annotations = &self.metadata.annotations;
        let mut keys = annotations.keys();
        let prefix = keys.find_map(|key| key.strip_suffix("kube-subnet-manager"))?;
        Some(annotations.get(&format!("{prefix}{name}"))?)
    }

    fn calico_annotation(&self, name: &str) -> Option<&str> {
        let key = format!("projectcalico.org/{name}");
        Some(self.metadata.annotations.get(&key)?)
    }

    /// OVN-Kubernetes writes JSON into its annotations.
    fn ovn_annotation<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let text = self
            .metadata
            .annotations
            .get(&format!("k8s.ovn.org/{name}"));
        serde_json::from_str(text?).ok()
    }

    /// OVN-Kubernetes assigns ranges itself, and ignores `podCIDRs`. Older releases write a single
    /// range instead of a list.
    fn ovn_ranges(&self) -> Option<Vec<String>> {
        match self
            .ovn_annotation::<Value>("node-subnets")?
            .get_mut("default")?
            .take()
        {
            Value::String(range) => Some(vec![range]),
            ranges => serde_json::from_value(ranges).ok(),
        }
    }

    /// Canal has both flannel's and Calico's annotations, and flannel does its routing.
    fn plugin(&self) -> Option<Plugin> {
        let calicos = |name: &&str| address(self.calico_annotation(name)?);
        if self.flannel_annotation("backend-type").is_some() {
            return Some(Plugin::Flannel);
        }
        let tunnel_address = CALICO_TUNNELS.iter().find_map(calicos);
        let host = CALICO_HOSTS.iter().find_map(calicos);
        (host.or(tunnel_address)).map(|_| Plugin::Calico { tunnel_address })
    }

    fn addresses(&self) -> Vec<IpAddr> {
        let flannels = ["public-ip", "public-ipv6"].map(|it| self.flannel_annotation(it));
        let calicos = CALICO_HOSTS.map(|it| self.calico_annotation(it));
        let ovns: Vec<String> = self.ovn_annotation("node-encap-ips").unwrap_or_default();
        let antreas = self
            .metadata
            .annotations
            .get("node.antrea.io/transport-addresses");
        let published = (flannels.into_iter().chain(calicos).flatten())
            .chain(ovns.iter().map(String::as_str))
            .chain(antreas.into_iter().flat_map(|it| it.split(',')));
        let kubelets = self.status.addresses.iter().map(|it| it.address.as_str());
        let mut addresses = Vec::new();
        for found in published.chain(kubelets).filter_map(address) {
            if !addresses.contains(&found) && addresses.len() < MAX_ADDRESSES {
                addresses.push(found);
            }
        }
        addresses
    }
}

/// Calico writes a prefix length after the address.
fn address(text: &str) -> Option<IpAddr> {
    text.split('/').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn details(node: Value) -> Node {
        (collection().decode)(&node.to_string()).unwrap()
    }

    fn with_ready(condition: Value, taint: &str) -> Node {
        let taints = json!([{"key": taint}]);
        details(json!({"spec": {"taints": taints}, "status": {"conditions": [condition]}}))
    }

    #[test]
    fn the_plugins_address_comes_before_the_kubelets() {
        let annotated = |annotations: Value| {
            let status = json!({"addresses": [{"address": "10.0.2.15"}, {"address": "w1"}]});
            let node = details(json!({"metadata": {"annotations": annotations}, "status": status}));
            (crate::base::text::some_of(node.addresses), node.plugin)
        };
        let flannel = json!({
            "example.com/kube-subnet-manager": "true",
            "example.com/backend-type": "vxlan",
            "example.com/public-ip": "192.168.56.11",
            "other.example.com/public-ip": "203.0.113.9",
        });
        let calico = json!({
            "projectcalico.org/IPv4Address": "192.168.56.11/24",
            "projectcalico.org/IPv4IPIPTunnelAddr": "10.244.9.64",
        });
        let (both, tunnel_address) = ("192.168.56.11, 10.0.2.15", "10.244.9.64".parse().ok());
        assert_eq!(annotated(flannel), (both.into(), Some(Plugin::Flannel)));
        let expected = Some(Plugin::Calico { tunnel_address });
        assert_eq!(annotated(calico), (both.into(), expected));
        assert_eq!(annotated(json!({})), ("10.0.2.15".into(), None));
    }

    #[test]
    fn ovns_own_ranges_and_address_come_before_the_nodes() {
        let with_subnets = |subnets: &str| {
            let annotations = json!({
                "k8s.ovn.org/node-subnets": subnets,
                "k8s.ovn.org/node-encap-ips": r#"["192.168.56.11"]"#,
            });
            let spec = json!({"podCIDRs": ["10.244.7.0/24"]});
            let node = details(json!({"metadata": {"annotations": annotations}, "spec": spec}));
            assert_eq!(crate::base::text::some_of(node.addresses), "192.168.56.11");
            crate::base::text::some_of(node.ranges)
        };
        let listed = r#"{"blue": ["10.9.0.0/24"], "default": ["10.128.2.0/23", "fd02::/64"]}"#;
        assert_eq!(with_subnets(listed), "10.128.2.0/23, fd02::/64");
        assert_eq!(
            with_subnets(r#"{"default": "10.128.2.0/23"}"#),
            "10.128.2.0/23"
        );
        assert_eq!(with_subnets("[7"), "10.244.7.0/24");
    }

    #[test]
    fn a_node_is_leaving_by_its_taint_or_its_kubelets_word() {
        let leaving = |status, message, taint| {
            let condition = json!({"type": "Ready", "status": status, "message": message});
            with_ready(condition, taint).leaving
        };
        let (deleted, off) = (Some(Leaving::BeingDeleted), Some(Leaving::ShutDown));
        assert_eq!(leaving("True", "", DELETION_TAINTS[0]), deleted);
        assert_eq!(leaving("False", "[x, node is shutting down]", ""), off);
        assert_eq!(leaving("Unknown", "", SHUTDOWN_TAINTS[1]), off);
        assert_eq!(leaving("True", "", SHUTDOWN_TAINTS[1]), None);
        assert_eq!(
            leaving("Unknown", "", "node.kubernetes.io/unreachable"),
            None
        );
    }

    #[test]
    fn a_kubelets_report_changes_nothing_that_is_kept() {
        let reported = |time: &str| {
            let since = "2025-03-01T11:00:00Z";
            let ready = json!({
                "type": "Ready", "status": "True", "lastTransitionTime": since, "lastHeartbeatTime": time,
            });
            let status = json!({"conditions": [ready], "nodeInfo": {"operatingSystem": "windows"}});
            details(json!({"status": status}))
        };
        let node = reported("2025-03-01T12:00:00Z");
        assert!(node.is_ready() && node.is_windows);
        assert_eq!(node, reported("2025-03-01T12:05:00Z"));
    }
}
