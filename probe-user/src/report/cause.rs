//! The list of causes, and each one's entry in the runbook.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::Check;

const RUNBOOK: &str = include_str!("../../runbook.md");

/// Why something is broken.
// The order is the contract: for one subject, the first cause that fits wins.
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
    IpamExhausted,
    CniStalled,
    CniFailing,
    NetworkNotReady,

    EtcdNotStarted,
    EtcdUnroutable,
    EtcdRefused,
    EtcdTimeout,
    EtcdConnectionStalled,
    EtcdClosing,
}

impl Cause {
    pub fn check(self) -> Check {
        if self < Self::RuntimeDown {
            Check::Routing
        } else if self < Self::EtcdNotStarted {
            Check::Setup
        } else {
            Check::Etcd
        }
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
