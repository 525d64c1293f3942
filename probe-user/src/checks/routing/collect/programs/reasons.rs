//! The drop reasons that the running kernel has, and the stages at which it lacks some.
//!
//! Reasons were added one call site at a time, and stable kernels have backported only some. So
//! neither the version nor any single reason tells which reasons a kernel has.

use std::collections::HashMap;

use netvitals_common::stage;

use crate::checks::routing::delivery::Reason;

/// Reasons that the kernel has renamed, and the one name that each has here.
const RENAMED: [(&str, Reason); 1] = [("VXLAN_NO_REMOTE", Reason::NO_FDB_ENTRY)];

/// The reasons that a kernel needs at each stage, before a drop without a reason rules out the
/// known faults.
const NEEDED: [(u32, &[&str]); 5] = [
    (stage::FILTER, &["NETFILTER_DROP", "XFRM_POLICY"]),
    (
        stage::BEFORE_ROUTING,
        &["NETFILTER_DROP", "IP_RPFILTER", "TC_INGRESS"],
    ),
    // `UDP_CSUM` is older, but a tunnel's socket reports it only on kernels that also have
    // `SOCKET_RCVBUFF`.
    (stage::DELIVERED, &["UDP_CSUM", "SOCKET_RCVBUFF"]),
    (stage::LEAVING, &["NEIGH_CREATEFAIL", "NEIGH_FAILED"]),
    (stage::ELSEWHERE, &["QDISC_DROP", "TC_EGRESS"]),
];

pub(super) struct Reasons {
    names: HashMap<u32, Reason>,
    incomplete_stages: Vec<u32>,
}

impl Reasons {
    /// From the names and values of `enum skb_drop_reason`.
    pub fn of<'a>(enumerators: impl Iterator<Item = (&'a str, u32)>) -> Self {
        let named = enumerators.filter_map(|(name, value)| {
            let name = name.strip_prefix("SKB_DROP_REASON_")?;
            let renamed = RENAMED.iter().find(|(old, _)| *old == name);
            // Leaks about 130 short names, once per process.
            let leaked = || Reason(name.to_owned().leak());
            Some((value, renamed.map_or_else(leaked, |(_, reason)| *reason)))
        });
        let names = HashMap::from_iter(named);
        let has = |name: &&str| names.values().any(|it| it.0 == *name);
        let incomplete = NEEDED.iter().filter(|(_, needed)| !needed.iter().all(has));
        Self {
            incomplete_stages: incomplete.map(|(stage, _)| *stage).collect(),
            names,
        }
    }

    /// `code` is the kernel's reason, or else the packet's stage.
    pub fn name(&self, code: u32) -> Reason {
        match self.names.get(&code) {
            Some(reason) => *reason,
            None if code == stage::FILTER && self.lacks_some_at(code) => Reason::NETFILTER,
            None => Reason::UNSPECIFIED,
        }
    }

    pub fn lacks_some_at(&self, stage: u32) -> bool {
        self.incomplete_stages.contains(&stage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In the order in which the kernel added them.
    const UP_TO_5_18: &str = "NOT_SPECIFIED NO_SOCKET PKT_TOO_SMALL TCP_CSUM SOCKET_FILTER UDP_CSUM \
        NETFILTER_DROP OTHERHOST IP_CSUM IP_INHDR IP_RPFILTER UNICAST_IN_L2_MULTICAST XFRM_POLICY \
        IP_NOPROTO SOCKET_RCVBUFF NEIGH_CREATEFAIL NEIGH_FAILED TC_EGRESS QDISC_DROP TC_INGRESS";

    fn with_the_first(count: usize) -> Reasons {
        let names = UP_TO_5_18.split_whitespace().take(count);
        let names = Vec::from_iter(names.map(|it| format!("SKB_DROP_REASON_{it}")));
        Reasons::of(names.iter().map(String::as_str).zip(0..))
    }

    #[test]
    fn a_kernel_with_some_reasons_has_the_rest_worked_out_as_one_with_none() {
        for (kernel, count) in [("5.10", 0), ("5.17", 6), ("5.15.58", 12)] {
            let reasons = with_the_first(count);
            let is_worked_out = |(stage, _): &(u32, _)| reasons.lacks_some_at(*stage);
            assert!(NEEDED.iter().all(is_worked_out), "{kernel}");
            assert_eq!(reasons.name(stage::FILTER), Reason::NETFILTER, "{kernel}");
        }
        assert_eq!(with_the_first(12).name(10), Reason::REVERSE_PATH);
    }

    #[test]
    fn nothing_is_guessed_where_the_kernel_would_have_said_it() {
        let reasons = with_the_first(usize::MAX);
        assert_eq!(reasons.incomplete_stages, [0; 0]);
        assert_eq!(reasons.name(stage::FILTER), Reason::UNSPECIFIED);
        let without_tc = with_the_first(17).incomplete_stages;
        assert_eq!(without_tc, [stage::BEFORE_ROUTING, stage::ELSEWHERE]);
    }
}
