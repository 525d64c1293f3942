//! Who reaches whom, as a table that stays small: nodes with the same faults share a row and a column.

use std::collections::{BTreeSet, HashSet};

use super::claim::{Fault, Shape, grouped};
use super::graph::positions;
use super::member::NodeId;
use super::{Fleet, traits};
use crate::base::text::{plural, some_of};
use crate::contract::report::{Effect, Loss};

/// Up to this many nodes have a row each.
const SINGLE_ROWS: usize = 16;
/// The nodes of later incidents share one row.
const MAX_INCIDENT_ROWS: usize = 12;
const MAX_ZONES: usize = 8;

#[derive(Debug, Default)]
pub struct Reach {
    pub groups: Vec<Group>,
    /// One row for each group that sends, and one column for each group that receives.
    pub cells: Vec<Vec<Cell>>,
}

#[derive(Debug)]
pub struct Group {
    pub name: String,
    pub size: usize,
    /// The names of a few of the group's nodes.
    pub examples: String,
    /// The index of the first incident in which these nodes are at fault.
    pub incident: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// A node and itself.
    Same,
    NoFinding,
    /// The row's nodes have no report or no verdict, or have not listed all that they lost.
    Unknown,
    /// This many of the row's nodes lose some packets to a node of the column.
    Impaired(usize),
    /// This many of the row's nodes cannot reach a node of the column.
    Lost(usize),
}

/// Rows are in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Row {
    AtFault { incident: usize, side: usize },
    AlsoAtFault,
    Silent,
    NoVerdict,
    Zone(String),
    Rest,
}

pub fn of(fleet: &Fleet, faults: &[Fault<'_>]) -> Reach {
    let mut blamed = vec![None; fleet.members.len()];
    for (incident, fault) in faults
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, it)| it.claims.iter().any(|it| it.is_routing()))
    {
        let sides = match &fault.shape {
            Shape::Split(sides) => &sides[..sides.len() - 1],
            _ => std::slice::from_ref(&fault.nodes),
        };
        for (side, nodes) in sides.iter().enumerate() {
            for node in nodes {
                // One node's own fault must not vanish among the hundreds on its side of a split.
                let blamed: &mut Option<(usize, usize, usize)> = &mut blamed[node.index()];
                if blamed.is_none_or(|(.., size)| nodes.len() <= size) {
                    *blamed = Some((incident, side, nodes.len()));
                }
            }
        }
    }
    let is_shown = |id: &NodeId| fleet[*id].is_expected() || blamed[id.index()].is_some();
    let nodes = Vec::from_iter(fleet.ids().filter(is_shown));
    let zone = |id: &NodeId| traits::of(&fleet[*id]).remove(traits::ZONE);
    let has_few_zones = BTreeSet::from_iter(nodes.iter().map(zone)).len() <= MAX_ZONES;
    let with_rows = BTreeSet::from_iter(blamed.iter().flatten().map(|it| (it.0, it.1)));
    let with_rows = Vec::from_iter(with_rows.into_iter().take(MAX_INCIDENT_ROWS));
    let row = |id: &NodeId| match blamed[id.index()] {
        Some((incident, side, _)) if with_rows.contains(&(incident, side)) => {
            Row::AtFault { incident, side }
        }
        Some(_) => Row::AlsoAtFault,
        None if fleet[*id].report().is_none() => Row::Silent,
        None if !has_verdict(fleet, *id) => Row::NoVerdict,
        None => zone(id)
            .filter(|_| has_few_zones)
            .map_or(Row::Rest, Row::Zone),
    };

    let is_small = nodes.len() <= SINGLE_ROWS;
    let rows = grouped(nodes, |id| (row(id), is_small.then_some(*id)));
    let group = |((row, _), nodes): (&(Row, _), &Vec<NodeId>)| {
        let count = plural(nodes.len(), "node");
        let zones = BTreeSet::from_iter(nodes.iter().map(zone));
        let name = match (row, &nodes[..], Vec::from_iter(zones).as_slice()) {
            (_, [one], _) => fleet[*one].name.clone(),
            (Row::Silent, ..) => format!("{count} without a report"),
            (Row::NoVerdict, ..) => format!("{count} without a verdict"),
            (Row::AlsoAtFault, ..) => format!("{count} of other incidents"),
            (_, _, [Some(zone)]) => format!("{count} in {zone}"),
            (Row::Rest, ..) if rows.len() > 1 => plural(nodes.len(), "other node"),
            _ => count,
        };
        Group {
            name,
            size: nodes.len(),
            examples: some_of(nodes.iter().map(|it| &fleet[*it].name)),
            incident: match row {
                Row::AtFault { incident, .. } => Some(*incident),
                _ => None,
            },
        }
    };
    Reach {
        groups: rows.iter().map(group).collect(),
        cells: cells(fleet, faults, &Vec::from_iter(rows.values().cloned())),
    }
}

fn has_verdict(fleet: &Fleet, node: NodeId) -> bool {
    fleet[node].watches_peers() && fleet[node].report().is_some_and(|it| it.doubt.is_none())
}

fn cells(fleet: &Fleet, faults: &[Fault<'_>], groups: &[Vec<NodeId>]) -> Vec<Vec<Cell>> {
    let group_of = positions(fleet.members.len(), groups);
    // Each node's worst loss towards each group.
    let mut worst = vec![vec![None::<Loss>; groups.len()]; fleet.members.len()];
    let claims = || (faults.iter().flat_map(|it| &it.claims)).filter(|it| it.is_routing());
    // A node that hears its peer knows that the peer's packets arrive, though no answer gets back.
    let hearing = || claims().filter(|it| it.class().is_one_way);
    let hears = HashSet::<_>::from_iter(hearing().map(|it| (it.by, it.about)));
    let heard_by = HashSet::<_>::from_iter(hearing().map(|it| (it.about, group_of[it.by.index()])));
    for claim in claims() {
        let is_heard =
            |(by, about)| hears.contains(&(about, by)) || hears.contains(&(about, about));
        if claim.names_a_peer() && !claim.class().is_one_way && is_heard((claim.by, claim.about)) {
            continue;
        }
        let is_isolated = claim.loses_everyone()
            || (claim.class().has_failed && claim.effect() != Effect::Contained);
        let columns = match group_of[claim.about.index()] {
            Some(column) if claim.names_a_peer() => column..column + 1,
            _ if is_isolated && !claim.names_a_peer() => 0..groups.len(),
            _ => continue,
        };
        let loss = claim.effect().loss();
        let is_lost = |column: &usize| {
            claim.names_a_peer()
                || claim.class().is_one_way
                || !heard_by.contains(&(claim.by, Some(*column)))
        };
        for column in columns.filter(is_lost) {
            let known = &mut worst[claim.by.index()][column];
            *known = Some(known.map_or(loss, |it| it.min(loss)));
        }
    }
    let tells_all = |id: &NodeId| {
        has_verdict(fleet, *id) && fleet[*id].report().is_some_and(|it| !it.has_omitted)
    };
    let cell = |row: usize, column: usize| {
        let losses = || {
            groups[row]
                .iter()
                .filter_map(|it| worst[it.index()][column])
        };
        match (
            losses().filter(|it| *it == Loss::Total).count(),
            losses().count(),
        ) {
            _ if row == column && groups[row].len() == 1 => Cell::Same,
            (0, 0) if groups[row].iter().any(tells_all) => Cell::NoFinding,
            (0, 0) => Cell::Unknown,
            (0, impaired) => Cell::Impaired(impaired),
            (lost, _) => Cell::Lost(lost),
        }
    };
    let range = || 0..groups.len();
    range()
        .map(|row| range().map(|column| cell(row, column)).collect())
        .collect()
}
