//! The result: what `fleet --output json` prints. Its fields are a contract.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use strum::Display;

use super::blame::blame;
use super::claim::{Claim, Fault, distinct, grouped};
use super::member::{NodeId, Presence};
use super::{Fleet, Reach, RoundTrips, reach, traits, wording};
use crate::base::text::{plural, printable, some_of};
use crate::contract::reading::lenient::{AnyReport, Name};
use crate::contract::report::{Cause, Check, State};

pub(super) const SCHEMA: u32 = 1;

/// The health of a cluster.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Overview {
    /// The version of this format. Fields are added without raising it.
    pub schema: u32,
    /// The time of the latest report.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// The worst first.
    pub incidents: Vec<Incident>,
    pub nodes: Vec<NodeRow>,
    /// The sources that held no usable report.
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
    /// Null unless witnesses run.
    pub round_trips: Option<RoundTrips>,
    /// With a NODE: what the other nodes say of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub said_of_it: Option<Vec<Saying>>,
    /// With a NODE: its own report.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub report: Option<AnyReport>,
    #[serde(skip)]
    pub reach: Reach,
}

/// One fault, however many nodes see it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Incident {
    #[schemars(with = "String")]
    pub check: Name<Check>,
    /// The root cause, as named by the node that knows most about it.
    #[schemars(with = "String")]
    pub cause: Name<Cause>,
    /// In a history, which holds no states, this depends only on how many nodes saw the fault.
    pub severity: Severity,
    pub kind: Kind,
    /// The nodes at fault: in a split, all but its largest side. An unknown host is given by address.
    pub nodes: Vec<String>,
    /// Every node with a finding that this accounts for.
    pub seen_by: Vec<String>,
    #[schemars(with = "String")]
    pub since: Timestamp,
    pub summary: String,
    /// What sets `nodes` apart from the others.
    pub shared: Vec<Trait>,
    /// The sides of a split, the largest last.
    pub sides: Vec<Side>,
    pub evidence: Vec<String>,
    pub next: String,
}

impl Incident {
    /// The nodes to blame: none, where the fault is the whole cluster's.
    pub fn at_fault(&self) -> &[String] {
        match self.kind {
            Kind::Shared => &[],
            _ => &self.nodes,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    /// Something is lost while the rest works.
    Degraded,
    /// A node should get no pods, or many cannot reach it.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The fault is on the nodes.
    Node,
    /// Their peers have lost them, and they know of no cause.
    Unreachable,
    /// Groups of nodes have lost each other.
    Split,
    /// Single paths are lost.
    Path,
    /// Something that the whole cluster uses has failed. The nodes are those that see it.
    Shared,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Side {
    pub nodes: Vec<String>,
    /// What sets it apart from the other sides.
    pub shared: Vec<Trait>,
}

/// Something that a group of nodes has in common.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Trait {
    /// Such as `zone`, `subnet`, `pool` or `kernel`, or else a label.
    pub name: String,
    pub value: String,
    /// How many nodes in the group have this value.
    pub nodes: usize,
    /// How many nodes outside the group have this value.
    pub others: usize,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct NodeRow {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub standing: Standing,
    /// Why it has no report, or why its report proves nothing.
    pub reason: Option<String>,
    /// The state of each check. It is empty if the node has no report.
    #[schemars(with = "BTreeMap<String, String>")]
    pub checks: BTreeMap<Name<Check>, Name<State>>,
    /// For each check that is `unknown`, the reason.
    #[schemars(with = "BTreeMap<String, String>")]
    pub why_unknown: BTreeMap<Name<Check>, String>,
    /// The network plugin's agent, if it is not running.
    pub stopped_agent: Option<String>,
    /// The median of its witness's round trips.
    pub round_trip_microseconds: Option<u32>,
    pub zone: Option<String>,
    pub pool: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// It is among an incident's `nodes`.
    #[strum(to_string = "at fault")]
    AtFault,
    /// It suffers from a fault elsewhere.
    #[strum(to_string = "affected")]
    Affected,
    /// It should have a report, and has none.
    #[strum(to_string = "without a report")]
    Silent,
    /// It is blind or has just started, its report is old, or its Node is not Ready.
    #[strum(to_string = "without a verdict")]
    NoVerdict,
    /// It has no finding, and no check has evidence of health.
    #[strum(to_string = "with nothing to judge")]
    Unknown,
    #[strum(to_string = "healthy")]
    Healthy,
    /// netvitals cannot run there.
    #[strum(to_string = "not covered")]
    NotCovered,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Skipped {
    pub source: String,
    pub reason: String,
}

/// The findings of one cause that other nodes have about a node.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Saying {
    #[schemars(with = "String")]
    pub cause: Name<Cause>,
    pub by: Vec<String>,
    /// The summary of one of them.
    pub example: Option<String>,
}

impl Skipped {
    pub fn new(source: &str, error: &anyhow::Error) -> Self {
        Self {
            source: printable(source, 500),
            reason: printable(format!("{error:#}"), 500),
        }
    }
}

impl Overview {
    /// Whether the lack of an incident means that there is none.
    pub fn is_complete(&self) -> bool {
        let is_open = |it: &NodeRow| it.reason.is_some() && it.standing != Standing::NotCovered;
        let has_report = self.nodes.iter().any(|it| !it.checks.is_empty());
        has_report && self.skipped.is_empty() && !self.nodes.iter().any(is_open)
    }
}

impl Fleet {
    /// The overview of the whole fleet, or of what concerns one `node`.
    pub fn overview(&self, node: Option<&str>) -> Result<Overview> {
        let focus = node.map(|node| self.require(node)).transpose()?;
        let found = blame(self, self.claims());
        let described = found
            .faults
            .into_iter()
            .map(|it| (wording::incident(self, &it, wording::Tense::Present), it));
        let mut described = Vec::from_iter(described);
        described.sort_by_key(|(it, fault)| {
            (
                Reverse((it.severity, it.nodes.len(), it.seen_by.len())),
                it.since,
                fault.nodes[0],
            )
        });
        let (mut incidents, faults): (Vec<_>, Vec<_>) = described.into_iter().unzip();

        let mut nodes = self.rows(&faults);
        let mut notes = self.notes.clone();
        notes.extend(self.note_of_leftovers(&found.leftovers));
        notes.extend(self.note_of_waiting_pods(&faults));
        let (mut skipped, mut reach) = (self.skipped.clone(), reach::of(self, &faults));
        if let Some(focus) = focus {
            let shown = Vec::from_iter((0..faults.len()).filter(|it| faults[*it].concerns(focus)));
            for group in &mut reach.groups {
                group.incident = group.incident.and_then(|it| shown.binary_search(&it).ok());
            }
            let mut concerns = faults.iter().map(|it| it.concerns(focus));
            incidents.retain(|_| concerns.next().unwrap_or_default());
            nodes.retain(|it| it.name == self[focus].name);
            notes.extend(
                skipped
                    .drain(..)
                    .map(|it| format!("skipped {}: {}", it.source, it.reason)),
            );
        }
        notes.extend(notes_of_stopped_agents(&nodes));
        Ok(Overview {
            round_trips: self.round_trips(),
            schema: SCHEMA,
            time: self.time,
            incidents,
            nodes,
            skipped,
            notes,
            said_of_it: focus.map(|it| self.said_of(it)),
            report: focus.and_then(|it| self[it].report()?.whole.as_deref().cloned()),
            reach,
        })
    }

    pub(super) fn require(&self, node: &str) -> Result<NodeId> {
        self.find(node).with_context(|| {
            let names = || self.members.iter().map(|it| &it.name);
            match some_of(names().filter(|it| it.contains(node))) {
                similar if similar.is_empty() => {
                    format!("there is no node {node}, only {}", some_of(names()))
                }
                similar => format!("there is no node {node}; did you mean {similar}?"),
            }
        })
    }

    pub(super) fn rows(&self, faults: &[Fault<'_>]) -> Vec<NodeRow> {
        let mut involved = vec![None; self.members.len()];
        for claim in faults.iter().flat_map(|it| &it.claims) {
            involved[claim.by.index()] = Some(Standing::Affected);
        }
        for node in faults
            .iter()
            .filter(|it| it.blames())
            .flat_map(|it| &it.nodes)
        {
            involved[node.index()] = Some(Standing::AtFault);
        }
        let row = |id: NodeId| {
            let member = &self[id];
            // An incident on the node is more useful than its Node's condition.
            let trouble = (member.object.as_ref().and_then(|it| it.trouble.clone()))
                .filter(|_| involved[id.index()] != Some(Standing::AtFault));
            let (standing, reason) = match &member.presence {
                Presence::Stranger => (involved[id.index()]?, None),
                Presence::NotCovered(reason) => (Standing::NotCovered, Some(reason.to_string())),
                Presence::Silent(silence) => {
                    (Standing::Silent, Some(wording::silence(member, silence)))
                }
                Presence::Reported(report) if trouble.is_some() || report.doubt.is_some() => {
                    (Standing::NoVerdict, trouble.or(report.doubt.clone()))
                }
                Presence::Reported(report) if !report.findings.is_empty() => {
                    (Standing::Affected, None)
                }
                Presence::Reported(report) if report.checks.values().any(|it| *it == State::Ok) => {
                    (Standing::Healthy, None)
                }
                Presence::Reported(_) => (Standing::Unknown, None),
            };
            let mut addresses = member.addresses.clone();
            addresses.sort_unstable();
            addresses.dedup();
            let (report, mut traits) = (member.report(), traits::of(member));
            Some(NodeRow {
                why_unknown: report.map(|it| it.why_unknown.clone()).unwrap_or_default(),
                stopped_agent: report.and_then(|it| it.stopped_agent.clone()),
                round_trip_microseconds: report.and_then(|it| it.round_trip_microseconds),
                zone: traits.remove(traits::ZONE),
                pool: traits.remove(traits::POOL),
                name: member.name.clone(),
                addresses,
                standing: involved[id.index()].unwrap_or(standing),
                reason,
                checks: member
                    .report()
                    .map(|it| it.checks.clone())
                    .unwrap_or_default(),
            })
        };
        self.ids().filter_map(row).collect()
    }

    fn said_of(&self, node: NodeId) -> Vec<Saying> {
        let claims = self
            .claims()
            .into_iter()
            .filter(|it| it.about == node && it.names_a_peer());
        let saying = |(cause, claims): (&Name<Cause>, Vec<Claim<'_>>)| Saying {
            cause: cause.clone(),
            by: self.names(&distinct(claims.iter().map(|it| it.by))),
            example: claims
                .iter()
                .find_map(|it| Some(it.finding.text.as_ref()?.summary.to_string())),
        };
        grouped(claims, |it| &it.class().cause)
            .into_iter()
            .map(saying)
            .collect()
    }

    fn note_of_leftovers(&self, claims: &[Claim<'_>]) -> Option<String> {
        let (hosts, holders) = (
            distinct(claims.iter().map(|it| it.about)),
            distinct(claims.iter().map(|it| it.by)),
        );
        (!claims.is_empty()).then(|| {
            format!(
                "routes to hosts that are no longer Nodes ({}) remain on {}; restart the network plugin's agent there to clear them",
                some_of(self.names(&hosts)),
                plural(holders.len(), "node"),
            )
        })
    }

    fn note_of_waiting_pods(&self, faults: &[Fault<'_>]) -> Option<String> {
        let claims = faults.iter().flat_map(|it| &it.claims);
        let explained = distinct(
            claims
                .filter(|it| it.class().check == Check::Setup)
                .map(|it| it.by),
        );
        let waits = |id: &NodeId| {
            self[*id].report().is_some_and(|it| it.waiting_pods)
                && explained.binary_search(id).is_err()
        };
        let nodes = some_of(self.ids().filter(waits).map(|id| &self[id].name));
        (!nodes.is_empty())
            .then(|| format!("pods wait for a network on {nodes}, with no finding about the node"))
    }
}

fn notes_of_stopped_agents(nodes: &[NodeRow]) -> impl Iterator<Item = String> {
    let by_agent = grouped(nodes, |it| it.stopped_agent.clone());
    by_agent.into_iter().filter_map(|(agent, nodes)| {
        Some(format!(
            "{} is not running on {}, so nothing there follows changes in the cluster",
            agent?,
            some_of(nodes.iter().map(|it| &it.name))
        ))
    })
}
