//! When the packet programs are worth their cost. At rest they are off.
//!
//! A new doubt gets a capture for one window. An old one gets a short capture in each `PERIOD`,
//! unless a finding rests on what the capture shows.

use std::time::Duration;

use super::{Memory, firewall};
use crate::base::clock::Moment;
use crate::checks::routing::delivery::{PROOF_LASTS, WINDOW};
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{Mismatch, Overlay, Path};

const SHORTEST: Duration = Duration::from_secs(3);
const PERIOD: Duration = Duration::from_secs(60);
/// TCP's first retransmissions of a SYN come within this time of each other.
const RETRY: Duration = Duration::from_secs(10);

pub fn wants_capture(
    observations: &Observations,
    memory: &Memory,
    overlay: &Overlay,
    now: Moment,
) -> bool {
    // Behind NAT a healthy peer's packets always come from another host.
    let is_unexplained = |(arrival, _): &_| {
        !matches!(
            overlay.mismatch(&observations.tables, arrival),
            None | Some(Mismatch::OtherHost(_))
        )
    };
    let hint = (overlay.hints.filter(|it| !it.has_paused(RETRY, now))).map(|it| it.span.first);
    // Without probes only traffic proves a peer. A hook on an uplink would slow all of the host's.
    (!observations.is_probing
        && (!overlay.transport.lacks_own_device() || is_time_for_old_doubts(now)))
        || overlay.capturing_since > Some(now - SHORTEST)
        || [hint, memory.pods_unanswered_since]
            .into_iter()
            .flatten()
            .any(|since| is_due(since, now))
        || memory.has_unexplained_syn_drops(overlay)
        || firewall::may_cut_pods_off(&observations.ruleset, overlay)
        || overlay.unexpected.arrivals.values().any(is_unexplained)
        || overlay.needing_attention().any(|it| needs_capture(it, now))
}

fn is_due(doubted_since: Moment, now: Moment) -> bool {
    now.since(doubted_since) < WINDOW || is_time_for_old_doubts(now)
}

fn is_time_for_old_doubts(now: Moment) -> bool {
    now.since(Moment::BOOT).as_secs() % PERIOD.as_secs() < SHORTEST.as_secs()
}

/// Packets tell which way a silent peer fails, clear a peer that ignores probes, and tell a lost
/// entry from a node that has left.
fn needs_capture(path: &Path, now: Moment) -> bool {
    let evidence = &path.evidence;
    let is_unproven = evidence.round_trip() < Some(now - PROOF_LASTS / 2);
    let silences = [
        path.silence()
            .or(path.range_silence())
            .or(path.tcp_silence()),
        (evidence
            .probes
            .lost()
            .filter(|it| it.count > 2 && is_unproven))
        .map(|it| it.span),
    ];
    let of_entries = evidence.changed.filter(|_| !path.is_programmed());
    let since = silences
        .into_iter()
        .flatten()
        .map(|it| it.first)
        .chain(of_entries)
        .min();
    let is_called =
        path.calls().is_some_and(|it| now.since(it.last) < RETRY) && !path.host_is_silent();
    let is_one_way = path.silence().is_some() && evidence.heard > Some(now - WINDOW);
    since.is_some_and(|since| is_due(since, now) || is_called || is_one_way)
}
