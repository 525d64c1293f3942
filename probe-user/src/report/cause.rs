//! The list of causes, and each one's entry in the runbook.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::Check;

const RUNBOOK: &str = include_str!("../../runbook.md");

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
    NeighborMissing,
    FdbMissing,
    VniMismatch,
    PeerPortClosed,
    ChecksumErrors,
    PeerUnreachable,
    TunnelBlocked,
    TunnelTcpBlocked,
    MtuBlackhole,

    RuntimeDown,
    SubnetFileMissing,
    CniConfigMissing,
    CniBinaryMissing,
    NetworkNotReady,
    IpamExhausted,
    CniStalled,
    CniFailing,

    EtcdNotStarted,
    EtcdUnroutable,
    EtcdRefused,
    EtcdTimeout,
    EtcdConnectionStalled,
    EtcdClosing,
}

impl Cause {
    /// The table of causes: the check of each, its precedence there, and what it explains.
    fn row(self) -> (Check, u16, &'static [Self]) {
        use Cause::*;
        use Check::{Etcd, Routing, Setup};
        const NOTHING: &[Cause] = &[];
        // Not `PeerUnreachable`: a host that does not answer directly has a fault of its own.
        const SILENT_TUNNEL: &[Cause] = &[TunnelBlocked, TunnelTcpBlocked, MtuBlackhole];
        const FULL_TABLE: &[Cause] = &[
            LocalFirewall,
            ForwardDropped,
            PeerUnreachable,
            TunnelBlocked,
            TunnelTcpBlocked,
            MtuBlackhole,
        ];
        const NO_POD_STARTS: &[Cause] = &[
            SubnetFileMissing,
            CniConfigMissing,
            CniBinaryMissing,
            NetworkNotReady,
            IpamExhausted,
            CniStalled,
            CniFailing,
        ];
        match self {
            DeviceMissing => (Routing, 10, NOTHING),
            DeviceDown => (Routing, 20, NOTHING),
            ForwardingDisabled => (Routing, 30, NOTHING),
            NeighborTableFull => (Routing, 40, FULL_TABLE),
            ConntrackFull => (Routing, 50, FULL_TABLE),
            LocalFirewall => (Routing, 60, SILENT_TUNNEL),
            VtepMacMismatch => (Routing, 70, SILENT_TUNNEL),
            ForwardDropped => (Routing, 80, NOTHING),
            VtepAddressWrong => (Routing, 90, NOTHING),
            CidrOverlap => (Routing, 100, NOTHING),
            SubnetConflict => (Routing, 110, NOTHING),
            RpFilter => (Routing, 120, NOTHING),
            RouteMissing => (Routing, 130, NOTHING),
            NeighborMissing => (Routing, 140, NOTHING),
            FdbMissing => (Routing, 150, NOTHING),
            VniMismatch => (Routing, 160, SILENT_TUNNEL),
            PeerPortClosed => (Routing, 170, NOTHING),
            ChecksumErrors => (Routing, 180, NOTHING),
            PeerUnreachable => (Routing, 190, NOTHING),
            TunnelBlocked => (Routing, 200, NOTHING),
            TunnelTcpBlocked => (Routing, 210, NOTHING),
            MtuBlackhole => (Routing, 220, NOTHING),

            RuntimeDown => (Setup, 10, NO_POD_STARTS),
            SubnetFileMissing => (Setup, 20, NO_POD_STARTS),
            CniConfigMissing => (Setup, 30, NO_POD_STARTS),
            CniBinaryMissing => (Setup, 40, NO_POD_STARTS),
            NetworkNotReady => (Setup, 50, NO_POD_STARTS),
            IpamExhausted => (Setup, 60, NO_POD_STARTS),
            CniStalled => (Setup, 70, NOTHING),
            CniFailing => (Setup, 80, NOTHING),

            EtcdNotStarted => (Etcd, 10, &[EtcdRefused]),
            EtcdUnroutable => (Etcd, 20, NOTHING),
            EtcdRefused => (Etcd, 30, NOTHING),
            EtcdTimeout => (Etcd, 40, NOTHING),
            EtcdConnectionStalled => (Etcd, 50, NOTHING),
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
