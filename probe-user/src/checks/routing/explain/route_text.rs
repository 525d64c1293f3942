//! What findings say of routes and rules.

use std::net::IpAddr;

pub use crate::base::tables::text::{decision_text, family, route_text};
use crate::base::tables::{Decision, Tables};
use crate::contract::report::Subject;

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

/// The rule or route to fix. All packets that it diverts are one finding.
pub fn decision_subject(decision: &Decision) -> Subject {
    match (&decision.rule, decision.route) {
        (Some(rule), _) => format!("rule {}", rule.priority).into(),
        (None, Some(route)) => Subject::Range(route.to),
        (None, None) => "rule for the main table".into(),
    }
}

pub fn decision_remedy(decision: &Decision, about: IpAddr) -> String {
    let family = family(about);
    match (&decision.rule, decision.route) {
        (Some(_), _) => format!(
            "exempt the pod network from that rule, or remove it; VPN clients and cloud network scripts add such rules; to list them: ip {family}rule"
        ),
        (None, Some(_)) => format!(
            "remove that route, or move its network out of the pods' range; to see its rivals: ip {family}route show table all match {about}"
        ),
        (None, None) => format!("ip {family}rule add pref 32766 lookup main"),
    }
}
