//! What the roster needs of a witness pod.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;

use crate::roster::MAX_NODES;
use crate::sys::kubernetes::watch::Collection;

/// Of two pods on one Node, the newer is the greater.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WitnessPod {
    created: Timestamp,
    pub node: String,
    pub addresses: Vec<IpAddr>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    creation_timestamp: Timestamp,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIPs")]
    addresses: Vec<Address>,
}

#[derive(Deserialize)]
struct Address {
    ip: String,
}

pub fn collection(namespace: &str, labels: &str) -> Collection<Option<WitnessPod>> {
    Collection {
        path: format!("/api/v1/namespaces/{namespace}/pods"),
        labels: Some(labels.into()),
        name: None,
        limit: 2 * MAX_NODES,
        decode: |text| Ok(serde_json::from_str::<Pod>(text)?.witness()),
    }
}

impl Pod {
    /// `None` without an address on the pod network. A pod that has ended still shows its addresses,
    /// though another pod may have them by now.
    fn witness(self) -> Option<WitnessPod> {
        let has_ended = self.metadata.deletion_timestamp.is_some()
            || ["Succeeded", "Failed"].contains(&self.status.phase.as_str());
        let addresses = self.status.addresses.iter();
        let addresses = Vec::from_iter(addresses.filter_map(|it| it.ip.parse().ok()).take(2));
        (!has_ended && !self.spec.host_network && !addresses.is_empty()).then_some(WitnessPod {
            created: self.metadata.creation_timestamp,
            node: self.spec.node_name,
            addresses,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_pod_that_still_holds_its_addresses_is_a_witness() {
        let witness = |change: fn(&mut Value)| {
            let status = json!({"podIPs": [{"ip": "10.244.1.7"}, {"ip": "fd00::7"}]});
            let mut pod = json!({"spec": {"nodeName": "w1"}, "status": status});
            change(&mut pod);
            (collection("", "").decode)(&pod.to_string()).unwrap()
        };
        let running = witness(|_| {}).unwrap();
        assert_eq!((running.node.as_str(), running.addresses.len()), ("w1", 2));
        let changes: [fn(&mut Value); 4] = [
            |it| it["metadata"] = json!({"deletionTimestamp": "2025-03-01T12:00:00Z"}),
            |it| it["status"]["phase"] = json!("Failed"),
            |it| it["status"] = json!({"phase": "Pending"}),
            |it| it["spec"]["hostNetwork"] = json!(true),
        ];
        for change in changes {
            assert_eq!(witness(change), None);
        }
    }
}
