//! Events about overlay packets. The kernel sums them, so each covers about a second.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Direction {
    Tx,
    Rx,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Layer {
    /// No FDB entry for a MAC.
    L2,
    /// No neighbor entry for an address.
    L3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PacketKind {
    /// The UDP packet between two hosts.
    Outer,
    /// The pod's packet inside it.
    Inner,
    /// A packet between two pods of this node. Only `trace` reports these.
    Local,
}

/// Inner frames to or from one peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    pub device: String,
    /// The peer's underlay address, where known.
    pub peer: Option<IpAddr>,
    pub mac: Option<String>,
    pub direction: Direction,
    pub packets: u64,
    pub bytes: u64,
    /// TCP SYNs among those sent; among those received, the first SYN-ACK for each.
    pub handshakes: u64,
}

/// Failed resolutions (`l3`), or packets that had no FDB entry (`l2`).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Miss {
    pub device: String,
    pub layer: Layer,
    /// The IP address or the MAC that was looked for.
    pub address: String,
    pub peer: Option<IpAddr>,
    pub count: u64,
}

/// Overlay packets that the kernel dropped for one reason, with one of them as a sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DroppedPackets {
    /// The kernel's name for it, as `NETFILTER_DROP`.
    pub reason: String,
    pub count: u64,
    pub packet: PacketKind,
    pub direction: Direction,
    pub device: Option<String>,
    pub peer: Option<IpAddr>,
    pub vni: Option<u32>,
    /// `tcp`, `udp`, `icmp`, `arp` or a protocol number.
    pub protocol: String,
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    pub source_port: Option<u16>,
    pub destination_port: Option<u16>,
    /// The pods of this node that have those addresses, as `NAMESPACE/NAME`. Only `trace` gives them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_pod: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination_pod: Option<String>,
    /// The netfilter chain, if only one has a rule that can drop the sample. Only `trace` gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chain: Option<String>,
    /// The sample's length from its IP header on.
    pub length: u32,
    /// The sample's headers, from the IP header on, without payload. Empty if it is not IP.
    #[serde(skip)]
    pub headers: Vec<u8>,
}
