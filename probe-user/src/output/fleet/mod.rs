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
use crate::base::text::{clock, plural, roughly, some_of};
use crate::contract::reading::lenient::Name;
use crate::contract::report::{Check, State};
use crate::fleet::{
    BriefIncident, Gap, Incident, NodeRow, Overview, PastIncident, RoundTrips, Standing, Timeline,
    and_list,
};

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

/// Where an incident is, such as `on worker-7` or `between groups of 40 and 260 nodes`.
fn place(incident: &Incident) -> String {
    let sizes = Vec::from_iter(incident.sides.iter().map(|it| it.nodes.len().to_string()));
    match (incident.at_fault(), sizes.is_empty()) {
        (_, false) => format!("between groups of {} nodes", and_list(&sizes)),
        ([], _) => "in the cluster".into(),
        ([one], _) => format!("on {one}"),
        ([one, other], _) => format!("on {one} and {other}"),
        (many, _) => format!("on {} nodes", many.len()),
    }
}

/// How much of the past the answer covers.
fn coverage(timeline: &Timeline) -> Vec<String> {
    let Some(start) = timeline.sees_back_to else {
        return Vec::new();
    };
    let mut lines = vec![match timeline.window.since.is_some_and(|it| it < start) {
        true => format!(
            "it sees back only to {}, which is later than --since",
            clock(start)
        ),
        false => format!("it sees back to {}", clock(start)),
    }];
    let words = |Gap { node, since, until }: &Gap| {
        format!(
            "{node} for {} from {}",
            roughly(between(*since, *until)),
            clock(*since)
        )
    };
    if !timeline.gaps.is_empty() {
        lines.push(format!(
            "its gaps: {}",
            some_of(timeline.gaps.iter().map(words))
        ));
    }
    lines
}

/// As `peer_unreachable for 101 s, then peer_port_closed for 9 s`.
fn phases(past: &PastIncident, now: Timestamp) -> Option<String> {
    let ends = (past.phases.iter().skip(1).map(|it| it.since)).chain([past.until.unwrap_or(now)]);
    let phases = past.phases.iter().zip(ends);
    let words =
        phases.map(|(it, end)| format!("{} for {}", it.cause, roughly(between(it.since, end))));
    Some(Vec::from_iter(words).join(", then ")).filter(|it| !it.is_empty())
}

fn brief_duration(brief: &BriefIncident) -> String {
    let lasted = roughly(between(brief.since, brief.until));
    format!("for {lasted} from {}", clock(brief.since))
}

fn microseconds(count: u32) -> String {
    roughly(Duration::from_micros(count.into()))
}

fn round_trips(it: &RoundTrips) -> String {
    format!(
        "round trips take {} on the median of {}, and {} on the slowest, {}",
        microseconds(it.median_microseconds),
        plural(it.nodes, "node"),
        microseconds(it.slowest_microseconds),
        it.slowest_node
    )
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

/// The most common reason why nodes read `unknown`.
fn why_unknown<'a>(nodes: &'a [NodeRow], check: &Name<Check>) -> Option<&'a str> {
    let mut counts = BTreeMap::<&str, usize>::new();
    for reason in nodes.iter().filter_map(|it| it.why_unknown.get(check)) {
        *counts.entry(reason).or_default() += 1;
    }
    let (reason, _) = counts.into_iter().max_by_key(|(_, count)| *count)?;
    Some(reason).filter(|it| !it.is_empty())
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
    let line = |(check, states): (&&Name<Check>, &BTreeMap<(_, String), usize>)| {
        let states = Vec::from_iter(states.iter().map(|((_, state), count)| {
            match why_unknown(nodes, check) {
                Some(reason) if *state == State::Unknown.to_string() => {
                    format!("{count} {state} ({reason})")
                }
                _ => format!("{count} {state}"),
            }
        }));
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
