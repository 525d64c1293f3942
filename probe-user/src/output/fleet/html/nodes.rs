//! The table of nodes.

use std::collections::HashMap;

use maud::{Markup, html};

use super::incident::badge;
use crate::base::text::{plural, some_of};
use crate::fleet::{Incident, NodeRow, Standing};
use crate::output::fleet::microseconds;

/// Later rows start folded.
const UNFOLDED: usize = 30;

pub fn table(nodes: &[NodeRow], incidents: &[Incident]) -> Markup {
    let mut blamed = HashMap::<&str, Vec<usize>>::new();
    for (index, incident) in incidents.iter().enumerate() {
        for name in incident.at_fault() {
            blamed.entry(name).or_default().push(index);
        }
    }
    let incidents_of = |node: &NodeRow| blamed.get(&*node.name).map_or(&[][..], |it| it);
    // The nodes of small incidents come first, or those of one large split would bury them.
    let size = |node| {
        (incidents_of(node).iter())
            .map(|it| (incidents[*it].nodes.len(), *it))
            .min()
    };
    let mut nodes = Vec::from_iter(nodes);
    nodes.sort_by_key(|it| (it.standing, size(it)));
    let has_places = nodes
        .iter()
        .any(|it| it.zone.is_some() || it.pool.is_some());
    let has_times = nodes.iter().any(|it| it.round_trip_microseconds.is_some());
    let rows = |nodes: &[&NodeRow]| {
        html! {
            table.nodes {
                thead { tr {
                    th { "Node" } th { "Standing" } th { "Checks" }
                    @if has_places { th { "Pool" } th { "Zone" } }
                    @if has_times { th { "Round trip" } }
                    th { "Addresses" }
                } }
                @for node in nodes {
                    @let checks = node.checks.iter().map(|(check, state)| format!("{check}\u{a0}{state}"));
                    tr {
                        th scope="row" { (node.name) }
                        td class=(class_of(node.standing)) {
                            (node.standing) @for index in incidents_of(node) { " " (badge(*index)) }
                        }
                        td.checks {
                            (Vec::from_iter(checks).join(", "))
                            @if let Some(agent) = &node.stopped_agent { div { (agent) " is not running" } }
                            @if let Some(reason) = &node.reason { div { (reason) } }
                        }
                        @if has_places {
                            td { (node.pool.as_deref().unwrap_or_default()) }
                            td { (node.zone.as_deref().unwrap_or_default()) }
                        }
                        @if has_times { td { (node.round_trip_microseconds.map(microseconds).unwrap_or_default()) } }
                        td { (some_of(&node.addresses)) }
                    }
                }
            }
        }
    };
    let (first, rest) = nodes.split_at(nodes.len().min(UNFOLDED));
    html! {
        h2 { "Each node" }
        (rows(first))
        @if !rest.is_empty() { details { summary { (plural(rest.len(), "more node")) } (rows(rest)) } }
    }
}

pub fn class_of(standing: Standing) -> &'static str {
    match standing {
        Standing::AtFault => "failed",
        Standing::Affected => "degraded",
        Standing::Healthy => "good",
        Standing::Silent | Standing::NoVerdict | Standing::Unknown | Standing::NotCovered => {
            "doubtful"
        }
    }
}
