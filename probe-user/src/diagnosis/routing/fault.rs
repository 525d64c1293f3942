//! What a rule returns. Its text is written only if it is shown, as thousands of peers may
//! share one finding.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use crate::clock::Span;
use crate::diagnosis::{Cause, Impact, Key, Symptom};
use crate::observe::routing::{Action, Hop, MAIN_TABLE, Route, Streak, Tables};
use crate::report::Locus;
use crate::text::{plural, roughly};

pub struct Fault<'a> {
    pub cause: Cause,
    pub locus: Locus,
    pub seen: Span,
    text: Box<dyn Fn() -> FindingText + 'a>,
}

pub struct FindingText {
    pub subject: String,
    pub summary: String,
    pub evidence: Vec<String>,
    pub next: String,
}

impl<'a> Fault<'a> {
    pub fn new(
        cause: Cause,
        locus: Locus,
        seen: Span,
        text: impl Fn() -> FindingText + 'a,
    ) -> Self {
        Self {
            cause,
            locus,
            seen,
            text: Box::new(text),
        }
    }

    pub fn symptom(&self, key: Key, impact: Impact) -> Symptom {
        let FindingText {
            subject,
            summary,
            evidence,
            next,
        } = (self.text)();
        let Self {
            cause, locus, seen, ..
        } = *self;
        Symptom {
            key,
            explains: Vec::new(),
            seen,
            impact,
            cause,
            subject,
            locus,
            summary,
            evidence,
            next,
        }
    }
}

/// `41 packets dropped in 15 s`.
pub fn tally(streak: Streak, noun: &str, what: impl fmt::Display) -> String {
    let counted = format!("{} {what}", plural(streak.count, noun));
    match streak.span.length() {
        Duration::ZERO => counted,
        time => format!("{counted} in {}", roughly(time)),
    }
}

/// The option that `ip` needs for an address's family, with its space.
pub fn family(address: IpAddr) -> &'static str {
    if address.is_ipv6() { "-6 " } else { "" }
}

/// A route as `ip route` prints it.
pub fn route_text(tables: &Tables, route: &Route) -> String {
    let to = if route.to.prefix_len() == 0 {
        "default".into()
    } else {
        route.to.to_string()
    };
    let table = if route.table == MAIN_TABLE {
        String::new()
    } else {
        format!(" table {}", route.table)
    };
    match route.action {
        Action::Blackhole => format!("blackhole {to}{table}"),
        Action::Refuse => format!("unreachable {to}{table}"),
        Action::Forward(Hop {
            device, gateway, ..
        }) => {
            let via = gateway
                .map(|gateway| format!(" via {gateway}"))
                .unwrap_or_default();
            format!("{to}{via} dev {}{table}", tables.name_of(device))
        }
    }
}

/// Where packets for `address` go, as a sentence.
pub fn way_to(tables: &Tables, address: IpAddr) -> String {
    match tables.routes.lookup(address) {
        Some(route) => format!(
            "packets for {address} take the route \"{}\"",
            route_text(tables, route)
        ),
        None => format!("no route covers {address}"),
    }
}
