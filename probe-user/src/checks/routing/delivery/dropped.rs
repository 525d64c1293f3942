//! Packets that the kernel dropped, and its reasons.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::net::{Ifindex, MacAddress, Vni};
use crate::base::tables::Tables;
use crate::base::text::{StaticName, static_name};

/// The kernel's name for why it dropped a packet, such as `NETFILTER_DROP`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Reason(#[serde(deserialize_with = "static_name")] pub StaticName);

impl Reason {
    /// Older kernels give this reason for most drops.
    pub const UNSPECIFIED: Self = Self("NOT_SPECIFIED");
    /// Not a kernel name. Marks a pod's SYN that was dropped on a kernel whose reasons cannot tell
    /// a network policy from a fault.
    pub const UNKNOWN: Self = Self("UNKNOWN");
    pub const NETFILTER: Self = Self("NETFILTER_DROP");
    pub const NO_FDB_ENTRY: Self = Self("NO_TX_TARGET");
    pub const REVERSE_PATH: Self = Self("IP_RPFILTER");
    pub const FOR_ANOTHER_MAC: Self = Self("OTHERHOST");
    pub const CHECKSUM: Self = Self("UDP_CSUM");
    pub const UNKNOWN_VNI: Self = Self("VXLAN_VNI_NOT_FOUND");
    pub const NO_ROOM_FOR_NEIGHBOR: Self = Self("NEIGH_CREATEFAIL");

    pub fn is_firewall(self) -> bool {
        self == Self::NETFILTER || matches!(self.0, "TC_INGRESS" | "TC_EGRESS")
    }

    pub fn is_congestion(self) -> bool {
        let of_queues = [
            "QDISC_",
            "FQ_",
            "CAKE_",
            "DUALPI2_",
            "CPU_BACKLOG",
            "FULL_RING",
            "NOMEM",
        ];
        of_queues.iter().any(|it| self.0.starts_with(it))
    }

    /// True if a healthy node may drop a pod's SYN for this reason: by policy, or because the
    /// remote pod does not exist.
    pub fn may_be_harmless(self, inbound: bool) -> bool {
        let is_lookup = self.0.starts_with("NEIGH_") || self == Self::NO_FDB_ENTRY;
        // On a kernel that has a reason for every fault, an unspecified drop is a policy agent's
        // verdict on a queued packet. On other kernels such a drop is `UNKNOWN` by now. `IP_INHDR`
        // comes from traceroute.
        self.is_firewall()
            || self == Self::UNSPECIFIED
            || self.0 == "IP_INHDR"
            || (is_lookup && !inbound)
    }
}

/// Overlay packets that were dropped for one reason, at one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dropped {
    pub reason: Reason,
    pub count: u64,
    pub inbound: bool,
    pub packet: Packet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Packet {
    /// A tunnel packet. `host` is `None` if the other end is not a known peer.
    Outer {
        host: Option<IpAddr>,
        port: u16,
        vni: Vni,
    },
    /// A pod's packet, with what is known of the remote end.
    Inner {
        device: Ifindex,
        forwarded: bool,
        mac: Option<MacAddress>,
        remote: Option<IpAddr>,
        syn: Option<DroppedSyn>,
        /// For a UDP packet, its address on this node.
        datagram: Option<IpAddr>,
    },
}

/// A pod's packet that would have opened a TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DroppedSyn {
    /// The SYN's address on this node.
    pub local: IpAddr,
    /// The device that dropped the SYN.
    pub on: Ifindex,
}

impl Dropped {
    /// The device and the MAC, if the packet was dropped for lack of an FDB entry. Older kernels
    /// give no reason for such a drop, so the FDB is checked too.
    pub fn l2_miss(&self, tables: &Tables) -> Option<(Ifindex, MacAddress)> {
        let Packet::Inner {
            device,
            mac: Some(mac),
            ..
        } = self.packet
        else {
            return None;
        };
        let lacks_entry = || {
            tables.vxlan(device).is_some_and(|vxlan| !vxlan.flow_based)
                && tables.host_of(device, mac).is_none()
        };
        let missed = self.reason == Reason::NO_FDB_ENTRY
            || (self.reason == Reason::UNSPECIFIED && lacks_entry());
        (missed && !self.inbound).then_some((device, mac))
    }
}
