//! What `netvitals peers` and `top` show of each peer. The JSON form is a contract.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::report::Cause;

/// In the order in which they are shown.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Health {
    Lost,
    Unknown,
    Ok,
    /// Its routes go around the tunnel, so it is not judged.
    Direct,
}

/// The state of a peer's entry in one of the kernel's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Entry {
    Ok,
    Missing,
    /// This kind of overlay has none, or it cannot be looked up without the one before it.
    None,
}

/// One peer on one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PeerRow {
    pub device: String,
    /// Its underlay address.
    pub host: Option<IpAddr>,
    /// Its address in the pod network, such as that of its tunnel device; on a direct route, its host.
    pub gateway: Option<IpAddr>,
    #[schemars(with = "Vec<String>")]
    pub ranges: Vec<IpNet>,
    pub mac: Option<String>,
    pub route: Entry,
    pub neighbor: Entry,
    pub fdb: Entry,
    /// Inner packets since netvitals started, its own probes included.
    pub tx_packets: u64,
    pub tx_bytes: u64,
    pub rx_packets: u64,
    pub rx_bytes: u64,
    /// Of the latest probe that was answered through the tunnel.
    pub rtt_seconds: Option<f64>,
    pub verdict: Health,
    /// What is wrong now, whether or not it has lasted for the hold.
    pub cause: Option<Cause>,
    /// The name of its Node, with `--roster`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

/// The way to one peer, tested step by step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PathTest {
    pub peer: PeerRow,
    pub steps: Vec<Step>,
    /// The largest underlay packet that was seen to pass, in bytes.
    pub mtu: Option<u32>,
    /// Whether no step is pending.
    pub complete: bool,
    /// Set if the address that was asked about is a pod's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodTest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodTest {
    pub address: IpAddr,
    /// Whether it runs on this node. `peer` then describes its link.
    pub is_local: bool,
    /// Whether it has answered a ping. Without that, only the way to its host or link is proven.
    pub answers: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub name: String,
    pub outcome: StepOutcome,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StepOutcome {
    Passed,
    Failed,
    /// It has no answer, which a host firewall may explain, as the tunnel carries other probes.
    Unanswered,
    Skipped,
    Pending,
}
