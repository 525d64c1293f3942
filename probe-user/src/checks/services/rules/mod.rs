//! The rules of the `services` check. What became of connections sets the state, and the node's rules
//! explain it. `schedule` says what to look at next.
//!
//! A policy can silence any pod, the witness too, and an application can fail by itself. So a failure
//! is a symptom only if the host fails as well, or if the node's own state shows why.
//!
//! This folder does no I/O, and only reads the state.

mod conntrack;
mod dns;
mod endpoints;
mod forwarding;
mod proxy;
pub mod schedule;
mod summary;
mod way_out;

use std::time::Duration;

use super::state::{Delivery, Destination, Reply, Role, Services, Target};
use crate::base::clock::{Moment, Span};
use crate::base::text::{plural, roughly, some_of};
use crate::contract::report::{Cause, Locus, Subject};
use crate::engine::assessment::{Assessment, Impact, Key, Symptom};

/// A finding's words.
struct Text {
    subject: Subject,
    summary: String,
    evidence: Vec<String>,
    next: String,
}

pub fn assess(services: &Services, hold: Duration, now: Moment) -> Assessment {
    let mut symptoms = proxy::missing_rules(services, now);
    if symptoms.iter().all(|it| it.impact == Impact::Degraded) {
        let mut of_endpoints = endpoints::judge(services);
        of_endpoints.extend(dns::no_endpoints(services));
        symptoms.extend(proxy::blame_if_broken(services, of_endpoints, now));
        symptoms.extend(dns::judge(services));
        symptoms.extend(forwarding::judge(services));
        symptoms.extend(conntrack::judge(services));
    }
    for mut root in [
        way_out::not_masqueraded(services, now),
        endpoints::api_server(services),
    ]
    .into_iter()
    .flatten()
    {
        root.absorb_explained(&mut symptoms);
        let is_its_service =
            |it: &Symptom| it.cause == Cause::ServiceEndpointDead && it.subject == root.subject;
        let explained = Vec::from_iter(symptoms.extract_if(.., |it| is_its_service(it)));
        root.explains.extend(explained.into_iter().map(|it| it.key));
        symptoms.push(root);
    }
    let unanswered = summary::unanswered(services, hold);
    Assessment {
        seen_working: summary::is_proven(services, now) && unanswered.is_none(),
        summary: summary::summary(services, &symptoms, unanswered, now),
        notes: summary::notes(services),
        blind: services.blind.clone(),
        stopped_agent: matches!(proxy::fault(services), Some(proxy::Fault::Stopped))
            .then(|| "kube-proxy".into()),
        symptoms,
        ..Assessment::default()
    }
}

pub fn is_proxy_broken(services: &Services) -> bool {
    proxy::fault(services).is_some()
}

/// A symptom that leaves the rest working. Its key is its subject, and so outlasts a change of cause.
fn symptom(cause: Cause, locus: Locus, seen: Span, text: Text) -> Symptom {
    Symptom {
        key: Key::Named(text.subject.to_string()),
        explains: Vec::new(),
        seen,
        impact: Impact::Degraded,
        cause,
        subject: text.subject,
        locus,
        summary: text.summary,
        evidence: text.evidence,
        next: text.next,
        is_one_way: false,
        next_per_peer: None,
    }
}

/// Such as `cluster DNS (10.96.0.10:53)` or `the Service shop/web (10.96.4.7:80)`.
fn title(services: &Services, target: Target) -> String {
    let address = target.address;
    match (
        services.role(target),
        services
            .destinations
            .get(&target)
            .and_then(Destination::name),
    ) {
        (Some(Role::Dns), _) => format!("cluster DNS ({address})"),
        (Some(Role::ApiService), _) => format!("the kubernetes Service ({address})"),
        (_, Some(name)) => format!("the Service {name} ({address})"),
        (_, None) => format!("the Service at {address}"),
    }
}

/// A line of evidence for each kind of sender that has failed.
fn failures(delivery: &Delivery, to: impl std::fmt::Display) -> Vec<String> {
    let fate = match delivery.last_failure {
        Some(Reply::Refused) => "refused",
        Some(Reply::NoRoute) => "without a route",
        _ => "unanswered",
    };
    let senders = [
        (&delivery.pods, some_of(&delivery.failing)),
        (&delivery.host, "this host".into()),
    ];
    let line = |(tries, from): (&crate::engine::tries::Tries, String)| {
        let lost = tries.lost()?;
        let (count, time) = (plural(lost.count, "attempt"), roughly(lost.span.length()));
        Some(format!("{count} from {from} to {to} in {time}, all {fate}"))
    };
    senders.into_iter().filter_map(line).collect()
}
