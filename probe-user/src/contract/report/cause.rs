//! The list of causes, and each one's entry in the runbook.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::{Check, Effect};

const RUNBOOK: &str = include_str!("../../../runbook.md");

/// Why something is broken.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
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
    PodTrafficBlocked,
    TunnelTcpBlocked,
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
    NetworkNotReady,
    IpamExhausted,
    CniStalled,
    CniFailing,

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

impl Cause {
    /// The table of causes: the check of each, its precedence there, the causes that it explains on
    /// the same node, and its effect on other nodes.
    fn row(self) -> (Check, u16, &'static [Self], Effect) {
        use Cause::*;
        use Check::{Etcd, Routing, Services, Setup};
        use Effect::*;
        const NOTHING: &[Cause] = &[];
        // Not `PeerUnreachable`: a host that does not answer directly has a fault of its own.
        const SILENT_TUNNEL: &[Cause] =
            &[TunnelBlocked, TunnelTcpBlocked, MtuBlackhole, PacketLoss];
        const FULL_TABLE: &[Cause] = &[
            LocalFirewall,
            ForwardDropped,
            PeerUnreachable,
            TunnelBlocked,
            PodTrafficBlocked,
            TunnelTcpBlocked,
            MtuBlackhole,
            PacketLoss,
        ];
        const NO_HOST_ADDRESS: &[Cause] = &[
            ForwardDropped,
            RpFilter,
            RouteDiverted,
            PeerUnreachable,
            TunnelBlocked,
            PodTrafficBlocked,
            TunnelTcpBlocked,
            MtuBlackhole,
            PacketLoss,
        ];
        const NO_POD_STARTS: &[Cause] = &[
            SubnetFileMissing,
            CniConfigMissing,
            CniWrongNetwork,
            CniBinaryMissing,
            NetworkNotReady,
            IpamExhausted,
            CniStalled,
            CniFailing,
        ];
        match self {
            DeviceMissing => (Routing, 10, NOTHING, LacksEntry),
            DeviceDown => (Routing, 20, NOTHING, StopsPods),
            LocalRuleMissing => (Routing, 30, NO_HOST_ADDRESS, StopsEveryPort),
            ForwardingDisabled => (Routing, 40, NOTHING, StopsPods),
            NeighborTableFull => (Routing, 50, FULL_TABLE, StopsEveryPort),
            ConntrackFull => (Routing, 60, FULL_TABLE, StopsEveryPort),
            LocalFirewall => (Routing, 70, SILENT_TUNNEL, StopsHost),
            VtepMacMismatch => (Routing, 80, SILENT_TUNNEL, StopsPods),
            ForwardDropped => (Routing, 90, NOTHING, StopsPods),
            VtepAddressWrong => (Routing, 100, NOTHING, StopsPods),
            CidrOverlap => (Routing, 110, NOTHING, StopsEveryPort),
            SubnetConflict => (Routing, 120, NOTHING, StopsPods),
            RpFilter => (Routing, 130, NOTHING, StopsHost),
            RouteMissing => (Routing, 140, NOTHING, LacksEntry),
            RouteDiverted => (Routing, 150, NOTHING, StopsHost),
            NeighborMissing => (Routing, 160, NOTHING, LacksEntry),
            FdbMissing => (Routing, 170, NOTHING, LacksEntry),
            VniMismatch => (Routing, 180, SILENT_TUNNEL, PodsRefused),
            PeerPortClosed => (Routing, 190, NOTHING, PodsRefused),
            ChecksumErrors => (Routing, 200, NOTHING, PodsRefused),
            PeerUnreachable => (Routing, 210, NOTHING, HostSilent),
            TunnelBlocked => (Routing, 220, NOTHING, PodsSilent),
            PodTrafficBlocked => (Routing, 225, NOTHING, PodsSilent),
            TunnelTcpBlocked => (Routing, 230, NOTHING, PodsSilent),
            MtuBlackhole => (Routing, 240, NOTHING, LargePacketsLost),
            PacketLoss => (Routing, 250, NOTHING, SomePacketsLost),
            PodRangeMismatch => (Routing, 260, NOTHING, Contained),
            PodLinkBroken => (Routing, 270, NOTHING, Contained),
            MasqueradeMissing => (Routing, 280, NOTHING, Contained),
            BridgeNetfilterOff => (Routing, 290, NOTHING, Contained),
            PodPacketsDropped => (Routing, 300, NOTHING, StopsPods),
            PodConnectionsFail => (Routing, 310, NOTHING, LacksEntry),

            RuntimeDown => (Setup, 10, NO_POD_STARTS, NoAgent),
            SubnetFileMissing => (Setup, 20, NO_POD_STARTS, NoAgent),
            CniConfigMissing => (Setup, 30, NO_POD_STARTS, NoAgent),
            CniWrongNetwork => (Setup, 35, NO_POD_STARTS, Unknown),
            CniBinaryMissing => (Setup, 40, NO_POD_STARTS, Unknown),
            NetworkNotReady => (Setup, 50, NO_POD_STARTS, NoAgent),
            IpamExhausted => (Setup, 60, NO_POD_STARTS, Unknown),
            CniStalled => (Setup, 70, NOTHING, PluginFails),
            CniFailing => (Setup, 80, NOTHING, PluginFails),

            EtcdNotStarted => (Etcd, 10, &[EtcdRefused], Unknown),
            EtcdCertificateExpired => (Etcd, 13, &[EtcdClosing], Unknown),
            EtcdNoQuorum => (Etcd, 16, NOTHING, Unknown),
            EtcdUnroutable => (Etcd, 20, NOTHING, Unknown),
            EtcdRefused => (Etcd, 30, NOTHING, Unknown),
            EtcdTimeout => (Etcd, 40, NOTHING, Unknown),
            EtcdConnectionStalled => (Etcd, 50, NOTHING, Unknown),
            EtcdNotAnswering => (Etcd, 55, NOTHING, Unknown),
            EtcdClosing => (Etcd, 60, NOTHING, Unknown),

            ApiServerUnreachable => (Services, 10, NOTHING, Shared),
            ServiceRulesMissing => (Services, 20, NOTHING, Contained),
            ServiceProxyFailing => (Services, 30, NOTHING, Contained),
            ServiceProxyStopped => (Services, 40, NOTHING, Contained),
            ServiceRulesDuplicated => (Services, 50, NOTHING, Contained),
            DnsAddressWrong => (Services, 60, NOTHING, Contained),
            DnsCacheDown => (Services, 70, NOTHING, Contained),
            DnsNoEndpoints => (Services, 80, NOTHING, Shared),
            DnsServerFailing => (Services, 90, NOTHING, Shared),
            DnsClusterNamesFail => (Services, 100, NOTHING, Shared),
            ServiceEndpointDead => (Services, 110, NOTHING, Shared),
            EgressNotMasqueraded => (Services, 120, &[DnsUpstreamFailing], Contained),
            DnsUpstreamFailing => (Services, 130, NOTHING, Shared),
            HairpinOff => (Services, 140, NOTHING, Contained),
            NodePortDropped => (Services, 150, NOTHING, Contained),
            UdpFlowStuck => (Services, 160, NOTHING, Contained),
            ConntrackEntriesLost => (Services, 170, NOTHING, Contained),
            ConntrackInvalid => (Services, 180, NOTHING, Contained),
            SnatPortsExhausted => (Services, 190, NOTHING, Contained),
        }
    }

    pub(crate) fn check(self) -> Check {
        self.row().0
    }

    /// Of several causes that fit one subject, the one with the lowest number is reported.
    pub(crate) fn precedence(self) -> u16 {
        self.row().1
    }

    /// Whether `other` is only a symptom when this cause affects the whole node.
    pub(crate) fn explains(self, other: Self) -> bool {
        self.row().2.contains(&other)
    }

    pub(crate) fn effect(self) -> Effect {
        self.row().3
    }

    /// The Markdown under this cause's heading in docs/runbook.md.
    pub(crate) fn runbook(self) -> &'static str {
        let entry = RUNBOOK
            .split_once(&format!("\n### {self}\n"))
            .map_or("", |(_, rest)| rest);
        entry.split("\n##").next().unwrap_or(entry).trim()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runbook_has_exactly_one_entry_for_each_cause_in_their_order() {
        let headings = RUNBOOK.lines().filter_map(|line| line.strip_prefix("### "));
        let causes: Vec<&str> = Cause::VARIANTS.iter().map(Into::into).collect();
        assert_eq!(headings.collect::<Vec<_>>(), causes);
    }

    #[test]
    fn causes_are_listed_by_check_and_precedence_and_explain_only_their_own_check() {
        let key = |cause: &Cause| (cause.check(), cause.precedence());
        assert!(Cause::VARIANTS.is_sorted_by(|a, b| key(a) < key(b)));
        for cause in Cause::VARIANTS {
            assert!(
                cause.row().2.iter().all(|it| it.check() == cause.check()),
                "{cause}"
            );
        }
    }

    #[test]
    fn every_routing_cause_has_an_effect() {
        for cause in Cause::VARIANTS {
            let is_known = cause.effect() != Effect::Unknown;
            assert!(is_known || cause.check() != Check::Routing, "{cause}");
        }
    }

    #[test]
    fn each_entry_is_complete() {
        for cause in Cause::VARIANTS {
            let parts: Vec<_> = cause
                .runbook()
                .split("\n\n")
                .filter_map(|paragraph| paragraph.strip_prefix("**")?.split_once(".**"))
                .filter(|(_, text)| !text.trim().is_empty())
                .map(|(heading, _)| heading)
                .collect();
            assert_eq!(parts, ["Meaning", "Evidence", "Confirm", "Fix"], "{cause}");
        }
    }
}
