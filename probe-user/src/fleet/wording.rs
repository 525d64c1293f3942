//! Writes an incident: who is at fault, why, and what to do.

use std::collections::BTreeSet;

use super::claim::{Claim, Fault, Shape, distinct, grouped};
use super::member::{Member, NodeId, Presence};
use super::{Fleet, Incident, Kind, Severity, Side, Silence, Trait, traits};
use crate::base::text::{plural, shell_word, some_of};
use crate::contract::report::{Cause, Effect, Loss};

/// Up to this many nodes at fault get advice of their own.
const ADVISED: usize = 3;

/// Whether an incident is open or from a history. A Node's present state is no evidence for the latter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tense {
    Present,
    Past,
}

struct Context<'a> {
    fleet: &'a Fleet,
    fault: &'a Fault<'a>,
    /// The witnesses that are not at fault.
    others: Vec<NodeId>,
}

pub fn incident(fleet: &Fleet, fault: &Fault<'_>, tense: Tense) -> Incident {
    let witnesses = fault.witnesses();
    let others = witnesses
        .iter()
        .copied()
        .filter(|it| !fault.has(*it))
        .collect();
    let context = Context {
        fleet,
        fault,
        others,
    };
    let sides = context.sides();
    let shared = match &sides[..] {
        [smaller, _] => smaller.shared.clone(),
        [] if fault.shape != Shape::Paths || fault.nodes.len() > 2 => {
            traits::setting_apart(fleet, &fault.nodes, None)
        }
        _ => Vec::new(),
    };

    let mut evidence = Vec::from_iter(context.direction());
    evidence.extend(sides.iter().map(side));
    evidence.extend(context.hidden_sides());
    if sides.is_empty() && !shared.is_empty() {
        let (count, them) = (
            fault.nodes.len(),
            if fault.nodes.len() == 1 { "it" } else { "them" },
        );
        evidence.push(format!("what sets {them} apart: {}", list(&shared, count)));
    }
    evidence.extend(context.root_evidence());
    evidence.extend(context.presence().filter(|_| tense == Tense::Present));
    evidence.extend(context.other_causes());
    Incident {
        check: fault.root.class().check.clone(),
        cause: fault.root.class().cause.clone(),
        severity: context.severity(),
        kind: match fault.shape {
            Shape::Own | Shape::Service => Kind::Node,
            Shape::Down | Shape::CutOff => Kind::Unreachable,
            Shape::Split(_) => Kind::Split,
            Shape::Paths => Kind::Path,
            Shape::Shared => Kind::Shared,
        },
        nodes: fleet.names(&fault.nodes),
        seen_by: fleet.names(&witnesses),
        since: fault.since(),
        summary: context.summary(&sides),
        next: (context.advice_for_each()).unwrap_or_else(|| context.next(&shared)),
        shared,
        sides,
        evidence,
    }
}

pub fn silence(member: &Member, silence: &Silence) -> String {
    match member.is_not_ready() {
        true => format!("it is NotReady, and {}", silence.reason()),
        false => silence.reason().into(),
    }
}

/// `a, b and c`.
pub fn and_list(items: &[String]) -> String {
    match items {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

fn list(shared: &[Trait], of: usize) -> String {
    let words = |it: &Trait| {
        let words = format!("{} {}", it.name, it.value);
        match (it.nodes == of, it.others) {
            (true, 0) => words.trim_end().to_owned(),
            (_, others) => format!(
                "{} ({} of {of}, and {})",
                words.trim_end(),
                it.nodes,
                plural(others, "other")
            ),
        }
    };
    Vec::from_iter(shared.iter().map(words)).join(", ")
}

fn side(side: &Side) -> String {
    let (size, nodes) = (side.nodes.len(), some_of(&side.nodes));
    match &side.shared[..] {
        [] => format!("a side of {size}: {nodes}"),
        shared => format!("a side of {size}, all with {}: {nodes}", list(shared, size)),
    }
}

impl Context<'_> {
    fn name(&self, node: NodeId) -> &str {
        &self.fleet[node].name
    }

    fn some(&self, nodes: &[NodeId]) -> String {
        some_of(nodes.iter().map(|it| self.name(*it)))
    }

    /// The nodes at fault, by name or as a count.
    fn culprits(&self) -> String {
        match (&self.fault.nodes[..], self.fleet.expected().count()) {
            ([one], _) => self.name(*one).into(),
            ([one, other], _) => format!("{} and {}", self.name(*one), self.name(*other)),
            (many, all)
                if many.len() == all
                    && many.iter().all(|it| self.fleet[*it].report().is_some()) =>
            {
                format!("all {all} nodes")
            }
            (many, _) => plural(many.len(), "node"),
        }
    }

    fn sides(&self) -> Vec<Side> {
        let Shape::Split(sides) = &self.fault.shape else {
            return Vec::new();
        };
        let side = |nodes: &Vec<NodeId>| {
            let others = Vec::from_iter(sides.iter().filter(|it| *it != nodes).flatten().copied());
            Side {
                nodes: self.fleet.names(nodes),
                shared: traits::setting_apart(self.fleet, nodes, Some(&others)),
            }
        };
        sides.iter().map(side).collect()
    }

    fn severity(&self) -> Severity {
        let Fault {
            shape,
            claims,
            root,
            ..
        } = self.fault;
        let has_failed = |it: &Claim<'_>| {
            it.class().has_failed
                && (self.fault.has(it.by) && !it.names_a_peer() || !it.is_routing())
        };
        let is_widely_lost = match shape {
            Shape::Down | Shape::Split(_) => true,
            Shape::CutOff | Shape::Own => {
                root.is_routing() && self.others.len() >= self.fleet.many()
            }
            Shape::Paths | Shape::Service | Shape::Shared => false,
        };
        match claims.iter().any(has_failed)
            || (is_widely_lost && root.effect().loss() == Loss::Total)
        {
            true => Severity::Failed,
            false => Severity::Degraded,
        }
    }

    /// What is lost, as the subject of a sentence.
    fn lost(&self) -> &'static str {
        match self.fault.root.effect() {
            Effect::HostSilent => "nothing passes",
            Effect::LargePacketsLost => "large packets are lost",
            Effect::SomePacketsLost => "some packets are lost",
            Effect::LacksEntry => "routes or their entries are missing",
            _ if self.fault.root.class().cause == Cause::TunnelTcpBlocked => {
                "pods' TCP does not pass"
            }
            Effect::Unknown => "something is wrong",
            _ => "pods' packets do not pass",
        }
    }

    fn summary(&self, sides: &[Side]) -> String {
        let Fault {
            shape,
            nodes,
            root,
            claims,
        } = self.fault;
        let (who, lost) = (self.culprits(), self.lost());
        let own_words = || match &root.finding.text {
            Some(text) => text.summary.to_string(),
            None => format!("{} ({})", root.class().cause, root.finding.subject),
        };
        let peers = || {
            let ends = claims.iter().flat_map(|it| [it.by, it.about]);
            let peers = distinct(ends.filter(|it| !self.fault.has(*it)));
            match (
                &peers[..],
                claims
                    .iter()
                    .any(|it| it.loses_everyone() && self.fault.has(it.by)),
            ) {
                (_, true) => "any other node".into(),
                ([one], _) => self.name(*one).to_owned(),
                (many, _) => plural(many.len(), "other node"),
            }
        };
        match shape {
            Shape::Own if nodes.len() == 1 => format!("{who}: {}", own_words()),
            Shape::Own => format!(
                "{who} have the same fault; on {}: {}",
                self.name(root.by),
                own_words()
            ),
            Shape::Shared => format!("{}; seen on {who}", own_words()),
            Shape::Service => format!(
                "the fault is on {who}; {} says: {}",
                self.name(root.by),
                own_words()
            ),
            Shape::Down if root.effect() == Effect::HostSilent => {
                let is = if nodes.len() == 1 { "is" } else { "are" };
                format!("{who} {is} down or off the network")
            }
            Shape::CutOff if nodes.len() >= self.fleet.expected().count().max(2) => {
                format!("{lost} between any two of the {} nodes", nodes.len())
            }
            Shape::Down | Shape::CutOff => format!("{lost} between {who} and {}", peers()),
            Shape::Split(_) => {
                let group = |side: &Side| match side.shared.first() {
                    Some(it) => format!(
                        "a group of {} ({} {})",
                        plural(side.nodes.len(), "node"),
                        it.name,
                        it.value
                    ),
                    None => format!("a group of {}", plural(side.nodes.len(), "node")),
                };
                let groups = Vec::from_iter(sides.iter().map(group));
                format!("the cluster is split: {lost} between {}", and_list(&groups))
            }
            Shape::Paths => {
                let pair = |it: &Claim<'_>| (it.by.min(it.about), it.by.max(it.about));
                let pairs =
                    BTreeSet::from_iter(claims.iter().filter(|it| it.names_a_peer()).map(pair));
                match (pairs.len(), traits::within(self.fleet, claims)) {
                    (1, _) => format!(
                        "{lost} between {} and {}",
                        self.name(pair(root).0),
                        self.name(pair(root).1)
                    ),
                    (count, Some(place)) => format!(
                        "{lost} between nodes of the same {place}, on {count} paths among {who}"
                    ),
                    (count, None) => format!("{lost} on {count} paths among {who}"),
                }
            }
        }
    }

    /// A node that has lost a peer and still hears it knows which way the fault lies.
    fn direction(&self) -> Option<String> {
        let Fault { shape, claims, .. } = self.fault;
        let one_way = || claims.iter().filter(|it| it.class().is_one_way);
        let first = one_way().next()?;
        let (from, to) = match shape {
            Shape::Paths if one_way().all(|it| (it.by, it.about) == (first.by, first.about)) => {
                (self.name(first.by).into(), self.name(first.about).into())
            }
            Shape::CutOff | Shape::Split(_) if one_way().all(|it| self.fault.has(it.by)) => {
                (self.culprits(), "the others".into())
            }
            Shape::CutOff | Shape::Split(_) if one_way().all(|it| !self.fault.has(it.by)) => {
                ("the others".into(), self.culprits())
            }
            _ => return None::<String>,
        };
        let (from, to): (String, String) = (from, to);
        Some(format!(
            "it is one-way: packets from {from} to {to} are lost, and those the other way arrive"
        ))
    }

    /// A warning if the lists of lost peers were cut short, since a further split may then be hidden.
    fn hidden_sides(&self) -> Option<String> {
        let Shape::Split(sides) = &self.fault.shape else {
            return None;
        };
        let is_cut = |id: &NodeId| self.fleet[*id].report().is_some_and(|it| it.has_omitted);
        let may_hide = sides.iter().all(|side| side.iter().any(is_cut));
        may_hide.then(|| "the nodes list only some of the peers that they have lost, so a side may be split again".into())
    }

    fn root_evidence(&self) -> Vec<String> {
        let Fault { shape, root, .. } = self.fault;
        let Some(text) = &root.finding.text else {
            return Vec::new();
        };
        let mut lines = match shape {
            Shape::Own | Shape::Service | Shape::Shared => text
                .evidence
                .iter()
                .take(4)
                .map(ToString::to_string)
                .collect(),
            _ => vec![format!("{} says: {}", self.name(root.by), text.summary)],
        };
        let peer = &self.fleet[root.about];
        if root.names_a_peer() && !matches!(peer.presence, Presence::Stranger) {
            lines.extend(
                root.finding
                    .subject
                    .host()
                    .map(|address| format!("{address} is {}", peer.name)),
            );
        }
        lines
    }

    fn presence(&self) -> Option<String> {
        let silent = self
            .fault
            .nodes
            .iter()
            .filter_map(|id| match &self.fleet[*id].presence {
                Presence::Silent(it) => Some((*id, silence(&self.fleet[*id], it))),
                Presence::Stranger => Some((*id, "no node that was asked has this address".into())),
                Presence::NotCovered(reason) => Some((*id, reason.to_string())),
                Presence::Reported(_) => None,
            });
        let (nodes, reasons): (Vec<_>, Vec<_>) = silent.unzip();
        Some(format!(
            "no report from {}: {}",
            self.some(&nodes),
            reasons.first()?
        ))
    }

    /// The other causes that this fault explains, so that nobody investigates them separately.
    fn other_causes(&self) -> Vec<String> {
        let Fault { root, claims, .. } = self.fault;
        let others = claims
            .iter()
            .filter(|it| it.class().cause != root.class().cause);
        let line = |(cause, claims): (_, Vec<&Claim<'_>>)| {
            format!(
                "it shows as {cause} on {}",
                self.some(&distinct(claims.iter().map(|it| it.by)))
            )
        };
        grouped(others, |it| &it.class().cause)
            .into_iter()
            .take(6)
            .map(line)
            .collect()
    }

    /// Where the root cause is on a few nodes and the advice differs, that for each of them.
    fn advice_for_each(&self) -> Option<String> {
        let Fault {
            shape,
            nodes,
            root,
            claims,
        } = self.fault;
        let advice = |node: &NodeId| {
            let is_about_it = |it: &&Claim<'_>| match shape {
                Shape::Own => it.by == *node,
                _ => it.about == *node && it.by == root.by,
            };
            let alike = claims
                .iter()
                .filter(|it| it.class().cause == root.class().cause);
            let claim = alike
                .filter(is_about_it)
                .find(|it| it.finding.text.is_some())?;
            Some((claim.by, claim.finding.text.as_ref()?.next.to_string()))
        };
        if !matches!(shape, Shape::Own | Shape::Service) || nodes.len() > ADVISED {
            return None;
        }
        let each: Vec<_> = nodes.iter().map(advice).collect::<Option<_>>()?;
        let line = |(by, advice): &(NodeId, String)| match shape {
            Shape::Own => format!("on {}: {advice}", self.name(*by)),
            _ => advice.clone(),
        };
        let differs = each.iter().any(|it| it.1 != each[0].1);
        differs.then(|| Vec::from_iter(each.iter().map(line)).join("; and "))
    }

    fn next(&self, shared: &[Trait]) -> String {
        let Fault {
            shape,
            nodes,
            root,
            claims,
        } = self.fault;
        let (first, witness) = (&self.fleet[nodes[0]], self.name(root.by));
        let advice = match &root.finding.text {
            // The node's own first step is for someone who cannot see the other nodes.
            Some(text) => (text.next_per_peer.as_ref())
                .filter(|_| root.loses_everyone())
                .unwrap_or(&text.next)
                .to_string(),
            None => format!("netvitals fleet {}", shell_word(witness)),
        };
        let in_common = match shared.first() {
            Some(it) => format!("{} {}", it.name, it.value),
            None => "what they have in common".into(),
        };
        let describe = match first.presence {
            Presence::Stranger => format!(
                "kubectl get nodes -o wide | grep -wF {}",
                shell_word(&first.name)
            ),
            _ => format!("kubectl describe node {}", shell_word(&first.name)),
        };
        let is_everyone = nodes.len() >= self.fleet.expected().count();
        match (shape, root.effect()) {
            (Shape::Shared, _) => advice,
            (Shape::Own, _) if nodes.len() == 1 => format!("on {witness}: {advice}"),
            (Shape::Own, _) if nodes.len() == 2 || shared.is_empty() => {
                format!("on each of them, as on {witness}: {advice}")
            }
            (Shape::Own, _) => {
                format!("suspect what came with {in_common}; on {witness}: {advice}")
            }
            (Shape::Down | Shape::CutOff, Effect::LacksEntry) => format!(
                "see that the network plugin's agent runs on {} and has announced it; {describe}",
                first.name
            ),
            (Shape::Split(_) | Shape::Paths, Effect::LacksEntry) => format!(
                "see that the network plugin's agents reach each other or the API server (with BGP, TCP 179); {witness} advises: {advice}"
            ),
            (Shape::Down, Effect::HostSilent) if nodes.len() == 1 => {
                format!("look at its console, power and uplink; {describe}")
            }
            (Shape::Down, Effect::HostSilent) => format!(
                "they went together, so look at {in_common}: power, switch, routes, or a scale-down; {describe}"
            ),
            (Shape::Split(_), Effect::HostSilent) => format!(
                "look at the routes and links between the sides; {witness} advises: {advice}"
            ),
            (Shape::Split(_), Effect::PodsSilent) => format!(
                "look for a firewall or security group between the sides; {witness} advises: {advice}"
            ),
            (Shape::CutOff, Effect::PodsSilent) if is_everyone && nodes.len() > 1 => format!(
                "no node is spared, so look at what all share: the security group, the hypervisor, the image; {witness} advises: {advice}"
            ),
            (Shape::CutOff | Shape::Down, Effect::PodsSilent) => format!(
                "look at what filters the traffic of {}, such as a security group; {witness} advises: {advice}",
                self.culprits()
            ),
            (Shape::Paths, Effect::PodsSilent) if traits::within(self.fleet, claims).is_some() => {
                format!(
                    "neighbors may be sent pods' packets without a tunnel, so look for a check of source addresses in the network; {witness} advises: {advice}"
                )
            }
            _ => format!("{witness} advises: {advice}"),
        }
    }
}
