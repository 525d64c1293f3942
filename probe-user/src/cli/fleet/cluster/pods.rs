//! The few fields that are kept of a daemon's pod.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;

use crate::base::text::printable;
use crate::cli::daemon_client::DEFAULT_PORT;

#[derive(Deserialize)]
#[serde(from = "Value")]
pub struct DaemonPod {
    pub namespace: String,
    pub name: String,
    pub container: String,
    /// The name of the pod's Node. It is empty until the pod is scheduled.
    pub node: String,
    pub host: Option<IpAddr>,
    pub port: u16,
    pub why_not_running: Option<String>,
    is_ready: bool,
    is_ending: bool,
}

impl From<Value> for DaemonPod {
    fn from(pod: Value) -> Self {
        let text = |path| {
            pod.pointer(path)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let containers = || items(&pod["spec"]["containers"]);
        let container = containers()
            .find(|it| it["name"] == "netvitals")
            .or(containers().next());
        let container = container.unwrap_or(&Value::Null);
        let ports = || items(&container["ports"]);
        let port = ports()
            .find(|it| it["name"] == "metrics")
            .or(ports().next());
        let port = port.and_then(|it| it["containerPort"].as_u64()?.try_into().ok());

        let status =
            items(&pod["status"]["containerStatuses"]).find(|it| it["name"] == container["name"]);
        let waits_for = status.and_then(|it| it["state"]["waiting"]["reason"].as_str());
        let phase = Some(text("/status/phase")).filter(|it| !["Running", "Unknown"].contains(it));
        let mut conditions = items(&pod["status"]["conditions"]);
        Self {
            namespace: text("/metadata/namespace").into(),
            name: text("/metadata/name").into(),
            container: container["name"].as_str().unwrap_or_default().into(),
            node: printable(text("/spec/nodeName"), 253),
            host: text("/status/hostIP").parse().ok(),
            port: port.unwrap_or(DEFAULT_PORT),
            why_not_running: waits_for
                .or(phase)
                .map(|it| format!("its pod of netvitals is not running ({it})")),
            is_ready: conditions.any(|it| it["type"] == "Ready" && it["status"] == "True"),
            is_ending: !text("/metadata/deletionTimestamp").is_empty(),
        }
    }
}

impl DaemonPod {
    /// The pod that is likeliest to answer has the lowest rank.
    pub fn rank(&self) -> (bool, bool, bool) {
        (
            self.why_not_running.is_some(),
            self.is_ending,
            !self.is_ready,
        )
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
