//! When the packet programs are worth their cost, on a device that does not always have them.

use std::time::Duration;

use super::firewall;
use crate::clock::Moment;
use crate::observe::routing::{OUTLIVES_PROBES, Observations, Overlay, Path, Trial};

const SHORTEST: Duration = Duration::from_secs(3);
/// A new doubt is looked into for this long, and an old one once in each `PERIOD`.
const FIRST_LOOK: Duration = Duration::from_secs(20);
const PERIOD: Duration = Duration::from_secs(60);
/// TCP sends a SYN again within this, at first.
const RETRY: Duration = Duration::from_secs(10);

pub(crate) fn wants_packets(observations: &Observations, overlay: &Overlay, now: Moment) -> bool {
    let is_its_turn = now.since(Moment::BOOT).as_secs() % PERIOD.as_secs() < SHORTEST.as_secs();
    let needs_them = |path: &Path| {
        let has_traffic = (path
            .evidence
            .tcp
            .syns
            .into_iter()
            .chain(path.evidence.range.callers))
        .any(|it| !it.has_paused(RETRY, now));
        doubted_since(path).is_some_and(|since| {
            let is_settled = path.evidence.tcp.round_trip > Some(since + OUTLIVES_PROBES);
            let is_accused = path.range_silence().is_some();
            is_its_turn
                || is_accused
                || (has_traffic && !path.evidence.tcp_works(now))
                || (!is_settled && now.since(since) < FIRST_LOOK)
        })
    };
    overlay.sampled_since.is_some_and(|since| now.since(since) < SHORTEST)
        // Without probes, only traffic proves a peer.
        || (!observations.is_probing && is_its_turn)
        || !overlay.forwarding.other_syns.is_empty()
        || (overlay.forwarding.has_netfilter_drops() && !firewall::may_be_policy(&observations.suspects, overlay))
        || overlay.paths.iter().any(needs_them)
}

/// Real traffic may clear a peer that ignores probes, and tells a lost route from a node that has left.
fn doubted_since(path: &Path) -> Option<Moment> {
    let lost = |trial: Trial, enough| Some(trial.lost.filter(|it| it.count >= enough)?.span.first);
    let of_range = lost(path.evidence.range.probes, 2).filter(|_| path.entries.reach.is_host());
    let of_range = lost(path.evidence.range.bounces, 2).or(of_range);
    let of_entry = path.evidence.changed.filter(|_| path.departed.is_some());
    of_entry
        .or(of_range)
        .or(lost(path.evidence.tunnel.probes, 3))
}
