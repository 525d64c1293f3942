//! Policy rules, and the route that the kernel chooses by them.
//!
//! The choice is computed here, because the kernel's own answer would not name the rule.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Action, LOCAL_TABLE, MAIN_TABLE, Route, Tables};

/// The ingress device that rules see for the host's own packets.
pub const FROM_THE_HOST: &str = "lo";
const DEFAULT_TABLE: u32 = 253;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub ipv6: bool,
    pub priority: u32,
    pub from: Option<IpNet>,
    pub to: Option<IpNet>,
    /// The device that a packet came in on: `iif`.
    pub entrance: Option<String>,
    /// The bits that a packet's mark must have set. Packets are taken to have no mark.
    pub mark: Option<u32>,
    /// True if the rule matches on a port, a protocol, a user or the like, and so leaves most
    /// packets alone.
    pub is_narrow: bool,
    pub is_inverted: bool,
    /// `suppress_prefixlength`: routes of this length or shorter do not count.
    pub suppresses: Option<u8>,
    pub action: RuleAction,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuleAction {
    Lookup(u32),
    Goto(u32),
    /// `blackhole`, `unreachable` or `prohibit`.
    Discard,
    #[default]
    Nothing,
}

/// The rules of one address family, by priority.
#[derive(Clone, Debug)]
pub struct Rules(Vec<Rule>);

/// A packet that is to be routed.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    /// `None` until the host has chosen a source address.
    pub from: Option<IpAddr>,
    pub to: IpAddr,
    pub entrance: &'a str,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    /// The rule that decided, unless it is one of the kernel's default rules.
    pub rule: Option<Rule>,
    /// `None` if a rule discards the packet, or no table has a route.
    pub route: Option<Route>,
}

impl Rule {
    pub fn to_table(ipv6: bool, priority: u32, table: u32) -> Self {
        let action = RuleAction::Lookup(table);
        Self {
            ipv6,
            priority,
            action,
            ..Self::default()
        }
    }

    /// True for the three rules that every host starts with, at any priority.
    fn is_plain(&self) -> bool {
        let is_lookup_of = |table| *self == Self::to_table(self.ipv6, self.priority, table);
        [LOCAL_TABLE, MAIN_TABLE, DEFAULT_TABLE]
            .into_iter()
            .any(is_lookup_of)
    }

    fn matches(&self, query: Query<'_>) -> bool {
        let has_source = |range: IpNet| query.from.is_some_and(|it| range.contains(&it));
        let fits = self.from.is_none_or(has_source)
            && self.to.is_none_or(|range| range.contains(&query.to))
            && self
                .entrance
                .as_ref()
                .is_none_or(|name| name == query.entrance)
            && self.mark.is_none_or(|bits| bits == 0)
            && !self.is_narrow;
        fits != self.is_inverted
    }
}

impl Rules {
    pub(super) fn none() -> Self {
        Self(Vec::new())
    }

    /// What a kernel without policy routing does.
    pub(super) fn usual(ipv6: bool) -> Self {
        let usual = [(0, LOCAL_TABLE), (32766, MAIN_TABLE)];
        Self(
            usual
                .map(|(priority, table)| Rule::to_table(ipv6, priority, table))
                .into(),
        )
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Rule> {
        self.0.iter()
    }

    pub(super) fn add(&mut self, rule: Rule) -> bool {
        let end = self.0.partition_point(|it| it.priority <= rule.priority);
        let mut equals = self.0[..end]
            .iter()
            .rev()
            .take_while(|it| it.priority == rule.priority);
        let is_new = !equals.any(|it| *it == rule);
        if is_new {
            self.0.insert(end, rule);
        }
        is_new
    }

    pub(super) fn remove(&mut self, rule: &Rule) {
        self.0.retain(|it| it != rule);
    }

    /// True if the main table alone decides for other hosts' addresses.
    pub fn are_plain(&self) -> bool {
        let has_main = self
            .iter()
            .any(|it| it.action == RuleAction::Lookup(MAIN_TABLE));
        has_main && self.iter().all(Rule::is_plain)
    }
}

impl Decision {
    pub fn is_local(&self) -> bool {
        self.route
            .is_some_and(|route| route.action == Action::Local)
    }

    pub fn device(&self) -> Option<crate::base::net::Ifindex> {
        self.route?.device()
    }
}

impl Tables {
    pub fn decide(&self, query: Query<'_>) -> Decision {
        let mut resume_at = 0;
        for rule in self.rules(query.to.is_ipv6()).iter() {
            if rule.priority < resume_at || !rule.matches(query) {
                continue;
            }
            let route = match rule.action {
                RuleAction::Nothing => continue,
                RuleAction::Goto(priority) => {
                    resume_at = priority;
                    continue;
                }
                RuleAction::Discard => None,
                RuleAction::Lookup(table) => match self.route_in(table, query.to) {
                    Some(route) if !is_passed_over(rule, &route) => Some(route),
                    _ => continue,
                },
            };
            let rule = (!rule.is_plain()).then(|| rule.clone());
            return Decision { rule, route };
        }
        Decision::default()
    }

    /// The route of the host's own packets.
    pub fn host_route_to(&self, to: IpAddr) -> Option<Route> {
        if self.rules(to.is_ipv6()).are_plain() {
            return self.routes.lookup(to).copied();
        }
        self.decide(Query {
            from: None,
            to,
            entrance: FROM_THE_HOST,
        })
        .route
    }

    /// Routes to our own addresses are not stored, so they are derived from the addresses.
    fn route_in(&self, table: u32, to: IpAddr) -> Option<Route> {
        if table == LOCAL_TABLE && self.holder_of(to).is_some() {
            return Some(Route {
                to: to.into(),
                table,
                metric: 0,
                action: Action::Local,
                protocol: libc::RTPROT_KERNEL,
                mtu: None,
            });
        }
        self.routes.lookup_in(table, to).copied()
    }
}

fn is_passed_over(rule: &Rule, route: &Route) -> bool {
    let is_suppressed = rule
        .suppresses
        .is_some_and(|it| route.to.prefix_len() <= it);
    route.action == Action::Throw || (route.hop().is_some() && is_suppressed)
}
