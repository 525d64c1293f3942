//! The ways to ask a peer for an answer.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Method {
    /// A unicast ARP request or neighbor solicitation through the tunnel.
    Neighbor,
    /// A ping through the tunnel.
    Echo,
    /// A TCP SYN through the tunnel. A reset is an answer.
    Tcp,
    /// A packet whose TTL expires on the peer, before it reaches the firewall's input chain.
    Expiry,
    HostEcho,
    HostTcp,
    /// A ping through the tunnel that the underlay hashes as one of several flows.
    Flow,
    /// A ping for the peer's tunnel address, along the route that takes pods' packets around the
    /// tunnel. `DetourTcp` is a SYN along the same route.
    DetourEcho,
    DetourTcp,
    /// A packet through the tunnel that the peer would route back to us, but whose TTL expires
    /// there.
    Bounce,
    /// A ping through the tunnel, with a TTL of 1, for one address of the peer's pod ranges.
    Scan,
    /// `Bounce` and `Scan` beside other probes that the peer answers, to learn whether it forwards.
    RangeBounce,
    RangeScan,
    /// A ping for the peer's health endpoint.
    Endpoint,
    /// ARP through the tunnel for a silent peer's other address: its bridge if probes go to its
    /// tunnel address, and the reverse.
    OtherAddress,
}

impl Method {
    pub fn is_tunnelled(self) -> bool {
        !matches!(
            self,
            Self::HostEcho | Self::HostTcp | Self::DetourEcho | Self::DetourTcp
        )
    }

    /// True if the probe is sent with a TTL of 1.
    pub fn expires(self) -> bool {
        matches!(
            self,
            Self::Expiry | Self::Bounce | Self::Scan | Self::RangeBounce | Self::RangeScan
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    Small,
    /// As large as the largest packet that pods send on the path.
    Full,
    /// A step in the search for the largest packet that passes, in bytes after the inner MAC header.
    Trying(u32),
}

impl Size {
    /// The size in bytes that a probe is padded to. `None` for the full size, which depends on the
    /// path.
    pub fn short_of_full(self) -> Option<u32> {
        match self {
            Self::Small => Some(0),
            Self::Trying(size) => Some(size),
            Self::Full => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub method: Method,
    pub size: Size,
    /// The flow's number for [`Method::Flow`]. For a scan, the position among the peer's pod
    /// addresses.
    pub flow: u8,
}

impl Probe {
    /// Whether the probe is a step in the search for a path's MTU.
    pub fn is_of_a_search(self) -> bool {
        matches!(self.size, Size::Trying(_))
    }

    pub const fn of(method: Method, size: Size) -> Self {
        Self {
            method,
            size,
            flow: 0,
        }
    }
}
