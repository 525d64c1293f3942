//! The fleet as one page that needs nothing else. It has no script, and its policy allows none.

mod incident;
mod matrix;
mod nodes;
mod timeline;

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::incident::{Card, card};
use self::matrix::matrix;
use self::nodes::class_of;
use super::{
    brief_duration, checks, coverage, duration, headline, history_headline, phases, reasons,
    round_trips, standings,
};
use crate::base::text::{clock, some_of};
use crate::fleet::{NodeRow, Overview, Skipped, Timeline};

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
                    (card(Card {
                        index,
                        incident: it,
                        word: &it.severity.to_string(),
                        lasted: duration(it, None, *time),
                        phases: None,
                        is_unfolded: index < UNFOLDED,
                    }))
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
                dl {
                    @for (check, states) in checks(nodes) { dt { (check) } dd { (states) } }
                    @if let Some(it) = &overview.round_trips { dt { "witnesses" } dd { (round_trips(it)) } }
                }
            }
        }
        (nodes::table(nodes, incidents))
    };
    page(&headline(overview), &mood, *time, body)
}

pub fn timeline_page(timeline: &Timeline) -> String {
    let Timeline {
        incidents, time, ..
    } = timeline;
    let body = html! {
        @for line in coverage(timeline) { p.coverage { (line) } }
        (timeline::chart(timeline))
        @for (index, past) in incidents.iter().enumerate() {
            (card(Card {
                index,
                incident: &past.incident,
                word: fate(past.until),
                lasted: duration(&past.incident, past.until, *time),
                phases: phases(past, *time),
                is_unfolded: index + UNFOLDED >= incidents.len(),
            }))
        }
        @if !timeline.brief.is_empty() {
            h2 #brief { "Ended before the hold, with no alarm" }
            ul.remarks {
                @for it in &timeline.brief {
                    li { code { (it.cause) } " " (brief_duration(it)) ", seen by " (some_of(&it.seen_by)) ". " (it.summary) }
                }
            }
        }
        @if let Some(it) = &timeline.round_trips { h2 { "The witnesses now" } p { (round_trips(it)) } }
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
