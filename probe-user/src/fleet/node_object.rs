//! The few fields that are kept of a Kubernetes Node.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Deserialize;

use super::digest::MAX_NAME;
use crate::base::text::{StaticName, printable};

const MAX_LABELS: usize = 128;
const MAX_ADDRESSES: usize = 32;
const MAX_MESSAGE: usize = 200;
/// Where network plugins publish a node's address, which need not be the kubelet's.
const ADDRESS_ANNOTATIONS: [&str; 4] = [
    "flannel.alpha.coreos.com/public-ip",
    "flannel.alpha.coreos.com/public-ipv6",
    "projectcalico.org/IPv4Address",
    "projectcalico.org/IPv6Address",
];
/// Labels of nodes on which no DaemonSet of ours can run.
const NOT_COVERED: [(&str, &str, &str); 3] = [
    ("kubernetes.io/os", "windows", "it runs Windows"),
    (
        "eks.amazonaws.com/compute-type",
        "fargate",
        "it is a virtual node",
    ),
    ("type", "virtual-kubelet", "it is a virtual node"),
];

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Raw")]
pub struct NodeObject {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub is_ready: Option<bool>,
    /// The Node condition that keeps pods away from it, if there is one.
    pub(super) trouble: Option<String>,
    /// Why netvitals cannot run there.
    pub not_covered: Option<StaticName>,
    pub(super) ranges: Vec<IpNet>,
    pub(super) created: Option<Timestamp>,
    /// Its labels, and the versions of its software.
    pub(super) traits: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Raw {
    kind: Option<String>,
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    creation_timestamp: Option<Timestamp>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
struct Spec {
    #[serde(default, rename = "podCIDRs")]
    pod_ranges: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    addresses: Vec<Address>,
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Deserialize)]
struct Address {
    address: String,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
    message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kernel_version: String,
    os_image: String,
    container_runtime_version: String,
    kubelet_version: String,
}

impl Condition {
    fn trouble(&self) -> Option<String> {
        let (what, next) = match (&*self.r#type, &*self.status) {
            ("Ready", "True") => return None,
            ("Ready", "False") => ("is NotReady", "read its kubelet's log"),
            ("Ready", _) => (
                "is NotReady",
                "see whether its kubelet runs, and reaches the API server",
            ),
            ("NetworkUnavailable", "True") => (
                "has NetworkUnavailable",
                "read the log of the network plugin, or of the cloud's route controller",
            ),
            _ => return None,
        };
        let message = self.message.as_ref().map(|it| printable(it, MAX_MESSAGE));
        let message = message.map(|it| format!(" ({it})")).unwrap_or_default();
        Some(format!("its Node {what}{message}; {next}"))
    }
}

impl TryFrom<Raw> for NodeObject {
    type Error = String;

    fn try_from(raw: Raw) -> Result<Self, String> {
        if let Some(kind) = raw.kind.filter(|kind| kind != "Node") {
            return Err(format!("it holds a {kind}"));
        }
        let (metadata, status) = (raw.metadata, raw.status);
        let published = ADDRESS_ANNOTATIONS.iter();
        let published = published.filter_map(|key| metadata.annotations.get(*key));
        let addresses = (status.addresses.iter().map(|it| &it.address)).chain(published);
        let addresses = addresses.filter_map(|it| it.split('/').next()?.parse().ok());
        let ready = status.conditions.iter().find(|it| it.r#type == "Ready");
        let trouble = status.conditions.iter().find_map(Condition::trouble);
        let has_label = |key: &str, value| metadata.labels.get(key).is_some_and(|it| it == value);
        let not_covered = NOT_COVERED.iter().find(|it| has_label(it.0, it.1));
        let ranges = raw.spec.pod_ranges.iter().filter_map(|it| it.parse().ok());

        let info = status.node_info;
        let software = [
            ("kernel", info.kernel_version),
            ("image", info.os_image),
            ("runtime", info.container_runtime_version),
            ("kubelet", info.kubelet_version),
        ];
        let software = software.iter().filter(|(_, value)| !value.is_empty());
        let labels = metadata.labels.iter().take(MAX_LABELS);
        let traits = (software.map(|(key, value)| (*key, value)))
            .chain(labels.map(|(key, value)| (key.as_str(), value)))
            .map(|(key, value)| (printable(key, MAX_NAME), printable(value, 100)));
        Ok(Self {
            name: printable(&metadata.name, MAX_NAME),
            addresses: addresses.take(MAX_ADDRESSES).collect(),
            is_ready: ready.map(|it| it.status == "True"),
            trouble,
            not_covered: not_covered.map(|it| it.2),
            ranges: ranges.take(MAX_ADDRESSES).collect(),
            created: metadata.creation_timestamp,
            traits: traits.collect(),
        })
    }
}
