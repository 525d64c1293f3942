//! Joins faults that are really one: a fault and its consequence on the same node, or the same fault
//! on many nodes.

use std::collections::HashMap;

use super::claim::{AT_ONCE, Fault, Shape, grouped};
use super::member::NodeId;
use super::{Fleet, traits};
use crate::contract::report::{Check, Effect, Subject};

/// Two nodes may have one fault by chance. This many do not.
const CROWD: usize = 3;

pub fn group<'a>(fleet: &Fleet, faults: Vec<Fault<'a>>) -> Vec<Fault<'a>> {
    let mut joined = Vec::new();
    let (splits, others): (Vec<_>, Vec<_>) = (without_consequences(faults).into_iter())
        .partition(|it| matches!(it.shape, Shape::Split(_)));
    for (_, mut alike) in grouped(others, likeness) {
        // Nodes die for many reasons, so only those that died together are joined.
        let is_event = alike[0].shape == Shape::Down;
        alike.sort_by_cached_key(Fault::since);
        let mut waves: Vec<Vec<Fault<'_>>> = Vec::new();
        let mut latest = None;
        for fault in alike {
            let since = fault.since();
            let is_late = |before| is_event && since.duration_since(before) > AT_ONCE;
            if latest.replace(since).is_none_or(is_late) {
                waves.push(Vec::new());
            }
            waves.last_mut().expect("one was added").push(fault);
        }
        for wave in waves {
            if are_one(fleet, &wave) {
                joined.extend(join(wave));
            } else {
                joined.extend(wave);
            }
        }
    }
    joined.extend(splits);
    joined
}

/// Faults that differ in this are never joined.
fn likeness(fault: &Fault<'_>) -> impl Ord + use<> {
    let (class, subject) = (fault.root.class(), &fault.root.finding.subject);
    let shape = [Shape::Own, Shape::Down, Shape::CutOff, Shape::Paths];
    // Two plugins that fail are two faults, while addresses and devices differ from node to node.
    let is_same_everywhere = match fault.root.is_routing() {
        true => fault.shape == Shape::Service,
        false => class.check == Check::Setup && !matches!(subject, Subject::Range(_)),
    };
    let subject = is_same_everywhere.then(|| subject.to_string());
    let shape = shape.iter().position(|it| *it == fault.shape);
    (shape, class.check.clone(), class.cause.clone(), subject)
}

/// Three alike faults are one. Two stay apart unless more than chance links them, such as a
/// shared peer, place or image.
fn are_one(fleet: &Fleet, alike: &[Fault<'_>]) -> bool {
    let [first, second] = alike else {
        return alike.len() >= CROWD;
    };
    let nodes = [&first.nodes[..], &second.nodes].concat();
    match first.shape {
        Shape::Own if !first.root.is_routing() => true,
        Shape::Own if first.root.names_a_peer() && first.root.about == second.root.about => true,
        Shape::Own | Shape::CutOff if fleet.expected().count() == 2 => true,
        Shape::Paths => {
            nodes.len() > 4
                || traits::within(fleet, &[&first.claims[..], &second.claims].concat()).is_some()
        }
        _ => traits::setting_apart(fleet, &nodes, None)
            .iter()
            .any(traits::is_telling),
    }
}

fn join(alike: Vec<Fault<'_>>) -> Option<Fault<'_>> {
    let mut alike = alike.into_iter();
    let mut all = alike.next()?;
    for other in alike {
        all.nodes.extend(&other.nodes);
        if all.root.finding.text.is_none() {
            all.root = other.root;
        }
        all.absorb(other);
    }
    all.nodes.sort_unstable();
    all.nodes.dedup();
    Some(all)
}

fn without_consequences(faults: Vec<Fault<'_>>) -> Vec<Fault<'_>> {
    let mut on_node = HashMap::<NodeId, Vec<usize>>::new();
    for (at, fault) in faults.iter().enumerate() {
        for node in &fault.nodes {
            on_node.entry(*node).or_default().push(at);
        }
    }
    let onsets = Vec::from_iter(faults.iter().map(Fault::since));
    let mut faults = Vec::from_iter(faults.into_iter().map(Some));
    for at in 0..faults.len() {
        let Some(consequence) = faults[at].as_ref().filter(|it| it.shape == Shape::Own) else {
            continue;
        };
        let leads_to_it = |other: &&usize| {
            let came_first = onsets[**other].duration_since(onsets[at]) <= AT_ONCE;
            **other != at
                && faults[**other]
                    .as_ref()
                    .is_some_and(|it| leads_to(it, consequence, came_first))
        };
        if let Some(&root) = on_node[&consequence.root.by].iter().find(leads_to_it)
            && let Some(consequence) = faults[at].take()
            && let Some(root) = &mut faults[root]
        {
            root.absorb(consequence);
        }
    }
    faults.into_iter().flatten().collect()
}

fn leads_to(fault: &Fault<'_>, consequence: &Fault<'_>, came_first: bool) -> bool {
    let (root, own) = (fault.root, || {
        fault
            .claims
            .iter()
            .filter(|it| it.by == consequence.root.by)
    });
    match consequence.root.effect() {
        Effect::LacksEntry => root.effect() == Effect::NoAgent,
        Effect::PluginFails => {
            let is_split = matches!(fault.shape, Shape::Split(_));
            let is_isolated =
                is_split || own().any(|it| it.is_routing() && !it.names_a_peer() && it.cuts_off());
            came_first && root.is_routing() && is_isolated
        }
        _ => false,
    }
}
