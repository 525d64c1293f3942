//! Whether this node's member of etcd still reaches a majority.

use std::time::Duration;

use super::{Lost, wording};
use crate::clock::Moment;
use crate::diagnosis::{Cause, Impact, Key, Symptom};
use crate::observe::etcd::{Endpoint, History, PEER_PORT};
use crate::report::Locus;
use crate::text::some_of;

/// A member keeps dialling each of the others, until that one is removed.
const REDIAL: Duration = Duration::from_secs(12);

/// The members are those that it dials: a manifest's list is only that of its first day.
pub fn no_quorum(history: &History, lost: &[Lost<'_>], now: Moment) -> Option<Symptom> {
    let peers = history
        .endpoints
        .iter()
        .filter(|(address, it)| address.port() == PEER_PORT && !it.is_local);
    let earliest = peers
        .clone()
        .map(|(_, it)| it.first_seen)
        .min()
        .filter(|_| history.listens_on(PEER_PORT))?;
    // One that came late or alone, and was never reached, is still joining, probably as a learner.
    let is_alone = peers.clone().count() == 1;
    let is_joining =
        |it: &Endpoint| !it.has_worked && (is_alone || it.first_seen > earliest + REDIAL);
    let is_member = |it: &&Lost<'_>| {
        it.host.is_some()
            && it.address.port() == PEER_PORT
            && now.since(it.fault.seen().last) <= REDIAL
            && !is_joining(&history.endpoints[&it.address])
    };
    let mut gone = Vec::from_iter(lost.iter().filter(is_member));
    let reached =
        peers.filter(|(address, it)| it.open > 0 && lost.iter().all(|it| it.address != **address));
    let members = 1 + reached.count() + gone.len();
    let majority = members / 2 + 1;
    gone.sort_by_key(|it| it.fault.seen().first);
    let deciding = gone.get(members - majority)?.fault.seen();
    let is_explained = |it: &&Lost<'_>| match it.host {
        Some(_) => gone.iter().any(|member| member.host == it.host),
        None => it.fault.cause() == Cause::EtcdNotAnswering,
    };
    let mut hosts = Vec::from_iter(gone.iter().map(|it| it.address));
    hosts.sort_unstable();
    let of_each = gone
        .iter()
        .take(4)
        .map(|it| wording::lost(it, &[], history));
    let of_each = Vec::from_iter(of_each);
    Some(Symptom {
        key: Key::Named("quorum".into()),
        explains: lost.iter().filter(is_explained).map(Lost::key).collect(),
        seen: deciding,
        impact: Impact::Failed,
        cause: Cause::EtcdNoQuorum,
        subject: "quorum".into(),
        locus: Locus::Path,
        summary: format!(
            "this node's etcd has no quorum: it needs {majority} of {members} members, and has lost {}",
            some_of(hosts)
        ),
        next: format!(
            "bring a lost member back, and remove none; {}",
            of_each.first()?.next
        ),
        evidence: of_each.into_iter().map(|it| it.summary).collect(),
    })
}
