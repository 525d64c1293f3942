//! The ways to ask a peer for an answer.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// How long a probe is waited for. Under a second, when TCP would send its SYN again.
pub const PROBE_PATIENCE: Duration = Duration::from_millis(900);

/// A way to ask a peer for an answer.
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
    /// A packet that runs out of hops on the peer, before its firewall's input chain.
    Expiry,
    HostEcho,
    HostTcp,
    /// A ping through the tunnel that the underlay takes for one of several flows.
    Flow,
    /// For the peer's tunnel address, by the way that pods' packets take around the tunnel.
    DetourEcho,
    DetourTcp,
    /// A packet through the tunnel that the peer would route back to us, and that runs out of hops there.
    Bounce,
    /// A ping through the tunnel, with one hop left, for one address of the peer's ranges.
    Scan,
    /// The same two on a direct route, where the other probes go to the host.
    RangeBounce,
    RangeScan,
    /// A ping for the peer's health endpoint.
    Endpoint,
    /// ARP through the tunnel for whichever of a silent peer's first two addresses is not probed.
    OtherAddress,
}

impl Method {
    pub fn is_tunnelled(self) -> bool {
        !matches!(
            self,
            Self::HostEcho | Self::HostTcp | Self::DetourEcho | Self::DetourTcp
        )
    }

    /// True if it is sent with one hop left.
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
    /// As large as pods' packets on the path may be.
    Full,
    /// A step in the search for the largest packet that passes, in bytes after the inner MAC header.
    Trying(u32),
}

impl Size {
    /// The bytes that a probe is padded to, unless that is the full size.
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
    /// Which one, for [`Method::Flow`]; for a scan, which of the peer's addresses.
    #[serde(default)]
    pub flow: u8,
}

impl Probe {
    /// Whether it tries a size in the search for a path's MTU.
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
