//! Routes and rules, as `ip` prints them.

use std::fmt::Write;
use std::net::IpAddr;

use super::{Action, Decision, Hop, LOCAL_TABLE, MAIN_TABLE, Route, Rule, RuleAction, Tables};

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
        Action::Throw => format!("throw {to}{table}"),
        Action::Local => format!("local {to}{table}"),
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

fn rule_text(rule: &Rule) -> String {
    let from = rule.from.map_or("all".into(), |it| it.to_string());
    let not = if rule.is_inverted { "not " } else { "" };
    let mut text = format!("{}: {not}from {from}", rule.priority);
    let conditions = [
        rule.to.map(|it| format!("to {it}")),
        rule.mark.map(|it| format!("fwmark {it:#x}")),
        rule.entrance.as_ref().map(|it| format!("iif {it}")),
        rule.is_narrow.then(|| "…".into()),
    ];
    for condition in conditions.into_iter().flatten() {
        let _ = write!(text, " {condition}");
    }
    let _ = match rule.action {
        RuleAction::Lookup(MAIN_TABLE) => write!(text, " lookup main"),
        RuleAction::Lookup(LOCAL_TABLE) => write!(text, " lookup local"),
        RuleAction::Lookup(table) => write!(text, " lookup {table}"),
        RuleAction::Goto(priority) => write!(text, " goto {priority}"),
        RuleAction::Discard => write!(text, " unreachable"),
        RuleAction::Nothing => write!(text, " nop"),
    };
    text
}

/// The deciding rule or route, as the subject of a sentence.
pub fn decision_text(tables: &Tables, decision: &Decision) -> String {
    let route = decision.route.map(|it| route_text(tables, &it));
    match (decision.rule.as_ref().map(rule_text), route) {
        (Some(rule), Some(route)) => format!("the rule \"{rule}\", with the route \"{route}\","),
        (Some(rule), None) => format!("the rule \"{rule}\""),
        (None, Some(route)) => format!("the route \"{route}\""),
        (None, None) => "the lack of a rule that leads to the main table".into(),
    }
}
