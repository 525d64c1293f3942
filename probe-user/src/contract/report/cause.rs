//! The list of causes, and each one's entry in the runbook.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::Check;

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
}

impl Cause {
    /// The table of causes: the check of each, its precedence there, and what it explains.
    fn row(self) -> (Check, u16, &'static [Self]) {
        use Cause::*;
        use Check::{Etcd, Routing, Setup};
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
            DeviceMissing => (Routing, 10, NOTHING),
            DeviceDown => (Routing, 20, NOTHING),
            LocalRuleMissing => (Routing, 30, NO_HOST_ADDRESS),
            ForwardingDisabled => (Routing, 40, NOTHING),
            NeighborTableFull => (Routing, 50, FULL_TABLE),
            ConntrackFull => (Routing, 60, FULL_TABLE),
            LocalFirewall => (Routing, 70, SILENT_TUNNEL),
            VtepMacMismatch => (Routing, 80, SILENT_TUNNEL),
            ForwardDropped => (Routing, 90, NOTHING),
            VtepAddressWrong => (Routing, 100, NOTHING),
            CidrOverlap => (Routing, 110, NOTHING),
            SubnetConflict => (Routing, 120, NOTHING),
            RpFilter => (Routing, 130, NOTHING),
            RouteMissing => (Routing, 140, NOTHING),
            RouteDiverted => (Routing, 150, NOTHING),
            NeighborMissing => (Routing, 160, NOTHING),
            FdbMissing => (Routing, 170, NOTHING),
            VniMismatch => (Routing, 180, SILENT_TUNNEL),
            PeerPortClosed => (Routing, 190, NOTHING),
            ChecksumErrors => (Routing, 200, NOTHING),
            PeerUnreachable => (Routing, 210, NOTHING),
            TunnelBlocked => (Routing, 220, NOTHING),
            PodTrafficBlocked => (Routing, 225, NOTHING),
            TunnelTcpBlocked => (Routing, 230, NOTHING),
            MtuBlackhole => (Routing, 240, NOTHING),
            PacketLoss => (Routing, 250, NOTHING),
            PodRangeMismatch => (Routing, 260, NOTHING),
            PodLinkBroken => (Routing, 270, NOTHING),
            MasqueradeMissing => (Routing, 280, NOTHING),
            BridgeNetfilterOff => (Routing, 290, NOTHING),
            PodPacketsDropped => (Routing, 300, NOTHING),

            RuntimeDown => (Setup, 10, NO_POD_STARTS),
            SubnetFileMissing => (Setup, 20, NO_POD_STARTS),
            CniConfigMissing => (Setup, 30, NO_POD_STARTS),
            CniWrongNetwork => (Setup, 35, NO_POD_STARTS),
            CniBinaryMissing => (Setup, 40, NO_POD_STARTS),
            NetworkNotReady => (Setup, 50, NO_POD_STARTS),
            IpamExhausted => (Setup, 60, NO_POD_STARTS),
            CniStalled => (Setup, 70, NOTHING),
            CniFailing => (Setup, 80, NOTHING),

            EtcdNotStarted => (Etcd, 10, &[EtcdRefused]),
            EtcdCertificateExpired => (Etcd, 13, &[EtcdClosing]),
            EtcdNoQuorum => (Etcd, 16, NOTHING),
            EtcdUnroutable => (Etcd, 20, NOTHING),
            EtcdRefused => (Etcd, 30, NOTHING),
            EtcdTimeout => (Etcd, 40, NOTHING),
            EtcdConnectionStalled => (Etcd, 50, NOTHING),
            EtcdNotAnswering => (Etcd, 55, NOTHING),
            EtcdClosing => (Etcd, 60, NOTHING),
        }
    }

    pub fn check(self) -> Check {
        self.row().0
    }

    /// Of several causes that fit one subject, the one with the lowest is reported.
    pub(crate) fn precedence(self) -> u16 {
        self.row().1
    }

    /// Whether `other` is only a symptom of this, where this concerns the whole node.
    pub(crate) fn explains(self, other: Self) -> bool {
        self.row().2.contains(&other)
    }

    /// The Markdown under this cause's heading in docs/runbook.md.
    pub fn runbook(self) -> &'static str {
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
