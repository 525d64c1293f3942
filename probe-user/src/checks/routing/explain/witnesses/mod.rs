//! What the witnesses add: proof on any network and with no other traffic, and findings where no rule
//! about a path has one.
//!
//! A witness only adds. Its silence counts once its own daemon says that it runs, and once some
//! other pair of witnesses is seen to work: a network policy treats them all alike.

pub mod followed;
mod rules;
pub mod schedule;
mod status;
mod steps;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use netvitals_common::WITNESS_PORT;

use self::rules::{Kind, Ruling, Trouble};
pub use self::status::status;
pub use self::steps::{row, test};
use super::context::CHANCE_SILENCE;
use super::fault::{Doubt, Gathered};
use super::overlay::Verdict;
use crate::base::clock::{Moment, Span};
use crate::base::text::{plural, some_of};
use crate::checks::routing::delivery::{PROBE_PATIENCE, PROOF_LASTS, Tries};
use crate::checks::routing::state::{Observations, WitnessPeer};
use crate::contract::peers::Health;
use crate::contract::report::{Locus, Subject};
use crate::engine::assessment::{Impact, Key, Symptom};

#[derive(Default)]
pub struct WitnessVerdict {
    /// For each witness, in their order. Empty while this node has none.
    pub verdicts: Vec<Verdict>,
    /// The verdict on each node that no path leads to.
    pub other_nodes: Vec<Health>,
    pub notes: Vec<String>,
    pub explained: Explained,
}

/// When the silence of each witness last had another explanation: a rule's symptom, or a reason not
/// to judge it.
pub type Explained = BTreeMap<IpAddr, Moment>;

pub fn judge(
    observations: &Observations,
    explained: &Explained,
    gathered: &mut Gathered,
    hold: Duration,
    now: Moment,
) -> WitnessVerdict {
    let witnesses = &observations.witnesses;
    let unreadable = (witnesses.unreadable.iter())
        .map(|why| format!("the list of witnesses is out of date: {why}"));
    let mut verdict = WitnessVerdict {
        notes: unreadable.collect(),
        ..WitnessVerdict::default()
    };
    if witnesses.own.is_none() {
        let why = witnesses
            .why_none
            .iter()
            .filter(|_| witnesses.are_expected());
        (verdict.notes).extend(why.map(|why| format!("this node has no witness, so verdicts come from the host and the pods' own traffic: {why}")));
        return verdict;
    }
    let (mut troubles, mut unjudged) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    let (mut unanswered, mut by_host) = (Vec::new(), BTreeMap::new());
    let mut unreached = BTreeMap::new();
    let lately = now - PROOF_LASTS - Duration::from_secs(witnesses.peers.len() as u64);
    for peer in &witnesses.peers {
        let is_proven =
            peer.evidence.round_trip() >= Some(lately) && peer.evidence.probes.silence().is_none();
        let ruling = rules::rule_on(observations, peer, now);
        if !matches!(ruling, Ruling::Sound | Ruling::Trouble(_)) && has_long_been_silent(peer) {
            verdict.explained.insert(peer.listed.address, now);
        }
        let (health, cause) = match ruling {
            Ruling::Sound if is_proven => (Health::Ok, None),
            Ruling::Sound => (Health::Unknown, None),
            Ruling::Unjudged(why) => {
                unjudged.entry(why).or_default().push(&peer.listed.node);
                (Health::Unknown, None)
            }
            Ruling::AllFail(kind, seen) => {
                unanswered.push((kind, seen));
                (Health::Unknown, None)
            }
            Ruling::Unreached(seen) => {
                unreached.insert(&peer.listed.node, seen);
                (Health::Unknown, None)
            }
            Ruling::Trouble(trouble) => {
                let (kind, cause) = (trouble.kind, trouble.fault.cause);
                troubles
                    .entry((kind, peer.listed.address.is_ipv6()))
                    .or_default()
                    .push(trouble);
                (
                    if kind == Kind::Loss {
                        Health::Ok
                    } else {
                        Health::Lost
                    },
                    Some(cause),
                )
            }
        };
        verdict.verdicts.push((health, cause));
        if !rules::has_path(observations, peer) {
            let worst = by_host.entry(peer.listed.node.as_str()).or_insert(health);
            *worst = health.min(*worst);
        }
    }
    verdict.other_nodes = by_host.into_values().collect();
    verdict
        .notes
        .extend(unjudged.into_iter().map(|(why, nodes)| {
            let nodes = BTreeSet::from_iter(nodes);
            format!(
                "the witness of {} proves nothing, as {why}: {}",
                plural(nodes.len(), "node"),
                some_of(nodes)
            )
        }));
    if let Some((kind, seen)) = unanswered.into_iter().max_by_key(|(_, seen)| seen.length()) {
        gathered.doubts.push(Doubt {
            why: format!(
                "no witness gets an answer to {kind} from any other; a network policy that denies them looks the same, and the chart's witness.networkPolicy would admit them"
            ),
            has_lasted: seen.length() >= hold,
        });
    }
    if let Some(longest) = unreached.values().map(|it| it.length()).max() {
        gathered.doubts.push(Doubt {
            why: format!(
                "nothing has answered from {}, not even the host: {}; look for a security group between the nodes, which must admit port {WITNESS_PORT}",
                plural(unreached.len(), "node"),
                some_of(unreached.into_keys())
            ),
            has_lasted: longest >= hold,
        });
    }
    for alike in troubles.into_values() {
        let last_time = |it: &Trouble<'_>| explained.get_key_value(&it.peer.listed.address);
        (verdict.explained).extend(alike.iter().filter_map(last_time));
        add_symptoms(observations, alike, gathered, &mut verdict.explained, now);
    }
    verdict
}

fn has_long_been_silent(WitnessPeer { evidence, .. }: &WitnessPeer) -> bool {
    let silences = [&evidence.tcp, &evidence.echo, &evidence.too_large].map(Tries::silence);
    (silences.into_iter().flatten()).any(|it| it.length() >= CHANCE_SILENCE)
}

/// True if its questions were all sent while something else explained it, which may be over by now.
fn is_outdated(trouble: &Trouble<'_>, explained: &Explained) -> bool {
    /// That explanation ended within the next second.
    const MARGIN: Duration = Duration::from_millis(1200).saturating_add(PROBE_PATIENCE);
    (explained.get(&trouble.peer.listed.address))
        .is_some_and(|at| trouble.fault.seen.last <= *at + MARGIN)
}

/// A rule about the path or the node knows more, so its symptom only gains a line of evidence.
fn add_symptoms(
    observations: &Observations,
    mut alike: Vec<Trouble<'_>>,
    Gathered {
        symptoms,
        undecided,
        ..
    }: &mut Gathered,
    explained: &mut Explained,
    now: Moment,
) {
    let of_node = Key::Named(format!(
        "witness {} {}",
        alike[0].kind,
        alike[0].peer.listed.address.is_ipv6()
    ));
    let mut nodes = alike.iter().map(|it| &it.peer.listed.node);
    let is_about_this_node =
        nodes.any(|it| *it != alike[0].peer.listed.node) && alike.iter().all(|it| it.is_alone);
    let explains_all = |it: &Symptom| {
        it.impact != Impact::Degraded || (is_about_this_node && it.locus == Locus::Local)
    };
    if let Some(root) = symptoms.iter_mut().find(|it| explains_all(it)) {
        root.explains
            .extend(alike.iter().map(|it| key_of(it.peer)).chain([of_node]));
        explained.extend(alike.iter().map(|it| (it.peer.listed.address, now)));
    } else if is_about_this_node && alike.iter().all(|it| is_outdated(it, explained)) {
        undecided.extend(alike.iter().map(|it| key_of(it.peer)).chain([of_node]));
    } else if is_about_this_node {
        alike.sort_by_key(|it| it.fault.seen.first);
        symptoms.push(about_this_node(&alike, of_node));
    } else {
        let known = BTreeMap::from_iter(symptoms.iter().zip(0..).flat_map(|(symptom, at)| {
            let hosts = symptom.keys().filter_map(|key| match key {
                Key::Host(address) => Some(*address),
                Key::Named(_) => None,
            });
            hosts
                .chain(host_of(&symptom.subject))
                .map(move |it| (it, at))
        }));
        for trouble in alike {
            let Trouble { peer, fault, .. } = &trouble;
            let (host, symptom) = (
                peer.listed.host,
                fault.symptom(key_of(peer), Impact::Degraded),
            );
            let paths = observations
                .overlays
                .values()
                .flat_map(|it| it.with_host(host).map(|at| &it.paths[at]));
            let mut addresses = paths.filter_map(|it| it.address()).chain([host]);
            let holds_it = |it: &Symptom| matches!(it.subject, Subject::Range(range) if range.contains(&peer.listed.address));
            match addresses
                .find_map(|it| known.get(&it).copied())
                .or_else(|| symptoms.iter().position(holds_it))
            {
                Some(at) => {
                    symptoms[at]
                        .evidence
                        .extend(symptom.evidence.into_iter().next());
                    symptoms[at].explains.push(symptom.key);
                    explained.insert(peer.listed.address, now);
                }
                None if is_outdated(&trouble, explained) => undecided.push(symptom.key),
                None => symptoms.push(symptom),
            }
        }
    }
}

fn host_of(subject: &Subject) -> Option<IpAddr> {
    match subject {
        Subject::Host(host) => Some(*host),
        _ => None,
    }
}

fn key_of(peer: &WitnessPeer) -> Key {
    Key::Named(format!("witness {}", peer.listed.address))
}

/// It starts when the second node was lost. `alike` has the oldest first.
fn about_this_node(alike: &[Trouble<'_>], key: Key) -> Symptom {
    let stops_all = matches!(alike[0].kind, Kind::Everything | Kind::Host);
    let impact = if stops_all {
        Impact::Failed
    } else {
        Impact::Degraded
    };
    let mut symptom = alike[0].fault.symptom(key, impact);
    let first = alike[1].fault.seen.first;
    let last = alike
        .iter()
        .map(|it| it.fault.seen.last)
        .fold(first, Moment::max);
    let nodes = BTreeSet::from_iter(alike.iter().map(|it| &it.peer.listed.node));
    symptom.summary = format!(
        "{} have this fault, and no other is seen to work; for example, {}",
        plural(nodes.len(), "node"),
        symptom.summary
    );
    symptom
        .evidence
        .push(format!("they are {}", some_of(nodes)));
    let advice = format!(
        "no node is spared, so look first at this node's settings, link and security group; then: {}",
        symptom.next
    );
    Symptom {
        subject: "pod network".into(),
        locus: Locus::Local,
        seen: Span { first, last },
        explains: alike.iter().map(|it| key_of(it.peer)).collect(),
        next_per_peer: Some(std::mem::replace(&mut symptom.next, advice)),
        ..symptom
    }
}
