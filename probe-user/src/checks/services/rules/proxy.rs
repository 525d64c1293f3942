//! Faults of the Service proxy. Its health port answers 200 through most of them, so it is not asked.

use super::{Text, failures, symptom, title};
use crate::base::clock::{Moment, Span};
use crate::base::text::{plural, some_of};
use crate::checks::services::state::{Destination, Lead, Proxy, Role, Services, Target};
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Impact, Symptom};

const SUBJECT: &str = "kube-proxy";
const ITS_POD: &str = "kubectl -n kube-system get pods -o wide | grep kube-proxy";

/// Why the rules may be out of date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Stopped,
    Failing(u64),
}

pub fn fault(services: &Services) -> Option<Fault> {
    match services.proxy {
        Proxy::Failing(count) => Some(Fault::Failing(count)),
        // Rules that outlived a move to another proxy are not kube-proxy's fault.
        Proxy::Absent if services.has_had_proxy && services.other_proxy.is_none() => {
            Some(Fault::Stopped)
        }
        _ => None,
    }
}

/// Connections to `destination` fail, and a reading since they began shows that no rule takes them.
fn without_rule(services: &Services, destination: &Destination) -> Option<Span> {
    let (rules, read) = destination.rules.as_ref()?;
    let of_host = destination
        .overall
        .host
        .silence()
        .filter(|_| services.has_had_proxy);
    let silence = destination.overall.pods.silence().or(of_host)?;
    let is_unserved = matches!(rules.lead, Lead::Nowhere | Lead::Bypassed(_))
        && !destination.answers_without_rules;
    (is_unserved && *read >= silence.first).then_some(silence)
}

/// Whether the rules serve any Service now. A Service that was deleted has none, and that is no fault.
fn serves_others(services: &Services) -> bool {
    let needed = services
        .needed()
        .filter_map(|it| services.destinations.get(&it));
    let has_lost_its_rule = |it: &&Destination| it.was_service && it.lead() == Some(&Lead::Nowhere);
    services.rule_sets.iter().any(|it| it.is_reached)
        && needed.filter(has_lost_its_rule).count() < 2
}

pub fn missing_rules(services: &Services, now: Moment) -> Vec<Symptom> {
    let of_services = services
        .destinations
        .iter()
        .filter(|(it, _)| services.may_be_service(**it));
    let failing =
        of_services.filter_map(|(target, it)| Some((*target, it, without_rule(services, it)?)));
    let mut failing =
        Vec::from_iter(failing.filter(|(target, ..)| !super::dns::is_a_cache(services, *target)));
    failing.sort_by_key(|(target, ..)| services.role(*target).is_none());
    let is_bypassed = |it: &Destination| matches!(it.lead(), Some(Lead::Bypassed(_)));
    let serves_others = serves_others(services);
    let mut symptoms = Vec::new();
    failing.retain(|&(target, destination, seen)| match services.role(target) {
        _ if is_bypassed(destination) => true,
        _ if serves_others && fault(services).is_some() => true,
        Some(Role::Dns) if serves_others => {
            symptoms.push(super::dns::address_wrong(services, target, seen));
            false
        }
        Some(_) => true,
        None => !serves_others && services.has_had_proxy,
    });
    let Some(&(first, destination, seen)) = failing.first() else {
        return symptoms;
    };
    let takes_all = !serves_others || (is_bypassed(destination) && failing.len() > 1);
    let why = match (destination.lead(), &services.rule_sets[..]) {
        (Some(Lead::Bypassed(by)), _) => {
            format!("{by} keeps their packets from kube-proxy's rules")
        }
        _ if serves_others => format!("kube-proxy has written no rule for {}", first.address),
        (_, []) if services.destinations.values().any(|it| it.was_service) => {
            "kube-proxy's rules are gone".into()
        }
        (_, []) => "this node has none of kube-proxy's rules".into(),
        (_, [set, ..]) => format!(
            "kube-proxy's rules in {} were flushed, or nothing jumps to them",
            set.name
        ),
    };
    let text = Text {
        subject: SUBJECT.into(),
        summary: match takes_all {
            true => format!("pods here reach no Service: {why}"),
            false => format!("pods here cannot reach {}: {why}", title(services, first)),
        },
        evidence: (failing.iter().take(3))
            .flat_map(|(target, it, _)| failures(&it.overall, title(services, *target)))
            .chain(state_of_proxy(services))
            .collect(),
        next: match (fault(services), is_bypassed(destination)) {
            (_, true) => "remove that rule, or move it behind kube-proxy's; if a jump is missing, restart kube-proxy on this node".into(),
            (Some(Fault::Failing(_)), _) => format!("read kube-proxy's log on this node for the rule that it cannot write: {ITS_POD}"),
            _ if services.proxy == Proxy::Running => format!("read kube-proxy's log on this node, and restart it, since it may not restore lost rules for an hour: {ITS_POD}"),
            _ => format!("start kube-proxy on this node, or the program that holds it, and read its log: {ITS_POD}"),
        },
    };
    let cause = match fault(services) {
        Some(Fault::Failing(_)) => Cause::ServiceProxyFailing,
        Some(Fault::Stopped) if serves_others && !is_bypassed(destination) => {
            Cause::ServiceProxyStopped
        }
        _ => Cause::ServiceRulesMissing,
    };
    let seen = failing.iter().fold(seen, |all, it| all.join(it.2));
    // A proxy that no code here knows may serve this node, and then its fault is not this node's.
    let is_this_nodes = takes_all && services.has_had_proxy;
    symptoms.push(Symptom {
        impact: if is_this_nodes {
            Impact::Failed
        } else {
            Impact::Degraded
        },
        ..symptom(
            cause,
            Locus::Local,
            Span {
                last: seen.last.min(now),
                ..seen
            },
            text,
        )
    });
    symptoms
}

/// Endpoints that do not answer are stale if the proxy cannot keep them current.
pub fn blame_if_broken(services: &Services, symptoms: Vec<Symptom>, now: Moment) -> Vec<Symptom> {
    let is_disputed = |(_, it): (&Target, &Destination)| {
        matches!(it.lead(), Some(Lead::Disputed(_))) && it.has_losses()
    };
    let (cause, state, next) = match fault(services) {
        _ if symptoms.is_empty() => return symptoms,
        _ if services.destinations.iter().any(is_disputed) => (
            Cause::ServiceRulesDuplicated,
            format!("two sets of kube-proxy's rules disagree ({})", some_of(services.rule_sets.iter().map(|it| &it.name))),
            "flush the set that kube-proxy no longer writes, or reboot this node; to compare: iptables-legacy-save -t nat; nft list ruleset".into(),
        ),
        Some(Fault::Stopped) => (
            Cause::ServiceProxyStopped,
            "kube-proxy does not run here".into(),
            format!("start kube-proxy on this node, and see why it ended: {ITS_POD}"),
        ),
        Some(Fault::Failing(_)) => (
            Cause::ServiceProxyFailing,
            "kube-proxy cannot write its rules".into(),
            format!("read kube-proxy's log on this node for the rule that it cannot write: {ITS_POD}"),
        ),
        None => return symptoms,
    };
    let seen = symptoms
        .iter()
        .fold(symptoms[0].seen, |all, it| all.join(it.seen));
    let text = Text {
        subject: SUBJECT.into(),
        summary: format!(
            "{state}, and Services lead to stale endpoints: {}",
            symptoms[0].summary
        ),
        evidence: (symptoms[0].evidence.iter().cloned())
            .chain(
                symptoms[1..]
                    .iter()
                    .take(3)
                    .map(|it| format!("also: {}", it.summary)),
            )
            .chain(state_of_proxy(services))
            .collect(),
        next,
    };
    // A restart of the proxy during another fault takes no blame for it.
    let is_brief = |since: Moment| {
        cause != Cause::ServiceRulesDuplicated
            && since > seen.first
            && now.since(since) < crate::engine::tries::WINDOW / 4
    };
    if services.proxy_since.is_some_and(is_brief) {
        return symptoms;
    }
    vec![Symptom {
        explains: symptoms.iter().map(|it| it.key.clone()).collect(),
        ..symptom(cause, Locus::Local, seen, text)
    }]
}

pub fn state_of_proxy(services: &Services) -> Option<String> {
    match services.proxy {
        Proxy::Unseen | Proxy::Embedded => None,
        Proxy::Absent => Some("no kube-proxy runs on this node".into()),
        Proxy::Running => Some("kube-proxy runs".into()),
        Proxy::Failing(count) => Some(format!(
            "by kube-proxy's metrics a change waits to be written, after {}",
            plural(count, "failed attempt")
        )),
    }
}
