//! One incident, with the runbook's entry for its cause.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::base::text::{plural, shortened};
use crate::contract::reading::lenient::Name;
use crate::contract::report::Cause;
use crate::fleet::Incident;
use crate::output::fleet::place;

/// The table of nodes has the rest.
const NAMES_SHOWN: usize = 6;
/// In a next step, a clause that begins with one of these is set as a command. That changes only its look.
const PROGRAMS: [&str; 20] = [
    "kubectl",
    "netvitals",
    "ip",
    "bridge",
    "nft",
    "iptables",
    "iptables-save",
    "ip6tables",
    "sysctl",
    "systemctl",
    "journalctl",
    "tracepath",
    "tcpdump",
    "ethtool",
    "conntrack",
    "crictl",
    "etcdctl",
    "kubeadm",
    "ss",
    "wg",
];

pub struct Card<'a> {
    pub index: usize,
    pub incident: &'a Incident,
    /// Its severity, or whether it is open.
    pub word: &'a str,
    pub lasted: String,
    pub phases: Option<String>,
    pub is_unfolded: bool,
}

pub fn badge(index: usize) -> Markup {
    html! { a.number href={ "#incident-" (index + 1) } title={ "Incident " (index + 1) } { (index + 1) } }
}

pub fn card(
    Card {
        index,
        incident,
        word,
        lasted,
        phases,
        is_unfolded,
    }: Card<'_>,
) -> Markup {
    html! {
        details class={ "incident " (word) } open[is_unfolded] {
            summary {
                span.number { (index + 1) }
                span.word { (word) } " "
                code { (incident.cause) } " " (place(incident))
                small { (incident.check) ", " (lasted) }
            }
            // A browser unfolds whatever hides a link's target, so the target lies inside.
            div id={ "incident-" (index + 1) } {
                p.summary { (incident.summary) }
                ul {
                    @if let Some(phases) = phases { li { "it was " (phases) } }
                    @for line in &incident.evidence { li { (line) } }
                }
                p.next { b { "Next: " } (with_commands(&incident.next)) }
                (names("At fault", incident.at_fault()))
                (names("Seen by", &incident.seen_by))
                @if let Name::Known(cause) = incident.cause {
                    details.runbook {
                        summary { "What " code { (cause) } " means, and how to confirm and fix it" }
                        (runbook(cause))
                    }
                }
            }
        }
    }
}

fn names(title: &str, names: &[String]) -> Markup {
    html! {
        @if !names.is_empty() {
            div.names {
                (title) @if names.len() > NAMES_SHOWN { " (" (plural(names.len(), "node")) ")" }
                ": " (shortened(names, NAMES_SHOWN))
            }
        }
    }
}

fn with_commands(step: &str) -> Markup {
    let clauses = step
        .split_inclusive("; ")
        .flat_map(|it| it.split_inclusive(": "))
        .flat_map(|it| it.split_inclusive(", "))
        .flat_map(|it| match it.split_once(' ') {
            Some((word @ ("or" | "and" | "then"), rest)) => [&it[..=word.len()], rest],
            _ => ["", it],
        });
    let is_command = |it: &str| {
        it.split_once(' ')
            .is_some_and(|(word, _)| PROGRAMS.contains(&word))
    };
    html! {
        @for clause in clauses {
            @let words = clause.trim_end_matches([' ', ';', ':', ',']);
            @if is_command(words) { kbd { (words) } (clause[words.len()..]) } @else { (clause) }
        }
    }
}

/// The text is the project's own. Its links lead to other pages of the manual, and are left out.
fn runbook(cause: Cause) -> Markup {
    let is_link = |it: &Event<'_>| {
        matches!(
            it,
            Event::Start(Tag::Link { .. }) | Event::End(TagEnd::Link)
        )
    };
    let events = Parser::new_ext(cause.runbook(), Options::ENABLE_TABLES).filter(|it| !is_link(it));
    let mut text = String::new();
    pulldown_cmark::html::push_html(&mut text, events);
    PreEscaped(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_set_apart_and_stay_text() {
        let step = "on n1: look at the link; if it is up: ip link show '<b>', or kubectl get nodes";
        assert_eq!(
            with_commands(step).into_string(),
            "on n1: look at the link; if it is up: <kbd>ip link show '&lt;b&gt;'</kbd>, or <kbd>kubectl get nodes</kbd>"
        );
    }
}
