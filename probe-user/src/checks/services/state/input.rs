//! Everything that can change the check's state. A recording is a list of these, and holds no DNS name.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::clock::{Moment, Span};
use crate::engine::assessment::Trouble;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Kubelet(Kubelet),
    Proxy(Proxy),
    /// The address of the `kubernetes` Service.
    ApiService(SocketAddr),
    Probing(Probing),
    Attempt(Attempt),
    Rules(Reading),
    Sign(Sign),
    /// What another check has found already.
    Trouble(Trouble),
    Blind(Vec<String>),
}

/// What the kubelet tells its pods, and where it finds the API server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kubelet {
    pub dns: Vec<IpAddr>,
    /// The file or flag that names `dns`.
    pub dns_source: String,
    pub api_server: Vec<SocketAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proxy {
    /// Processes cannot be seen, or have not been looked at.
    #[default]
    Unseen,
    /// No process has kube-proxy's name, or a signal has stopped it.
    Absent,
    /// It may run inside another program, as in k3s.
    Embedded,
    Running,
    /// By its own metrics a change waits to be written, and writing has failed so often.
    Failing(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probing {
    #[default]
    Off,
    FromTheHost,
    /// From the host, and from the witness.
    FromBoth,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

/// What a client dials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    pub protocol: Protocol,
    pub address: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sender {
    /// Or any other client whose packets this node forwards.
    Pod(IpAddr),
    Witness(IpAddr),
    Host,
}

/// What this node did with a connection's first packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    /// It translated the destination to this endpoint.
    Endpoint(SocketAddr),
    /// A probe went to this endpoint of the target, and so around the Service's rules.
    StraightTo(SocketAddr),
    /// It translated the destination to the sender itself.
    Itself(Option<HairpinFault>),
    Masqueraded,
    Unchanged,
    /// Conntrack has no entry: the packet was dropped or rejected here, or is not tracked.
    Unlisted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HairpinFault {
    BridgePort,
    NotMasqueraded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reply {
    Answered,
    Refused,
    Timeout,
    NoRoute,
    /// DNS has answered the daemon's question for a name of the cluster.
    Resolved,
    /// The same with an error, whose `RCODE` this is.
    DnsError(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub sender: Sender,
    pub target: Target,
    pub way: Way,
    pub reply: Reply,
    /// From when it was sent until the reply, or until nobody waited any more.
    pub time: Span,
}

/// What this node's rules do with new connections.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// Each place that holds the rules of any Service.
    pub rule_sets: Vec<RuleSet>,
    /// A plugin on this node that can serve Services without such rules.
    pub other_proxy: Option<String>,
    pub targets: Vec<(Target, Rules)>,
    /// A Service to which no route of the host leads.
    pub unrouted: Option<Target>,
    /// The rule that drops forwarded packets which conntrack calls INVALID, and its counter.
    pub invalid_drop: Option<(String, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleSet {
    /// Such as `iptables-legacy` or `IPVS`.
    pub name: String,
    /// False if no packet of a pod gets there.
    pub is_reached: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// `namespace/name`, if a rule says it.
    pub service: Option<String>,
    pub lead: Lead,
    /// For an address of this node: the catch-all that drops what it has translated.
    pub forward_drop: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lead {
    /// Sorted, and cut off at [`MAX_ENDPOINTS`].
    Endpoints(Vec<SocketAddr>),
    /// Several sets of rules disagree. These are the endpoints of all of them.
    Disputed(Vec<SocketAddr>),
    NoEndpoints,
    /// The address is this node's own, as that of a DNS cache is.
    ThisNode,
    /// No rule translates it.
    Nowhere,
    /// A rule would translate it, and this keeps pods' packets from that rule.
    Bypassed(String),
    /// Why the rules do not tell.
    Unknown(String),
}

pub const MAX_ENDPOINTS: usize = 64;

/// Evidence beside the fate of new connections, most of it from conntrack.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    /// A UDP flow has sent again since the last look, and so keeps its first translation.
    LastingFlow {
        client: SocketAddr,
        target: Target,
        endpoint: SocketAddr,
        sent: Moment,
    },
    /// An answer from port 53 was taken for a new flow. `client` is `None` for this node's own address.
    StrayAnswer {
        server: IpAddr,
        client: Option<IpAddr>,
        at: Moment,
        udp_timeout: Duration,
    },
    /// An endpoint's segment reached its client untranslated, though their connection has an entry.
    StraySegment {
        service: SocketAddr,
        endpoint: SocketAddr,
    },
    /// The growth of conntrack's counters in a second when pods' connections failed.
    Failures { invalid: u32, insert_failed: u32 },
    /// So many open or half-open connections of pods sent the same segment again.
    Stalls(u64),
    /// Whether cluster DNS has resolved the outside name that the user gave.
    OutsideName(bool),
}

impl Target {
    pub fn dns(address: IpAddr) -> Self {
        Self {
            protocol: Protocol::Udp,
            address: (address, 53).into(),
        }
    }

    pub fn tcp(address: SocketAddr) -> Self {
        Self {
            protocol: Protocol::Tcp,
            address,
        }
    }

    pub fn is_dns(self) -> bool {
        self == Self::dns(self.address.ip())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.address, self.protocol)
    }
}

impl Sender {
    pub fn address(self) -> Option<IpAddr> {
        match self {
            Self::Pod(address) | Self::Witness(address) => Some(address),
            Self::Host => None,
        }
    }
}

impl fmt::Display for Sender {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(address) => address.fmt(out),
            Self::Witness(_) => out.write_str("the witness"),
            Self::Host => out.write_str("this host"),
        }
    }
}

impl Lead {
    pub fn endpoints(&self) -> &[SocketAddr] {
        match self {
            Self::Endpoints(all) | Self::Disputed(all) => all,
            _ => &[],
        }
    }

    /// True only if the rules are known, and no new connection goes to `endpoint`.
    pub fn excludes(&self, endpoint: SocketAddr) -> bool {
        match self {
            Self::Endpoints(all) | Self::Disputed(all) => {
                all.len() < MAX_ENDPOINTS && !all.contains(&endpoint)
            }
            Self::NoEndpoints | Self::Nowhere | Self::ThisNode | Self::Bypassed(_) => true,
            Self::Unknown(_) => false,
        }
    }

    /// Whether the proxy has rules for this Service, which pods' packets reach.
    pub fn is_served(&self) -> bool {
        matches!(
            self,
            Self::Endpoints(_) | Self::Disputed(_) | Self::NoEndpoints
        )
    }
}
