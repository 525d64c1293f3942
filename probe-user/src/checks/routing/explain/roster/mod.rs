//! What the list of Nodes adds to the verdicts: names, excuses for peers that are not expected to
//! work, and Nodes that lack a route. This folder never asks the API server.

mod excuse;
mod names;
mod own_range;
mod unrouted;

use std::collections::BTreeMap;
use std::time::Duration;

use self::excuse::{Excuse, Outage};
pub use self::names::name_nodes;
use super::context::PeerContext;
use crate::base::clock::{Moment, Span};
use crate::base::text::{plural, roughly, some_of};
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::roster::Roster;
use crate::contract::report::Cause;
use crate::engine::assessment::Symptom;

/// After a node turns Ready, its plugin's agent and this node's agent have this long to add the
/// routes.
const TIME_TO_JOIN: Duration = Duration::from_secs(120);

/// True if the peer is not expected to work, so that `cause` is no fault.
pub fn excuses(peer: PeerContext<'_>, cause: Cause) -> bool {
    let excuse = |outage| Excuse::of(peer.roster, peer.path, outage, peer.now);
    Outage::named(cause).and_then(excuse).is_some()
}

/// The same for a node whose witness has been silent for `seen`. A removed node's routes go before
/// the roster learns of it, and a removed node's own peers all go.
pub fn excuses_node(roster: &Roster, name: &str, cause: Cause, seen: Span, now: Moment) -> bool {
    let Some((member, outage)) = roster.member(name).zip(Outage::named(cause)) else {
        return false;
    };
    let is_current = roster.is_newer_than(Some(seen.first));
    roster.own().is_none()
        || (outage == Outage::EntriesMissing && !is_current)
        || ((is_current || roster.stale.is_none())
            && Excuse::by_state(roster, member, outage, now).is_some())
}

/// Symptoms for Ready nodes that no table here has, and for this node if other nodes do not route
/// its pods.
pub fn unrouted_nodes(observations: &Observations, now: Moment) -> Vec<Symptom> {
    let mut symptoms = unrouted::symptoms(observations, now);
    symptoms.extend(own_range::symptom(observations, now));
    symptoms
}

pub fn notes(observations: &Observations, now: Moment) -> Vec<String> {
    let roster = &observations.roster;
    let mut notes = Vec::new();
    if let Some((why, since)) = &roster.stale {
        let time = roughly(now.since(*since).max(Duration::from_secs(2)));
        notes.push(format!(
            "the roster is stale, for {time}: {why}; it is used only for what happened before"
        ));
    }
    if roster.members().is_empty() {
        return notes;
    } else if roster.own().is_none() {
        notes.push(format!(
            "no Node is named {}, so the roster only gives names; is --node-name right, or was this node deleted?",
            roster.own_name()
        ));
    }

    let mut excused = BTreeMap::<_, Vec<_>>::new();
    for path in observations.overlays.values().flat_map(|it| &it.paths) {
        let excuse = Outage::on(path).and_then(|outage| Excuse::of(roster, path, outage, now));
        if let Some((excuse, host)) = excuse.zip(path.node.host) {
            let name = roster.name_of(host);
            (excused.entry(excuse).or_default()).push(names::with_name(host, name));
        }
    }
    notes.extend(excused.into_iter().map(|(excuse, peers)| {
        let count = plural(peers.len(), "peer");
        format!("{count} not judged, as {excuse}: {}", some_of(peers))
    }));
    notes
}
