//! Incidents as bars along one axis of time.

use jiff::Timestamp;
use maud::{Markup, html};

use super::fate;
use crate::base::text::{clock, some_of};
use crate::fleet::Timeline;
use crate::output::fleet::place;
use crate::output::text::between;

/// Of brief symptoms and of gaps, each of which share one lane.
const MAX_MARKS: usize = 200;

pub fn chart(timeline: &Timeline) -> Markup {
    let Timeline {
        incidents,
        brief,
        gaps,
        time,
        ..
    } = timeline;
    let spans = incidents
        .iter()
        .map(|it| (it.incident.since, it.until.unwrap_or(*time)));
    let spans = spans.chain(brief.iter().map(|it| (it.since, it.until)));
    let Some((start, end)) = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) else {
        return html! {};
    };
    let length = between(start, end).as_secs_f64().max(1.0);
    let bar = |class: &str, since: Timestamp, until: Timestamp, title: String| {
        let share = |at| (100.0 * between(start, at).as_secs_f64() / length).min(100.0);
        let from = share(since).min(99.0);
        let width = (share(until) - from).clamp(1.0, 100.0 - from);
        html! { div class=(class) title=(title) style=(format!("left: {from:.1}%; width: {width:.1}%")) {} }
    };
    let gaps = gaps.iter().filter(|it| it.since < end && it.until > start);
    let gaps = Vec::from_iter(gaps.take(MAX_MARKS));
    html! {
        div.timeline {
            @for (index, past) in incidents.iter().enumerate() {
                @let (it, until) = (&past.incident, past.until.unwrap_or(*time));
                a href={ "#incident-" (index + 1) } { (index + 1) ". " (it.cause) " " (place(it)) }
                div.track {
                    (bar(fate(past.until), it.since, until, clock(it.since)))
                    @for phase in past.phases.iter().skip(1) {
                        (bar("phase", phase.since, until, phase.cause.to_string()))
                    }
                }
            }
            @if !brief.is_empty() {
                a href="#brief" { "ended before the hold" }
                div.track {
                    @for it in brief.iter().rev().take(MAX_MARKS) { (bar("degraded", it.since, it.until, it.cause.clone())) }
                }
            }
            @if !gaps.is_empty() {
                span { "not watched: " (some_of(gaps.iter().map(|it| &it.node))) }
                div.track { @for it in &gaps { (bar("gap", it.since, it.until, it.node.clone())) } }
            }
            span {}
            div.axis { span { (clock(start)) } span { (clock(end)) } }
        }
    }
}
