//! Finds the shape that lost paths make: a star around one node, a split into sides, or neither.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::claim::{Claim, Fault, Shape, distinct, grouped};
use super::member::NodeId;
use crate::contract::report::{Cause, Effect, Locus};

/// Each round takes one fault out of each connected part.
const ROUNDS: usize = 6;
const MAX_SIDES: usize = 16;
/// Nodes probe their peers in turn, and list only some of the lost ones. One that names this many
/// of a group is taken to have lost all of it.
const SAMPLE: usize = 8;

/// Each node's neighbors, whichever end made the claim.
struct Graph(Vec<Vec<NodeId>>);

pub fn faults(nodes: usize, mut claims: Vec<Claim<'_>>) -> Vec<Fault<'_>> {
    let mut faults = Vec::new();
    for round in 1..=ROUNDS {
        if claims.is_empty() {
            break;
        }
        let graph = Graph::new(nodes, &claims);
        let (parts, part_of) = graph.parts();
        for (part, mut within) in grouped(std::mem::take(&mut claims), |it| part_of[it.by.index()])
        {
            let mut sides = graph.sides(&parts[part], began_at_once(&within));
            if round == ROUNDS {
                sides.clear();
            }
            let fault = match graph.hub(&parts[part], &sides).filter(|_| round < ROUNDS) {
                Some(hub) => {
                    let touching = within.extract_if(.., |it| it.by == hub || it.about == hub);
                    star(hub, touching.collect())
                }
                None if sides.len() > 1 && sides[0].len() > 1 => split(nodes, sides, &mut within),
                None => paths(std::mem::take(&mut within)),
            };
            faults.push(fault);
            claims.extend(within);
        }
    }
    faults
}

fn began_at_once(claims: &[Claim<'_>]) -> bool {
    claims
        .iter()
        .all(|it| it.began_with(claims[0].finding.since))
}

/// A node that gets packets for its old MAC knows whether the others have its new one. The node with
/// the stale entry only hears a MAC that it does not know, and cannot tell whose fault that is.
fn names_a_stale_peer(claim: &Claim<'_>) -> bool {
    claim.class().cause == Cause::VtepMacMismatch && !claim.class().is_one_way
}

/// The hub is at fault, unless these peers send to its old MAC. The hub still reaches other nodes, so
/// it did publish its new MAC, and these peers have missed it.
fn star(hub: NodeId, claims: Vec<Claim<'_>>) -> Fault<'_> {
    let is_stale = |it: &&Claim<'_>| it.by == hub && names_a_stale_peer(it);
    match claims.iter().find(is_stale) {
        Some(&root) => stale_peers(root, claims),
        None => Fault::seen(Shape::CutOff, vec![hub], claims),
    }
}

/// Blames the peers that send to the old MAC of the node that has claimed `root`.
fn stale_peers<'a>(root: Claim<'a>, claims: Vec<Claim<'a>>) -> Fault<'a> {
    let stale = (claims.iter()).filter(|it| it.by == root.by && names_a_stale_peer(it));
    Fault {
        root,
        ..Fault::seen(Shape::Service, distinct(stale.map(|it| it.about)), claims)
    }
}

/// Takes the claims that cross between `sides`.
fn split<'a>(nodes: usize, sides: Vec<Vec<NodeId>>, claims: &mut Vec<Claim<'a>>) -> Fault<'a> {
    let side_of = positions(nodes, &sides);
    let inside = claims.extract_if(.., |it| side_of[it.by.index()] == side_of[it.about.index()]);
    let inside = inside.collect();
    let smaller = sides[..sides.len() - 1].concat();
    Fault::seen(
        Shape::Split(sides),
        smaller,
        std::mem::replace(claims, inside),
    )
}

/// Both ends are at fault, unless one knows that the other is.
fn paths(claims: Vec<Claim<'_>>) -> Fault<'_> {
    let knows =
        |it: &&Claim<'_>| it.class().locus == Locus::Peer && it.effect() != Effect::HostSilent;
    let ends = distinct(claims.iter().flat_map(|it| [it.by, it.about]));
    if let (&[_, _], Some(&root)) = (&ends[..], claims.iter().find(|it| names_a_stale_peer(it)))
        && (claims.iter()).all(|it| it.by == root.by || !names_a_stale_peer(it))
    {
        return stale_peers(root, claims);
    }
    let accused = distinct(claims.iter().filter(knows).map(|it| it.about));
    let nodes = if ends.len() == 2 && accused.len() == 1 {
        accused
    } else {
        ends
    };
    Fault::seen(Shape::Paths, nodes, claims)
}

/// For each node, which of `groups` it is in.
pub fn positions(nodes: usize, groups: &[Vec<NodeId>]) -> Vec<Option<usize>> {
    let mut positions = vec![None; nodes];
    for (position, group) in groups.iter().enumerate() {
        for node in group {
            positions[node.index()] = Some(position);
        }
    }
    positions
}

impl Graph {
    fn new(nodes: usize, claims: &[Claim<'_>]) -> Self {
        let mut neighbors = vec![Vec::new(); nodes];
        for claim in claims {
            neighbors[claim.by.index()].push(claim.about);
            neighbors[claim.about.index()].push(claim.by);
        }
        for list in &mut neighbors {
            list.sort_unstable();
            list.dedup();
        }
        Self(neighbors)
    }

    fn of(&self, node: NodeId) -> &[NodeId] {
        &self.0[node.index()]
    }

    /// The connected parts, each in breadth-first order, and the part of each node.
    fn parts(&self) -> (Vec<Vec<NodeId>>, Vec<usize>) {
        let (mut parts, mut part_of) = (Vec::new(), vec![usize::MAX; self.0.len()]);
        for start in (0..self.0.len()).map(NodeId::at) {
            if part_of[start.index()] != usize::MAX || self.of(start).is_empty() {
                continue;
            }
            part_of[start.index()] = parts.len();
            let (mut part, mut done) = (vec![start], 0);
            while let Some(&node) = part.get(done) {
                for &next in self.of(node) {
                    if std::mem::replace(&mut part_of[next.index()], parts.len()) == usize::MAX {
                        part.push(next);
                    }
                }
                done += 1;
            }
            parts.push(part);
        }
        (parts, part_of)
    }

    /// Groups with no lost path inside. Breadth-first order finds two groups if two are enough.
    fn colours(&self, part: &[NodeId]) -> Option<Vec<Vec<NodeId>>> {
        let mut groups: Vec<BTreeSet<NodeId>> = Vec::new();
        for &node in part {
            let is_free =
                |group: &BTreeSet<NodeId>| !self.of(node).iter().any(|it| group.contains(it));
            match groups.iter().position(is_free) {
                Some(at) => drop(groups[at].insert(node)),
                None if groups.len() == MAX_SIDES => return None,
                None => groups.push([node].into()),
            }
        }
        Some(groups.into_iter().map(Vec::from_iter).collect())
    }

    /// Groups that have mostly lost each other, the largest last. A few lost paths inside a group
    /// are other faults.
    fn sides(&self, part: &[NodeId], began_at_once: bool) -> Vec<Vec<NodeId>> {
        let mut groups = self.colours(part).unwrap_or_default();
        groups.sort_by_key(|group| Reverse(group.len()));
        // While findings are still opening, many of a split's are missing.
        let thirds = if began_at_once && groups.len() == 2 {
            1
        } else {
            2
        };
        let are_apart = |side: &[NodeId], group: &[NodeId]| {
            let neighbors = group.iter().flat_map(|it| self.of(*it));
            let lost = neighbors
                .filter(|it| side.binary_search(it).is_ok())
                .count();
            lost * 3 >= thirds * side.len() * group.len().min(SAMPLE)
        };
        let mut sides: Vec<Vec<NodeId>> = Vec::new();
        for group in groups {
            match sides.iter_mut().find(|side| !are_apart(side, &group)) {
                Some(side) => {
                    side.extend(group);
                    side.sort_unstable();
                }
                None => sides.push(group),
            }
        }
        sides.sort_by_key(|side| (side.len(), Reverse(side[0])));
        sides
    }

    /// The center of a star: a node that is alone on its side, or is an end of many of the lost paths.
    fn hub(&self, part: &[NodeId], sides: &[Vec<NodeId>]) -> Option<NodeId> {
        let degree = |node: &NodeId| self.of(*node).len();
        if let [smallest, .., largest] = sides {
            return (smallest.len() == 1 && largest.len() > 1).then(|| smallest[0]);
        }
        let paths = part.iter().map(degree).sum::<usize>() / 2;
        let busiest = part.iter().copied().max_by_key(degree)?;
        (degree(&busiest) >= 3 && degree(&busiest) * 3 >= paths).then_some(busiest)
    }
}
