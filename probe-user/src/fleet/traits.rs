//! What sets some nodes apart from the others: a zone, a subnet, a kernel, a label, their age.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::{Claim, distinct};
use super::member::{Member, NodeId};
use super::{Fleet, Trait};

const SHOWN: usize = 4;
const MAX_VALUES: usize = 3;
pub const ZONE: &str = "zone";
const SUBNET: &str = "subnet";
pub const POOL: &str = "pool";
/// The traits that most often explain a fault come first. Other labels come after these.
const ORDER: [&str; 11] = [
    ZONE,
    "region",
    SUBNET,
    POOL,
    "kernel",
    "image",
    "runtime",
    "kubelet",
    "instance type",
    "architecture",
    "netvitals",
];

fn short_name(label: &str) -> Option<&str> {
    Some(match label {
        "kubernetes.io/hostname" => return None,
        "topology.kubernetes.io/zone" | "failure-domain.beta.kubernetes.io/zone" => ZONE,
        "topology.kubernetes.io/region" | "failure-domain.beta.kubernetes.io/region" => "region",
        "node.kubernetes.io/instance-type" | "beta.kubernetes.io/instance-type" => "instance type",
        "kubernetes.io/arch" | "beta.kubernetes.io/arch" => "architecture",
        "cloud.google.com/gke-nodepool"
        | "eks.amazonaws.com/nodegroup"
        | "karpenter.sh/nodepool"
        | "kubernetes.azure.com/agentpool"
        | "kops.k8s.io/instancegroup" => POOL,
        other => other,
    })
}

pub fn of(member: &Member) -> BTreeMap<&str, String> {
    let mut traits = BTreeMap::new();
    if let Some(host) = member.report().map(|it| &it.identity) {
        let subnet = host
            .subnets
            .first()
            .map(ToString::to_string)
            .unwrap_or_default();
        let known = [
            (SUBNET, subnet),
            ("kernel", host.kernel.clone()),
            ("netvitals", host.version.clone()),
        ];
        traits.extend(known.into_iter().filter(|(_, value)| !value.is_empty()));
    }
    let labels = member.object.iter().flat_map(|it| &it.traits);
    traits.extend(labels.filter_map(|(label, value)| Some((short_name(label)?, value.clone()))));
    traits
}

/// Whether two nodes with the same fault are unlikely to share this trait by chance.
pub fn is_telling(shared: &Trait) -> bool {
    ORDER[..6].contains(&shared.name.as_str())
}

fn rank(name: &str) -> usize {
    ORDER
        .iter()
        .position(|it| *it == name)
        .unwrap_or(ORDER.len())
}

/// For each trait, how many nodes have each value.
pub type Tally = BTreeMap<String, BTreeMap<String, usize>>;

fn tally(fleet: &Fleet, nodes: impl IntoIterator<Item = NodeId>) -> Tally {
    let mut counts = Tally::new();
    for (name, value) in nodes.into_iter().flat_map(|id| of(&fleet[id])) {
        *counts
            .entry(name.into())
            .or_default()
            .entry(value)
            .or_default() += 1;
    }
    counts
}

/// The traits that nine in ten of `nodes` have, and at most one in ten of `others`. Without `others`,
/// the rest of the fleet is compared.
pub fn setting_apart(fleet: &Fleet, nodes: &[NodeId], others: Option<&[NodeId]>) -> Vec<Trait> {
    let ours = tally(
        fleet,
        nodes.iter().copied().filter(|it| fleet[*it].is_expected()),
    );
    let of_both;
    let (all, others) = match others {
        Some(others) => {
            let both = nodes.iter().chain(others).copied();
            of_both = tally(fleet, both.filter(|it| fleet[*it].is_expected()));
            (&of_both, others.to_vec())
        }
        None => {
            let inside = BTreeSet::from_iter(nodes);
            let rest = fleet.expected().filter(|it| !inside.contains(it));
            (
                fleet.tally.get_or_init(|| tally(fleet, fleet.expected())),
                rest.collect(),
            )
        }
    };
    let labelled = others
        .iter()
        .filter(|it| fleet[**it].object.is_some())
        .count();
    let mut found = Vec::new();
    for (name, ours) in &ours {
        let all = &all[name];
        let outside = |value: &String| all[value] - ours[value];
        // A missing label counts as a different value. A missing report leaves the kernel unknown.
        let known = match rank(name) < ORDER.len() && name != POOL {
            true => all.values().sum::<usize>() - ours.values().sum::<usize>(),
            false => labelled,
        };
        let mut values = Vec::from_iter(ours.keys());
        values.sort_by_key(|it| std::cmp::Reverse(ours[*it]));
        values.truncate(MAX_VALUES.min(nodes.len().div_ceil(3)));
        values.retain(|it| outside(it) * 10 <= known && ours[*it] * 10 > nodes.len());
        values.sort();
        let having: usize = values.iter().map(|it| ours[*it]).sum();
        let others_having: usize = values.iter().map(|it| outside(it)).sum();
        // One node is set apart only by what the others agree on.
        let is_rare = nodes.len() > 1 || (known > 1 && all.len() == 2 && others_having == 0);
        if known > 0 && having * 10 >= nodes.len() * 9 && others_having * 10 <= known && is_rare {
            found.push(Trait {
                name: name.clone(),
                value: Vec::from_iter(values.into_iter().cloned()).join(" or "),
                nodes: having,
                others: others_having,
            });
        }
    }
    found.sort_by_key(|it| rank(&it.name));
    // Clouds repeat the zone and the pool under labels of their own.
    let mut seen = BTreeSet::new();
    found.retain(|it| seen.insert(it.value.clone()));
    found.truncate(SHOWN);
    found.extend(are_newest(fleet, nodes, &others));
    found
}

fn are_newest(fleet: &Fleet, nodes: &[NodeId], others: &[NodeId]) -> Option<Trait> {
    let created = |id: &NodeId| fleet[*id].object.as_ref()?.created;
    let first = nodes.iter().map(created).min()??;
    let latest_other = others.iter().filter_map(created).max()?;
    // Nodes that were created together still differ in age by a few minutes.
    (first.duration_since(latest_other).as_mins() >= 10).then(|| Trait {
        name: "created".into(),
        value: format!("since {}", first.strftime("%F %H:%M UTC")),
        nodes: nodes.len(),
        others: 0,
    })
}

/// The kind of place that both ends of every lost path share, where the fleet has several of them.
pub fn within(fleet: &Fleet, claims: &[Claim<'_>]) -> Option<&'static str> {
    let claims = || claims.iter().filter(|it| it.names_a_peer());
    let ends = distinct(claims().flat_map(|it| [it.by, it.about]));
    [SUBNET, ZONE].into_iter().find(|name| {
        let places = BTreeMap::from_iter(ends.iter().map(|id| (*id, of(&fleet[*id]).remove(name))));
        let has_several = BTreeSet::from_iter(places.values()).len() > 1;
        has_several
            && claims().all(|it| places[&it.by].is_some() && places[&it.by] == places[&it.about])
    })
}
