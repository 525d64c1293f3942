//! Shows the result of `fleet` as text or as an HTML page. It only formats, and does no I/O.

mod html;
mod text;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

pub use self::html::{overview_page, timeline_page};
pub use self::text::{OverviewText, TimelineText};
use super::text::between;
use crate::base::text::{plural, roughly, some_of};
use crate::contract::report::State;
use crate::fleet::{Incident, NodeRow, Overview, Standing, Timeline, and_list};

/// The answer, in one line.
fn headline(overview: &Overview) -> String {
    let Overview {
        incidents,
        nodes,
        skipped,
        ..
    } = overview;
    let count = |standing| nodes.iter().filter(|it| it.standing == standing).count();
    let unseen = count(Standing::Silent) + count(Standing::NoVerdict);
    let all = nodes.len() - count(Standing::NotCovered);
    let scope = match (&overview.said_of_it, &nodes[..]) {
        (Some(_), [node]) => node.name.clone(),
        _ => plural(all, "node"),
    };
    let answer = match &incidents[..] {
        [] if overview.is_complete() => "no fault found".into(),
        [] if unseen == all => "no verdict".into(),
        [] if unseen > 0 => format!("no verdict on {unseen}, and no fault found on the others"),
        [] => format!(
            "no fault found, but {} could not be read",
            plural(skipped.len(), "source")
        ),
        [one] => format!("1 incident: {} {}", one.cause, place(one)),
        [worst, ..] => format!(
            "{} incidents, the worst {} {}",
            incidents.len(),
            worst.cause,
            place(worst)
        ),
    };
    format!("{scope}: {answer}")
}

fn history_headline(timeline: &Timeline) -> String {
    let open = timeline
        .incidents
        .iter()
        .filter(|it| it.until.is_none())
        .count();
    let nodes = plural(timeline.histories, "node");
    match timeline.incidents.len() {
        0 if timeline.is_whole() => format!("the history of {nodes} holds no incident"),
        0 => format!(
            "no verdict: some history is missing, and what was read of {nodes} shows no fault"
        ),
        count => format!(
            "the history of {nodes} holds {}, {open} still open",
            plural(count, "incident")
        ),
    }
}

/// Where an incident is, such as `on worker-7` or `between 40 and 260 nodes`.
fn place(incident: &Incident) -> String {
    let sizes = Vec::from_iter(incident.sides.iter().map(|it| it.nodes.len().to_string()));
    match (incident.at_fault(), sizes.is_empty()) {
        (_, false) => format!("between {} nodes", and_list(&sizes)),
        ([], _) => "in the cluster".into(),
        ([one], _) => format!("on {one}"),
        ([one, other], _) => format!("on {one} and {other}"),
        (many, _) => format!("on {} nodes", many.len()),
    }
}

fn clock(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

/// How long an incident has lasted, such as `for 4 min, since …`.
fn duration(incident: &Incident, until: Option<Timestamp>, now: Timestamp) -> String {
    let lasted = between(incident.since, until.unwrap_or(now)).max(Duration::from_secs(2));
    let (lasted, since) = (roughly(lasted), clock(incident.since));
    match until {
        Some(_) => format!("for {lasted} from {since}"),
        None => format!("for {lasted}, since {since}"),
    }
}

/// How many nodes have each standing, the worst first.
fn standings(nodes: &[NodeRow]) -> Vec<(Standing, usize)> {
    let mut counts = BTreeMap::new();
    for node in nodes {
        *counts.entry(node.standing).or_default() += 1;
    }
    counts.into_iter().collect()
}

/// The states of each check, such as `2 failed, 298 ok`.
fn checks(nodes: &[NodeRow]) -> Vec<(String, String)> {
    let mut counts = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for (check, state) in nodes.iter().flat_map(|it| &it.checks) {
        let order = [State::Failed, State::Degraded, State::Ok, State::Unknown];
        let rank = order.iter().position(|it| state == it);
        *counts
            .entry(check)
            .or_default()
            .entry((rank, state.to_string()))
            .or_default() += 1;
    }
    let line = |(check, states): (&_, &BTreeMap<(_, String), usize>)| {
        let states = Vec::from_iter(
            states
                .iter()
                .map(|((_, state), count)| format!("{count} {state}")),
        );
        (format!("{check}"), states.join(", "))
    };
    counts.iter().map(line).collect()
}

/// The nodes that have a reason, as names and the reason. Reasons that differ only in digits or in
/// the node's name share a line. This shortens the list, and decides nothing.
fn reasons(nodes: &[NodeRow]) -> Vec<(String, &str)> {
    let mut groups = BTreeMap::<_, (Vec<&str>, &str)>::new();
    for node in nodes {
        let Some(reason) = &node.reason else { continue };
        let mut general = reason.replace(&node.name, "");
        general.retain(|it| !it.is_ascii_digit());
        let key = (node.standing == Standing::NotCovered, general);
        groups
            .entry(key)
            .or_insert((Vec::new(), reason))
            .0
            .push(&node.name);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|((is_expected, _), (names, _))| (*is_expected, Reverse(names.len())));
    groups
        .into_iter()
        .map(|(_, (names, reason))| (some_of(names), reason))
        .collect()
}
