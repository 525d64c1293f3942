//! Endpoints that do not answer, and the API server.

use std::net::SocketAddr;
use std::time::Duration;

use super::{Text, failures, proxy, symptom, title};
use crate::base::clock::Span;
use crate::base::text::{plural, some_of};
use crate::checks::services::state::{
    Delivery, Destination, Endpoint, Lead, Probing, Proxy, Reply, Role, Services, Target,
};
use crate::contract::report::{Cause, Locus, Subject};
use crate::engine::assessment::{Key, Symptom};
use crate::engine::tries::{PROOF_LASTS, REPORTING_DELAY};

/// Routing needs this long to see that an endpoint's whole node is lost, however short the hold is.
const ROUTING_GOES_FIRST: Duration = Duration::from_secs(6);
/// The least losses that show an overloaded DNS server, and their least share, as one in so many.
const LOSSES_OF_OVERLOAD: u64 = 6;
const SHARE_OF_OVERLOAD: u64 = 8;

/// Whether a silent endpoint of this Service would be a fault. The only endpoint of an application
/// may be guarded by a policy, or be set by hand.
pub fn matters(services: &Services, target: Target, destination: &Destination) -> bool {
    let answers = |it: &Endpoint| it.delivery.pods.answers();
    services.role(target).is_some()
        || destination.endpoints.values().any(answers)
        || proxy::fault(services).is_some()
        || matches!(destination.lead(), Some(Lead::Disputed(_)))
}

/// Since when an address has answered nobody, if no policy is likely to be the reason.
pub fn silence(services: &Services, delivery: &Delivery, can_be_probed: bool) -> Option<Span> {
    let span = match services.probing {
        Probing::FromTheHost | Probing::FromBoth if can_be_probed => {
            let is_credible = delivery.has_ever_answered()
                || delivery.failing_pods().next().is_some()
                || services.witness_answer.is_some();
            delivery.silence_for_all().filter(|_| is_credible)
        }
        _ => delivery
            .pods
            .silence()
            .filter(|_| delivery.failing.len() >= 2),
    };
    span.filter(|it| it.length() >= ROUTING_GOES_FIRST)
}

pub fn judge(services: &Services) -> Vec<Symptom> {
    let mut symptoms = Vec::<Symptom>::new();
    for (&target, destination) in &services.destinations {
        let role = services.role(target);
        // No probe is safe for a UDP application, and many never answer.
        let can_be_probed = role.is_some() || target == Target::tcp(target.address);
        if !can_be_probed
            || role == Some(Role::ApiServer)
            || !matters(services, target, destination)
        {
            continue;
        }
        let dead = destination
            .endpoints
            .iter()
            .filter_map(|(&address, endpoint)| {
                let span = silence(services, &endpoint.delivery, true)?;
                // A probe goes on failing after the rules have dropped the endpoint.
                let last = span.last.min(endpoint.listed + REPORTING_DELAY);
                (last >= span.first).then_some((address, &endpoint.delivery, Span { last, ..span }))
            });
        let dead = Vec::from_iter(dead);
        if role == Some(Role::Dns) && dead.len() > 1 && dead.len() == destination.endpoints.len() {
            let all = dead.iter().fold(dead[0].2, |all, it| all.overlap(it.2));
            let explains = dead.iter().map(|it| Key::Named(it.0.to_string())).collect();
            symptoms.push(Symptom {
                explains,
                ..all_dead(services, target, destination, all)
            });
        } else {
            symptoms.extend(dead.iter().map(|&(address, delivery, seen)| {
                one_dead(services, target, address, delivery, seen)
            }));
        }
        if role == Some(Role::Dns) {
            let alive = destination
                .endpoints
                .iter()
                .filter(|(it, _)| dead.iter().all(|dead| dead.0 != **it));
            symptoms.extend(
                alive.filter_map(|(address, it)| {
                    overloaded(services, target, *address, &it.delivery)
                }),
            );
        }
        let is_opaque = destination.answers_without_rules
            || matches!(destination.lead(), Some(Lead::Unknown(_)));
        if role.is_some()
            && is_opaque
            && destination.endpoints.is_empty()
            && !super::dns::is_a_cache(services, target)
        {
            let seen = silence(services, &destination.overall, true)
                .filter(|_| !services.is_troubled(target.address.ip()));
            symptoms.extend(seen.map(|it| all_dead(services, target, destination, it)));
        }
    }
    symptoms.sort_by(|a, b| a.key.cmp(&b.key));
    symptoms.dedup_by(|a, b| a.key == b.key);
    symptoms
}

fn cause(services: &Services, target: Target) -> Cause {
    match services.role(target) {
        Some(Role::Dns) => Cause::DnsServerFailing,
        _ => Cause::ServiceEndpointDead,
    }
}

fn find_pod(address: SocketAddr) -> String {
    format!(
        "kubectl get pods -A -o wide --field-selector status.podIP={}",
        address.ip()
    )
}

fn siblings(services: &Services, target: Target, address: SocketAddr) -> Option<String> {
    let others = services
        .destinations
        .get(&target)?
        .endpoints
        .iter()
        .filter(|(it, _)| **it != address);
    let answering = Vec::from_iter(
        others.filter(|(_, it)| it.delivery.pods.answers() || it.delivery.host.answers()),
    );
    (!answering.is_empty()).then(|| {
        format!(
            "other endpoints answer: {}",
            some_of(answering.iter().map(|it| it.0))
        )
    })
}

fn one_dead(
    services: &Services,
    target: Target,
    address: SocketAddr,
    delivery: &Delivery,
    seen: Span,
) -> Symptom {
    let fate = if delivery.last_failure == Some(Reply::Refused) {
        "refuses connections"
    } else {
        "does not answer"
    };
    let text = Text {
        subject: Subject::Endpoint(address),
        summary: format!("{} leads to {address}, which {fate}", title(services, target)),
        evidence: failures(delivery, address).into_iter().chain(siblings(services, target, address)).chain((services.proxy == Proxy::Running).then(|| "kube-proxy runs, and its rules here still list that endpoint".into())).collect(),
        next: match services.role(target) {
            Some(Role::ApiService) => "compare that address with the API servers' own, which their --advertise-address sets: kubectl -n default get endpointslice kubernetes".into(),
            _ => format!("read that pod's log, or replace it; if there is none, this node's endpoints are stale, so restart its Service proxy: {}", find_pod(address)),
        },
    };
    symptom(cause(services, target), Locus::Peer, seen, text)
}

fn all_dead(services: &Services, target: Target, destination: &Destination, seen: Span) -> Symptom {
    let title = title(services, target);
    let (summary, evidence) = match (destination.endpoints.iter().next(), destination.lead()) {
        (Some((address, first)), _) => {
            let all = some_of(destination.endpoints.keys());
            (
                format!("no endpoint of {title} answers: {all}"),
                failures(&first.delivery, address),
            )
        }
        (None, lead) => {
            let why = match lead {
                Some(Lead::Unknown(why)) => why,
                _ => "no rule of netfilter serves it",
            };
            let mut evidence = failures(&destination.overall, target.address);
            evidence.push(format!("its endpoints are not known: {why}"));
            (format!("{title} does not answer"), evidence)
        }
    };
    let next = match services.role(target) {
        Some(Role::Dns) => {
            "read the DNS pods' logs: kubectl -n kube-system get pods -l k8s-app=kube-dns -o wide"
        }
        _ => {
            "see whether other nodes reach it; if they do, restart the Service proxy on this node: netvitals fleet"
        }
    };
    let text = Text {
        subject: Subject::Endpoint(target.address),
        summary,
        evidence,
        next: next.into(),
    };
    symptom(cause(services, target), Locus::Peer, seen, text)
}

/// It answers some probes, and loses others or takes about a second over them.
fn overloaded(
    services: &Services,
    target: Target,
    address: SocketAddr,
    delivery: &Delivery,
) -> Option<Symptom> {
    let share = delivery.share?;
    let (lost, sent) = (share.lost.count, share.lost.count + share.answered);
    let is_overloaded = lost >= LOSSES_OF_OVERLOAD
        && share.lost_by_the_host >= 2
        && share.answered >= 2
        && lost * SHARE_OF_OVERLOAD >= sent + share.answered_since
        && share.lost.span.length() >= ROUTING_GOES_FIRST;
    let text = || Text {
        subject: Subject::Endpoint(address),
        summary: format!(
            "{} leads to {address}, which loses or delays {}% of queries",
            title(services, target),
            100 * lost / sent
        ),
        evidence: [format!(
            "{lost} of {} had no answer within a second",
            plural(sent, "probe")
        )]
        .into_iter()
        .chain(siblings(services, target, address))
        .collect(),
        next: format!(
            "see whether that pod is short of CPU, and add replicas: {}",
            find_pod(address)
        ),
    };
    is_overloaded.then(|| {
        symptom(
            Cause::DnsServerFailing,
            Locus::Peer,
            share.lost.span,
            text(),
        )
    })
}

/// The kubelet is a program of the host, so the host's probes take its way.
pub fn api_server(services: &Services) -> Option<Symptom> {
    let mut addresses = services.kubelet.api_server.iter();
    let of = |address: &SocketAddr| {
        let delivery = &services.destinations.get(&Target::tcp(*address))?.overall;
        Some((delivery, delivery.host.silence()?))
    };
    let address = *addresses.next()?;
    let (delivery, first) = of(&address)?;
    let seen = addresses.try_fold(first, |all, it| Some(all.overlap(of(it)?.1)))?;
    let (fate, locus, next) = match delivery.last_failure {
        Some(Reply::Refused) => (
            "it refuses connections",
            Locus::Peer,
            "see whether kube-apiserver, or the load balancer at that address, runs".into(),
        ),
        Some(Reply::NoRoute) => (
            "no route leads there",
            Locus::Local,
            format!("restore this node's route: ip route get {}", address.ip()),
        ),
        _ => (
            "connects time out",
            Locus::Path,
            format!(
                "see whether that host runs, and whether a firewall drops TCP to port {}: tracepath -n {}",
                address.port(),
                address.ip()
            ),
        ),
    };
    let was_reached = delivery
        .host
        .answered
        .is_some_and(|it| seen.first.since(it) < PROOF_LASTS);
    let text = Text {
        subject: Subject::Endpoint(address),
        summary: format!(
            "this node's kubelet cannot connect to the API server at {address}: {fate}"
        ),
        evidence: failures(delivery, address)
            .into_iter()
            .chain(was_reached.then(|| "it answered until then".into()))
            .collect(),
        next,
    };
    (seen.length() >= ROUTING_GOES_FIRST)
        .then(|| symptom(Cause::ApiServerUnreachable, locus, seen, text))
}
