//! The fleet as one page that needs nothing else. It has no script, and its policy allows none.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{checks, clock, duration, headline, history_headline, place, reasons, standings};
use crate::base::text::{plural, some_of};
use crate::fleet::{Cell, Incident, NodeRow, Overview, Reach, Skipped, Standing, Timeline};
use crate::output::text::between;

const STYLE: &str = include_str!("page.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
/// Later incidents start folded.
const UNFOLDED: usize = 5;

pub fn overview_page(overview: &Overview) -> String {
    let Overview {
        incidents,
        nodes,
        time,
        ..
    } = overview;
    let mood = match incidents.first() {
        Some(worst) => worst.severity.to_string(),
        None if overview.is_complete() => "good".into(),
        None => "doubtful".into(),
    };
    let body = html! {
        ul.counts {
            @for (standing, count) in standings(nodes) {
                li class=(class_of(standing)) { b { (count) } " " (standing) }
            }
        }
        div.columns {
            div {
                @if !incidents.is_empty() { h2 { "Incidents" } }
                @for (index, it) in incidents.iter().enumerate() {
                    (incident(index, it, &it.severity.to_string(), &duration(it, None, *time), index < UNFOLDED))
                }
                @if let Some(sayings) = &overview.said_of_it {
                    h2 { "What the others say of it" }
                    @if sayings.is_empty() { p { "No finding names it." } }
                    @for it in sayings {
                        p { code { (it.cause) } " " (some_of(&it.by)) @if let Some(text) = &it.example { ": " (text) } }
                    }
                }
                @if let Some(report) = &overview.report {
                    h2 { "Its own findings" }
                    @if report.findings.is_empty() { p { "None." } }
                    @for it in &report.findings { p { code { (it.cause) } " " (it.summary) } }
                }
                (remarks(nodes, &overview.skipped, &overview.notes))
            }
            div {
                h2 { "Who reaches whom" }
                (matrix(&overview.reach))
                h2 { "Checks" }
                dl { @for (check, states) in checks(nodes) { dt { (check) } dd { (states) } } }
            }
        }
        details {
            summary { "Each node" }
            table.nodes {
                tr { th { "Node" } th { "Addresses" } th { "Standing" } th { "Checks" } }
                @for node in nodes { (row(node)) }
            }
        }
    };
    page(&headline(overview), &mood, *time, body)
}

pub fn timeline_page(timeline: &Timeline) -> String {
    let Timeline {
        incidents, time, ..
    } = timeline;
    let start = incidents.first().map_or(*time, |it| it.incident.since);
    let end = incidents
        .iter()
        .map(|it| it.until.unwrap_or(*time))
        .max()
        .unwrap_or(*time);
    let share =
        |at| 100.0 * between(start, at).as_secs_f64() / between(start, end).as_secs_f64().max(1.0);
    let body = html! {
        @if !incidents.is_empty() {
            div.timeline {
                @for (index, past) in incidents.iter().enumerate() {
                    @let (it, from) = (&past.incident, share(past.incident.since).min(99.0));
                    @let width = (share(past.until.unwrap_or(*time)) - from).clamp(1.0, 100.0 - from);
                    a href={ "#incident-" (index + 1) } { (index + 1) ". " (it.cause) " " (place(it)) }
                    div.track { div class=(fate(past.until)) style=(format!("margin-left: {from:.1}%; width: {width:.1}%")) {} }
                }
                span {}
                div.axis { span { (clock(start)) } span { (clock(end)) } }
            }
        }
        @for (index, past) in incidents.iter().enumerate() {
            (incident(index, &past.incident, fate(past.until), &duration(&past.incident, past.until, *time), index + UNFOLDED >= incidents.len()))
        }
        (remarks(&timeline.silent, &timeline.skipped, &timeline.notes))
    };
    page(&history_headline(timeline), "", *time, body)
}

fn fate(until: Option<Timestamp>) -> &'static str {
    until.map_or("open", |_| "closed")
}

fn page(title: &str, mood: &str, time: Timestamp, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header class=(mood) {
                    h1 { (title) }
                    p { "netvitals " (env!("CARGO_PKG_VERSION")) ", as of " (clock(time)) }
                }
                (body)
            }
        }
    };
    page.into_string() + "\n"
}

fn incident(index: usize, incident: &Incident, word: &str, lasted: &str, is_open: bool) -> Markup {
    html! {
        details id={ "incident-" (index + 1) } class={ "incident " (word) } open[is_open] {
            summary {
                span.number { (index + 1) }
                span.word { (word) } " "
                code { (incident.cause) } " " (place(incident))
                small { (lasted) }
            }
            p.summary { (incident.summary) }
            ul { @for line in &incident.evidence { li { (line) } } }
            p.next { b { "Next: " } (incident.next) }
            @if !incident.at_fault().is_empty() { (names("At fault", incident.at_fault())) }
            (names("Seen by", &incident.seen_by))
        }
    }
}

fn names(title: &str, names: &[String]) -> Markup {
    html! {
        @if names.len() > 4 {
            details.names { summary { (title) ": " (plural(names.len(), "node")) } (names.join(", ")) }
        } @else {
            div.names { (title) ": " (names.join(", ")) }
        }
    }
}

fn remarks(nodes: &[NodeRow], skipped: &[Skipped], notes: &[String]) -> Markup {
    let reasons = reasons(nodes);
    html! {
        @if reasons.len() + skipped.len() + notes.len() > 0 {
            h2 { "Remarks" }
            ul.remarks {
                @for (names, reason) in reasons { li { "No verdict from " b { (names) } ": " (reason) } }
                @for it in skipped { li { "Skipped " b { (it.source) } ": " (it.reason) } }
                @for note in notes { li { (note) } }
            }
        }
    }
}

fn matrix(Reach { groups, cells }: &Reach) -> Markup {
    // There are never more groups than letters.
    let letters = || ('A'..='Z').zip(groups);
    html! {
        table.reach {
            tr {
                th.corner { "from ↓  to →" }
                @for (letter, group) in letters() { th scope="col" title=(group.name) { (letter) } }
            }
            @for ((letter, from), row) in letters().zip(cells) {
                tr {
                    th scope="row" title=(from.examples) {
                        b { (letter) } " " (from.name)
                        @if let Some(index) = from.incident {
                            " " a.number href={ "#incident-" (index + 1) } { (index + 1) }
                        }
                    }
                    @for (it, to) in row.iter().zip(groups) {
                        @let (class, text) = cell(*it, from.size);
                        td class=(class) title={ (from.name) " to " (to.name) } { (text) }
                    }
                }
            }
        }
        p.legend {
            span.lost { "✕" } " lost " span.impaired { "~" } " some packets lost "
            span.fine { "·" } " no finding " span.unknown { "?" } " not known"
            br;
            "A number counts the row's nodes that have lost a node of the column."
        }
    }
}

fn cell(cell: Cell, nodes: usize) -> (&'static str, String) {
    match (cell, nodes) {
        (Cell::Same, _) => ("same", String::new()),
        (Cell::NoFinding, _) => ("fine", "·".into()),
        (Cell::Unknown, _) => ("unknown", "?".into()),
        (Cell::Impaired(_), 1) => ("impaired", "~".into()),
        (Cell::Impaired(count), _) => ("impaired", format!("~{count}")),
        (Cell::Lost(_), 1) => ("lost", "✕".into()),
        (Cell::Lost(count), _) if count * 2 < nodes => ("lost few", count.to_string()),
        (Cell::Lost(count), _) => ("lost", count.to_string()),
    }
}

fn class_of(standing: Standing) -> &'static str {
    match standing {
        Standing::AtFault => "failed",
        Standing::Affected => "degraded",
        Standing::Healthy => "good",
        Standing::Silent | Standing::NoVerdict | Standing::Unknown | Standing::NotCovered => {
            "doubtful"
        }
    }
}

fn row(node: &NodeRow) -> Markup {
    let checks = Vec::from_iter(
        node.checks
            .iter()
            .map(|(check, state)| format!("{check} {state}")),
    );
    html! {
        tr {
            td { (node.name) }
            td { (some_of(&node.addresses)) }
            td class=(class_of(node.standing)) { (node.standing) }
            td { (checks.join(", ")) @if let Some(reason) = &node.reason { div { (reason) } } }
        }
    }
}
