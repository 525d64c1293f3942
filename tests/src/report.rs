//! The report, as a client reads it.
//!
//! These types repeat the public names on purpose: a rename in the product must fail a test.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;
use strum::Display;

use crate::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Check {
    Routing,
    Setup,
    Etcd,
    Services,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    Ok,
    Degraded,
    Failed,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Locus {
    Local,
    Peer,
    Path,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    DeviceMissing,
    DeviceDown,
    LocalRuleMissing,
    ForwardingDisabled,
    NeighborTableFull,
    ConntrackFull,
    LocalFirewall,
    VtepMacMismatch,
    ForwardDropped,
    VtepAddressWrong,
    CidrOverlap,
    SubnetConflict,
    RpFilter,
    RouteMissing,
    RouteDiverted,
    NeighborMissing,
    FdbMissing,
    VniMismatch,
    PeerPortClosed,
    ChecksumErrors,
    PeerUnreachable,
    TunnelBlocked,
    TunnelTcpBlocked,
    PodTrafficBlocked,
    MtuBlackhole,
    PacketLoss,
    PodRangeMismatch,
    PodLinkBroken,
    MasqueradeMissing,
    BridgeNetfilterOff,
    PodPacketsDropped,
    PodConnectionsFail,
    RuntimeDown,
    SubnetFileMissing,
    CniConfigMissing,
    CniWrongNetwork,
    CniBinaryMissing,
    IpamExhausted,
    CniStalled,
    CniFailing,
    NetworkNotReady,
    EtcdNotStarted,
    EtcdCertificateExpired,
    EtcdNoQuorum,
    EtcdUnroutable,
    EtcdRefused,
    EtcdTimeout,
    EtcdConnectionStalled,
    EtcdNotAnswering,
    EtcdClosing,
    ApiServerUnreachable,
    ServiceRulesMissing,
    ServiceProxyFailing,
    ServiceProxyStopped,
    ServiceRulesDuplicated,
    DnsAddressWrong,
    DnsCacheDown,
    DnsNoEndpoints,
    DnsServerFailing,
    DnsClusterNamesFail,
    ServiceEndpointDead,
    EgressNotMasqueraded,
    DnsUpstreamFailing,
    HairpinOff,
    NodePortDropped,
    UdpFlowStuck,
    ConntrackEntriesLost,
    ConntrackInvalid,
    SnatPortsExhausted,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub node: String,
    pub checks: BTreeMap<Check, State>,
    pub details: BTreeMap<Check, Detail>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Detail {
    pub summary: String,
    pub notes: Vec<String>,
    /// Why the check cannot see all that it should.
    pub blind: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Finding {
    pub check: Check,
    pub cause: Cause,
    pub subject: String,
    pub locus: Locus,
    pub since: String,
    pub summary: String,
    pub evidence: Vec<String>,
    pub next: String,
}

impl Report {
    pub fn causes(&self) -> Vec<Cause> {
        self.findings.iter().map(|finding| finding.cause).collect()
    }
}

impl Finding {
    /// Everything that a person reads.
    pub fn text(&self) -> String {
        format!(
            "{}\n{}\n{}\n{}",
            self.subject,
            self.summary,
            self.evidence.join("\n"),
            self.next
        )
    }

    #[track_caller]
    pub fn expect_mention(&self, words: impl ToString) -> &Self {
        let words = words.to_string();
        assert!(
            self.text().contains(&words),
            "no mention of {words:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn expect_locus(&self, locus: Locus) -> &Self {
        assert_eq!(self.locus, locus, "in {self:#?}");
        self
    }
}

/// What a finding is expected to be about.
#[derive(Clone, Debug)]
pub enum Subject {
    Any,
    OneOf(Vec<String>),
}

impl Subject {
    pub fn matches(&self, subject: &str) -> bool {
        match self {
            Self::Any => true,
            Self::OneOf(names) => names.iter().any(|name| name == subject),
        }
    }
}

/// A finding names a peer by its host's address, or else by its tunnel address, pod, range or MAC.
impl From<&Node> for Subject {
    fn from(peer: &Node) -> Self {
        let vtep = peer.vtep();
        let addresses = [vtep.underlay, vtep.address, vtep.pod].map(|address| address.to_string());
        let blocks = vtep.blocks.iter().map(ToString::to_string);
        Self::OneOf(
            addresses
                .into_iter()
                .chain(blocks)
                .chain([vtep.mac.to_string()])
                .collect(),
        )
    }
}

impl From<String> for Subject {
    fn from(name: String) -> Self {
        Self::OneOf(vec![name])
    }
}

impl From<&str> for Subject {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl From<IpAddr> for Subject {
    fn from(address: IpAddr) -> Self {
        address.to_string().into()
    }
}

impl From<SocketAddr> for Subject {
    fn from(address: SocketAddr) -> Self {
        address.to_string().into()
    }
}
