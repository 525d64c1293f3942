//! When the packet programs are worth their cost: whether to capture on an on-demand device, and
//! whether a busy tunnel may be skimmed.
//!
//! Skimming during a fault would be cheaper, but would delay the finding.

use std::time::Duration;

use super::{Memory, firewall};
use crate::base::clock::Moment;
use crate::checks::routing::delivery::ProbeHistory;
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{Mismatch, Overlay, PROBES_IGNORED_AFTER, Path};

const SHORTEST: Duration = Duration::from_secs(3);
/// A new doubt gets a capture of this length. An old doubt gets a short capture once in each
/// `PERIOD`.
const FIRST_CAPTURE: Duration = Duration::from_secs(20);
const PERIOD: Duration = Duration::from_secs(60);
/// TCP's first SYN retransmissions come within this time.
const RETRY: Duration = Duration::from_secs(10);

pub fn wants_capture(
    observations: &Observations,
    memory: &Memory,
    overlay: &Overlay,
    now: Moment,
) -> bool {
    overlay.capturing_since.is_some_and(|since| now.since(since) < SHORTEST)
        // Without probes, only traffic proves a peer.
        || (!observations.is_probing && is_time_for_old_doubts(now))
        || memory.has_unexplained_syn_drops(overlay)
        || (overlay.forwarding.has_netfilter_drops() && !firewall::may_be_policy(&observations.ruleset, overlay))
        || overlay.needing_attention().any(|it| needs_capture(it, now))
}

/// True if skimming is safe, because no verdict can depend on a single packet.
pub fn may_skim(observations: &Observations, memory: &Memory, now: Moment) -> bool {
    // Behind NAT a healthy peer's packets always come from another host.
    let is_unexplained = |overlay: &Overlay| {
        (overlay.unexpected.arrivals.values()).any(|(arrival, _)| {
            let mismatch = overlay.mismatch(&observations.tables, arrival);
            !matches!(mismatch, None | Some(Mismatch::OtherHost(_)))
        })
    };
    let is_in_doubt = |overlay: &Overlay| match overlay.transport.is_captured_on_demand() {
        true => overlay.capturing_since.is_some(),
        false => {
            memory.has_unexplained_syn_drops(overlay)
                || firewall::may_cut_pods_off(&observations.ruleset, overlay)
                || is_unexplained(overlay)
                || (overlay.needing_attention())
                    .any(|it| needs_capture(it, now) || needs_pods_tcp(it, now))
        }
    };
    observations.is_probing
        && observations.pod_drops.capturing_since.is_none()
        && !observations.overlays.values().any(is_in_doubt)
}

fn is_time_for_old_doubts(now: Moment) -> bool {
    now.since(Moment::BOOT).as_secs() % PERIOD.as_secs() < SHORTEST.as_secs()
}

fn needs_capture(path: &Path, now: Moment) -> bool {
    doubted_since(path).is_some_and(|since| {
        let evidence = &path.evidence;
        let mut calls = evidence
            .tcp
            .syns
            .into_iter()
            .chain(evidence.range.inbound_attempts);
        let has_traffic = calls.any(|it| !it.has_paused(RETRY, now));
        let is_settled = evidence.tcp.round_trip > Some(since + PROBES_IGNORED_AFTER);
        is_time_for_old_doubts(now)
            || path.range_silence().is_some()
            || (has_traffic && !evidence.tcp_works(now))
            || (!is_settled && now.since(since) < FIRST_CAPTURE)
    })
}

/// Our TCP probes are lost. Only the pods' connections tell a host firewall from a broken tunnel.
fn needs_pods_tcp(path: &Path, now: Moment) -> bool {
    let tcp = &path.evidence.tcp;
    (tcp.probes.lost.filter(|_| !tcp.ignores_probes()))
        .is_some_and(|lost| tcp.syns.is_some() || now.since(lost.span.first) < FIRST_CAPTURE)
}

/// Since when real traffic is needed to judge the path. Traffic can clear a peer that ignores
/// probes, and tells a lost route from a node that has left.
fn doubted_since(path: &Path) -> Option<Moment> {
    let lost = |history: ProbeHistory, enough| {
        Some(history.lost.filter(|it| it.count >= enough)?.span.first)
    };
    let of_range = lost(path.evidence.range.probes, 2).filter(|_| path.entries.reach.is_host());
    let of_range = lost(path.evidence.range.bounces, 2).or(of_range);
    let of_entry = path.evidence.changed.filter(|_| path.departed.is_some());
    of_entry
        .or(of_range)
        .or(lost(path.evidence.tunnel.probes, 3))
}
