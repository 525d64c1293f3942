//! Faults of cluster DNS other than a silent server.

use std::net::IpAddr;

use super::{Text, endpoints, failures, symptom, title};
use crate::base::clock::Span;
use crate::base::net::is_routable;
use crate::base::text::{plural, some_of};
use crate::checks::services::state::{
    Delivery, Destination, Lead, Reply, Sender, Services, Target,
};
use crate::contract::report::{Cause, Locus, Subject};
use crate::engine::assessment::Symptom;

const DNS_PODS: &str = "kubectl -n kube-system get pods -l k8s-app=kube-dns -o wide";
const NXDOMAIN: u8 = 3;

fn each(services: &Services) -> impl Iterator<Item = (Target, &Destination)> {
    let targets = services.kubelet.dns.iter().map(|it| Target::dns(*it));
    targets.filter_map(|it| Some((it, services.destinations.get(&it)?)))
}

/// A cache on each node has a link-local address, or takes the Service's own.
pub fn is_a_cache(services: &Services, target: Target) -> bool {
    let lead = services
        .destinations
        .get(&target)
        .and_then(Destination::lead);
    target.is_dns() && (lead == Some(&Lead::ThisNode) || !is_routable(target.address.ip()))
}

pub fn judge(services: &Services) -> Vec<Symptom> {
    let of_each = |(target, destination)| {
        cache_down(services, target, destination)
            .or_else(|| cluster_names_fail(services, target, destination))
    };
    let mut symptoms = Vec::from_iter(each(services).filter_map(of_each));
    symptoms.extend(upstream_fails(services));
    symptoms
}

pub fn no_endpoints(services: &Services) -> impl Iterator<Item = Symptom> {
    each(services).filter_map(|(target, destination)| {
        let (rules, read) = destination.rules.as_ref()?;
        let seen = destination
            .overall
            .pods
            .silence()
            .or(destination.overall.host.silence())?;
        let text = || Text {
            subject: Subject::Endpoint(target.address),
            summary: format!(
                "{} has no ready endpoint, so no name resolves",
                title(services, target)
            ),
            evidence: failures(&destination.overall, target.address),
            next: format!("see why no DNS pod is ready: {DNS_PODS}"),
        };
        (rules.lead == Lead::NoEndpoints && *read >= seen.first)
            .then(|| symptom(Cause::DnsNoEndpoints, Locus::Peer, seen, text()))
    })
}

pub fn address_wrong(services: &Services, target: Target, seen: Span) -> Symptom {
    let (address, source) = (target.address.ip(), &services.kubelet.dns_source);
    let mut evidence = failures(&services.destinations[&target].overall, address);
    evidence.push(format!("{source} names that address"));
    evidence.push("kube-proxy has rules for other Services, and none for this one".into());
    let text = Text {
        subject: Subject::Endpoint(target.address),
        summary: format!("the kubelet gives pods {address} as their DNS server, which is no Service and does not answer"),
        evidence,
        next: "set the kubelet's clusterDNS to the DNS Service's address, and replace this node's pods: kubectl -n kube-system get service kube-dns".into(),
    };
    symptom(Cause::DnsAddressWrong, Locus::Local, seen, text)
}

fn cache_down(services: &Services, target: Target, destination: &Destination) -> Option<Symptom> {
    let delivery = &destination.overall;
    // No policy keeps a host from its own address.
    let seen =
        (delivery.host.silence()).or_else(|| endpoints::silence(services, delivery, false))?;
    let text = || {
        Text {
        subject: Subject::Endpoint(target.address),
        summary: format!("this node's DNS cache at {} does not answer", target.address.ip()),
        evidence: failures(delivery, target.address),
        next: "start the cache's pod on this node, and read its log: kubectl -n kube-system get pods -o wide | grep node-local-dns".into(),
    }
    };
    let is_down = is_a_cache(services, target)
        && !destination.lead().is_some_and(Lead::is_served)
        && !delivery.pods.answered_since(seen.first);
    is_down.then(|| symptom(Cause::DnsCacheDown, Locus::Local, seen, text()))
}

fn cluster_names_fail(
    services: &Services,
    target: Target,
    destination: &Destination,
) -> Option<Symptom> {
    let of_endpoints = destination
        .endpoints
        .iter()
        .map(|(address, it)| (*address, &it.delivery));
    let of_service = destination
        .endpoints
        .is_empty()
        .then_some((target.address, &destination.overall));
    let with_error = |(address, delivery): (_, &Delivery)| match delivery.last_failure {
        Some(Reply::DnsError(code)) => Some((
            address,
            code,
            delivery.names.silence()?,
            delivery.names.losses(),
        )),
        _ => None,
    };
    let failing = Vec::from_iter(of_endpoints.chain(of_service).filter_map(with_error));
    let &(first, code, seen, count) = failing.first()?;
    // A resolver outside the cluster knows none of its names, and may have been chosen for all that.
    let should_know =
        destination.was_service || destination.overall.names.answered.is_some() || code != NXDOMAIN;
    let (error, next) = match code {
        NXDOMAIN => ("NXDOMAIN", "compare the kubelet's clusterDomain with the zone of the kubernetes plugin: kubectl -n kube-system get configmap coredns -o yaml".into()),
        2 => ("SERVFAIL", format!("read the DNS pods' logs, since they may not reach the API server or may lack the right to list Services: {DNS_PODS}")),
        5 => ("REFUSED", format!("read the DNS pods' logs and their configuration: {DNS_PODS}")),
        _ => ("an error", format!("read the DNS pods' logs: {DNS_PODS}")),
    };
    let is_one_of_several = failing.len() < destination.endpoints.len();
    let text = Text {
        subject: Subject::Endpoint(if is_one_of_several {
            first
        } else {
            target.address
        }),
        summary: format!(
            "{} answers the cluster's own names with {error}",
            title(services, target)
        ),
        evidence: vec![format!(
            "{} for the kubernetes Service's name got that answer from {}",
            plural(count, "question"),
            some_of(failing.iter().map(|it| it.0))
        )],
        next,
    };
    should_know.then(|| symptom(Cause::DnsClusterNamesFail, Locus::Peer, seen, text))
}

/// The resolvers that a DNS server on this node asks.
pub fn upstreams(services: &Services) -> impl Iterator<Item = (Target, &Destination)> {
    let servers = Vec::<IpAddr>::from_iter(services.dns_servers());
    let is_upstream = move |(target, destination): &(&Target, &Destination)| {
        let is_server = |it: &Sender| it.address().is_some_and(|it| servers.contains(&it));
        let is_asked_by_one = destination
            .last_client
            .is_some_and(|it| servers.contains(&it))
            || destination.overall.failing.iter().any(is_server);
        target.is_dns()
            && is_asked_by_one
            && services.role(**target).is_none()
            && !destination.was_service
            && !servers.contains(&target.address.ip())
    };
    services
        .destinations
        .iter()
        .filter(is_upstream)
        .map(|(target, it)| (*target, it))
}

/// Every upstream that used to answer is silent. One that never did is what a closed network looks like.
fn upstream_fails(services: &Services) -> Option<Symptom> {
    let known =
        Vec::from_iter(upstreams(services).filter(|(_, it)| it.overall.has_ever_answered()));
    let silences = known
        .iter()
        .map(|(_, it)| it.overall.pods.silence())
        .collect::<Option<Vec<_>>>();
    let of_flows = silences.and_then(|all| all.into_iter().reduce(Span::overlap));
    let of_probes = services
        .outside_name
        .silence()
        .filter(|_| each(services).any(|(_, it)| it.overall.names.answers()));
    let seen = of_flows.or(of_probes)?;
    let mut evidence = Vec::from_iter(
        known
            .iter()
            .flat_map(|(target, it)| failures(&it.overall, target.address)),
    );
    evidence.extend(of_probes.map(|_| {
        format!(
            "{} for the name of --outside-target failed",
            plural(services.outside_name.losses(), "question")
        )
    }));
    let addresses = some_of(known.iter().map(|it| it.0.address.ip()));
    let text = Text {
        subject: known.first().filter(|_| of_flows.is_some()).map_or("DNS upstream".into(), |it| Subject::Endpoint(it.0.address)),
        summary: match of_flows {
            Some(_) => format!("cluster DNS gets no answer from its upstream {addresses}, so outside names fail"),
            None => "cluster DNS resolves the cluster's names, but its upstream fails for outside names".into(),
        },
        evidence,
        next: "see whether that resolver runs, and whether UDP port 53 is open towards it; the DNS pods take it from their node's /etc/resolv.conf".into(),
    };
    Some(symptom(Cause::DnsUpstreamFailing, Locus::Path, seen, text))
}
