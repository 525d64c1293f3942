//! Pods that talk outvote a rule. A rule that reads the node's state may have misread a plugin, and
//! an answer to a pod since that state arose shows that it has.

use std::net::IpAddr;

use super::diversions;
use crate::base::clock::Moment;
use crate::base::tables::Underlay;
use crate::checks::routing::delivery::{Connections, REPORTING_DELAY};
use crate::checks::routing::topology::Path;

/// Whether pods reach a peer that its entries or routes seem to cut off.
pub fn of_peer(connections: &Connections, path: &Path, now: Moment) -> bool {
    match path.detour.as_deref() {
        // A rule may divert only some pods, so any failure counts against the others' answers.
        Some(detour) => {
            let (range, answer) = match connections.answer_around(detour.part.addr()) {
                Some(found) if diversions::cuts_off(path) => found,
                _ => return false,
            };
            is_after(answer.at, path.evidence.changed)
                && connections.failures_in(range, now).next().is_none()
        }
        None if path.is_programmed() && path.entries.underlay != Some(Underlay::Local) => false,
        None => of_paths(connections, [path].into_iter(), now),
    }
}

/// Whether pods have reached one of `paths` since it last changed, and none has gone silent.
pub fn of_paths<'a>(
    connections: &Connections,
    paths: impl Iterator<Item = &'a Path> + Clone,
    now: Moment,
) -> bool {
    let ranges = |path: &'a Path| {
        let gateway = path.entries.gateway.filter(|_| path.node.ranges.is_empty());
        path.node.ranges.iter().map(|it| it.addr()).chain(gateway)
    };
    let is_reached = |path: &'a Path| {
        let changed = path.evidence.changed;
        let mut answers = ranges(path).filter_map(|it| connections.answer_around(it));
        of_node(connections, changed) && answers.any(|(_, it)| is_after(it.at, changed))
    };
    paths.clone().any(is_reached) && {
        let silences = connections.silences(now);
        !(paths.flat_map(ranges))
            .any(|address| silences.iter().any(|it| it.range.contains(&address)))
    }
}

/// Whether any other node has answered a pod `since` a fault arose.
pub fn of_node(connections: &Connections, since: Option<Moment>) -> bool {
    connections
        .latest_answer()
        .is_some_and(|at| is_after(at, since))
}

pub fn of_pod(connections: &Connections, pod: IpAddr, since: Moment) -> bool {
    connections
        .answer_to(pod)
        .is_some_and(|at| is_after(at, Some(since)))
}

fn is_after(answer: Moment, change: Option<Moment>) -> bool {
    Some(answer - REPORTING_DELAY) > change
}
