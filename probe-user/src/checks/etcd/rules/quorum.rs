//! Whether this node's member of etcd still has a majority.

use std::time::Duration;

use super::{LostEndpoint, membership, wording};
use crate::base::clock::{Moment, Span};
use crate::base::text::some_of;
use crate::checks::etcd::state::{Endpoint, Etcd, PEER_PORT};
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Impact, Key, Symptom};

/// A member dials each absent peer at least this often, until that peer is removed.
const REDIAL: Duration = Duration::from_secs(12);

struct Loss<'a> {
    seen: Span,
    gone: Vec<LostEndpoint<'a>>,
    /// What the member lacks, as the middle of a sentence.
    lack: String,
}

/// The member's own report decides. Without a report, the reachable peers are counted.
pub fn no_quorum(etcd: &Etcd, lost: &[LostEndpoint<'_>], now: Moment) -> Option<Symptom> {
    if !etcd.listens_on(PEER_PORT) || etcd.member.has_leader() {
        return None;
    }
    let is_dialled = |it: &LostEndpoint<'_>| it.is_peer() && is_still_dialled(it, now);
    let mut gone = Vec::from_iter(lost.iter().copied().filter(is_dialled));
    gone.sort_by_key(|it| it.fault.seen().first);
    let Loss { seen, gone, lack } = match (lost_majority(etcd, &gone), etcd.member.leaderless()) {
        (Some(loss), _) => loss,
        (None, leaderless) => Loss {
            seen: leaderless?,
            gone,
            lack: "has no leader".into(),
        },
    };
    let is_explained = |it: &&LostEndpoint<'_>| match it.host {
        Some(_) => gone.iter().any(|member| member.host == it.host),
        None => it.fault.cause() == Cause::EtcdNotAnswering,
    };
    let mut hosts = Vec::from_iter(gone.iter().map(|it| it.address));
    hosts.sort_unstable();
    let of_each = gone.iter().take(4).map(|it| wording::lost(it, &[], etcd));
    let of_each = Vec::from_iter(of_each);
    let next = match (&gone[..], of_each.first()) {
        ([only], _) if is_absent_second_member(etcd, only) => format!(
            "start the member at {}: one of two is no majority, even for etcdctl member remove; if that address is wrong and the member never ran, copy the data folder, then start this etcd once with --force-new-cluster",
            only.address
        ),
        (_, Some(first)) => format!("bring a lost member back, and remove none; {}", first.next),
        (_, None) => "read etcd's log for the peers that it cannot reach, and compare their URLs with those that they advertise".into(),
    };
    let said = (etcd.member.leaderless())
        .map(|_| "its metrics say etcd_server_has_leader 0, so it serves no write".to_owned());
    let mut symptom = Symptom {
        key: Key::Named("quorum".into()),
        explains: lost
            .iter()
            .filter(is_explained)
            .map(LostEndpoint::key)
            .collect(),
        seen,
        impact: Impact::Failed,
        cause: Cause::EtcdNoQuorum,
        subject: "quorum".into(),
        locus: Locus::Path,
        summary: match hosts.is_empty() {
            true => format!("this node's etcd has no quorum: it {lack}"),
            false => format!(
                "this node's etcd has no quorum: it {lack}, and has lost {}",
                some_of(hosts)
            ),
        },
        next,
        evidence: of_each
            .into_iter()
            .map(|it| it.summary)
            .chain(said)
            .collect(),
        is_one_way: false,
        next_per_peer: None,
    };
    membership::explain_peers(&mut symptom, &gone, etcd);
    Some(symptom)
}

/// Whether the peer has left the cluster: this member has a leader, and no longer dials it.
pub fn is_removed(etcd: &Etcd, lost: &LostEndpoint<'_>, now: Moment) -> bool {
    etcd.member.has_leader() && lost.is_peer() && !is_still_dialled(lost, now)
}

fn is_still_dialled(peer: &LostEndpoint<'_>, now: Moment) -> bool {
    now.since(peer.fault.seen().last) <= REDIAL
}

/// Whether the peer was added to a one-member cluster, going by the manifest, and never started.
pub fn is_absent_second_member(etcd: &Etcd, peer: &LostEndpoint<'_>) -> bool {
    let began_alone = (etcd.manifests.iter()).all(|it| it.membership.members.len() <= 1);
    began_alone && is_alone_and_unreached(etcd, peer)
}

fn is_alone_and_unreached(etcd: &Etcd, peer: &LostEndpoint<'_>) -> bool {
    etcd.peers().count() == 1 && !etcd.endpoints[&peer.address].has_worked
}

/// Counts the members for a majority. The members are the peers that etcd dials, since a manifest
/// lists only the initial cluster. `gone` has the oldest loss first.
fn lost_majority<'a>(etcd: &Etcd, gone: &[LostEndpoint<'a>]) -> Option<Loss<'a>> {
    let earliest = etcd.peers().map(|(_, it)| it.first_seen).min()?;
    // A peer that appeared late or alone, and was never reached, is probably a joining learner.
    let came_late = |it: &Endpoint| !it.has_worked && it.first_seen > earliest + REDIAL;
    let is_voter = |it: &&LostEndpoint<'_>| {
        !is_alone_and_unreached(etcd, it) && !came_late(&etcd.endpoints[&it.address])
    };
    let reached = (etcd.peers())
        .filter(|(address, it)| it.open > 0 && gone.iter().all(|it| it.address != **address));
    let gone = Vec::from_iter(gone.iter().filter(is_voter).copied());
    let members = 1 + reached.count() + gone.len();
    let majority = members / 2 + 1;
    Some(Loss {
        seen: gone.get(members - majority)?.fault.seen(),
        gone,
        lack: format!("needs {majority} of {members} members"),
    })
}
