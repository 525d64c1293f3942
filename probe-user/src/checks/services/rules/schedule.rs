//! What to probe and to read next.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use super::{dns, endpoints, proxy, way_out};
use crate::base::clock::Moment;
use crate::base::net::is_private;
use crate::checks::services::state::{
    Delivery, Destination, Lead, Probing, Protocol, Role, Services, Target,
};
use crate::engine::tries::WINDOW;

/// At rest, every this many seconds' round has probes.
pub const REST_ROUNDS: u64 = 3;
/// How many endpoints of one Service a round at rest probes. The others wait their turn.
const ENDPOINTS_AT_REST: usize = 3;
const MAX_PROBES: usize = 12;
/// The most targets that one reading of the rules follows.
const MAX_TARGETS: usize = 32;
/// An answer to the host stays the control for pods' failures for this long.
const CONTROL_LASTS: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum From {
    Witness,
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Probe {
    pub from: From,
    pub target: Target,
    /// Set for a probe that goes straight to an endpoint.
    pub endpoint: Option<SocketAddr>,
}

/// Pods fail and the host has not been seen to succeed, or the host fails, or DNS gives errors.
fn is_suspect(delivery: &Delivery) -> bool {
    let has_no_control = delivery
        .pods
        .lost()
        .is_some_and(|it| !delivery.host.answered_since(it.span.last - CONTROL_LASTS));
    has_no_control
        || delivery.host.lost().is_some()
        || delivery.names.lost().is_some()
        || delivery.share.is_some_and(|it| it.lost_by_the_host > 0)
}

/// The probes of the round with this number. There is one round each second.
pub fn probes(services: &Services, round: u64) -> Vec<Probe> {
    let senders: &[From] = match services.probing {
        Probing::Off => return Vec::new(),
        Probing::FromTheHost => &[From::Host],
        Probing::FromBoth => &[From::Witness, From::Host],
    };
    let (is_due, mut probes) = (round.is_multiple_of(REST_ROUNDS), Vec::new());
    let mut add = |senders: &[From], target, endpoint| {
        probes.extend(senders.iter().map(|&from| Probe {
            from,
            target,
            endpoint,
        }))
    };
    for target in services
        .kubelet
        .api_server
        .iter()
        .map(|it| Target::tcp(*it))
    {
        if is_due
            || services
                .destinations
                .get(&target)
                .is_some_and(|it| it.overall.host.lost().is_some())
        {
            add(&[From::Host], target, None);
        }
    }
    for target in services.needed() {
        let Some((destination, lead)) = services
            .destinations
            .get(&target)
            .and_then(|it| Some((it, it.lead()?)))
        else {
            continue;
        };
        // A public address that no rule serves lies outside the cluster.
        if !(lead.is_served() || destination.was_service || is_private(target.address.ip())) {
            continue;
        }
        let (has_endpoints, is_dns) = (
            !destination.endpoints.is_empty(),
            services.role(target) == Some(Role::Dns),
        );
        if !has_endpoints && is_suspect(&destination.overall) {
            add(senders, target, None);
        } else if is_due && (senders[0] == From::Witness || (is_dns && !has_endpoints)) {
            add(&senders[..1], target, None);
        }
        if is_due && is_dns {
            let count = destination.endpoints.len();
            let in_turn = destination
                .endpoints
                .keys()
                .cycle()
                .skip((round / REST_ROUNDS) as usize * ENDPOINTS_AT_REST % count.max(1));
            in_turn
                .take(count.min(ENDPOINTS_AT_REST))
                .for_each(|it| add(&senders[..1], target, Some(*it)));
        }
    }
    for (target, endpoint) in suspect_endpoints(services) {
        // The witness asks only what the cluster needs, so that no application's policy reports it.
        let senders = if services.role(target).is_some() {
            senders
        } else {
            &[From::Host]
        };
        add(senders, target, Some(endpoint));
    }
    let mut seen = BTreeSet::new();
    probes.retain(|it| seen.insert(*it));
    probes.truncate(MAX_PROBES);
    probes
}

/// Those of the Services that the cluster needs come first.
fn suspect_endpoints(services: &Services) -> Vec<(Target, SocketAddr)> {
    let can_be_probed =
        |target: Target| target.protocol == Protocol::Tcp || services.role(target).is_some();
    let judged = services.destinations.iter().filter(|(target, it)| {
        it.was_service && can_be_probed(**target) && endpoints::matters(services, **target, it)
    });
    let suspects = judged.flat_map(|(target, destination)| {
        // A refusal leaves no entry in conntrack, so it does not say which endpoint it came from.
        let is_unattributed = |it: &Delivery| {
            services.role(*target).is_some()
                && destination
                    .overall
                    .pods
                    .lost()
                    .is_some_and(|lost| !it.host.answered_since(lost.span.last - CONTROL_LASTS))
        };
        let endpoints = destination
            .endpoints
            .iter()
            .filter(move |(_, it)| is_suspect(&it.delivery) || is_unattributed(&it.delivery));
        endpoints.map(|(address, _)| (*target, *address))
    });
    let mut suspects = Vec::from_iter(suspects.filter(|it| !services.is_troubled(it.1.ip())));
    suspects.sort_by_key(|it| services.role(it.0).is_none());
    suspects
}

/// The targets whose rules are worth knowing.
pub fn targets_to_read(services: &Services) -> Vec<Target> {
    let failing = services
        .destinations
        .iter()
        .filter(|(target, it)| it.has_losses() && services.may_be_service(**target));
    let of_flows = services.signs.lasting_flows.keys().map(|it| it.0);
    let all = services
        .needed()
        .chain(failing.map(|it| *it.0))
        .chain(of_flows);
    let mut seen = BTreeSet::new();
    all.filter(|it| seen.insert(*it))
        .take(MAX_TARGETS)
        .collect()
}

/// Whether a verdict may depend on the rules and the proxy as they are now.
pub fn needs_rules(services: &Services, now: Moment) -> bool {
    let is_unexplained = |(target, destination): (&Target, &Destination)| {
        let Some(silence) = destination
            .overall
            .pods
            .silence()
            .or(destination.overall.host.silence())
        else {
            return false;
        };
        match &destination.rules {
            _ if !services.may_be_service(*target) => false,
            Some((rules, read)) if *read >= silence.first => {
                let may_be_a_fault = services.role(*target).is_some()
                    || proxy::fault(services).is_some()
                    || services.rule_sets.iter().all(|it| !it.is_reached);
                rules.forward_drop.is_some()
                    || matches!(rules.lead, Lead::Bypassed(_))
                    || (may_be_a_fault && !matches!(rules.lead, Lead::Endpoints(_)))
            }
            _ => true,
        }
    };
    let is_dead = |it: &Destination| {
        it.endpoints.values().any(|it| {
            it.delivery.host.lost().is_some()
                || (services.probing == Probing::Off && it.delivery.failing.len() >= 2)
        })
    };
    let may_be_stuck = services
        .signs
        .lasting_flows
        .iter()
        .any(|((target, _), flow)| {
            let lead = services
                .destinations
                .get(target)
                .and_then(Destination::lead);
            now.since(flow.sent.last) < CONTROL_LASTS * 4
                && lead.is_none_or(|it| it.excludes(flow.endpoint) && it.is_served())
        });
    services.destinations.iter().any(is_unexplained)
        || services.destinations.values().any(is_dead)
        || may_be_stuck
        || needs_invalid_drops(services)
}

/// Whether a verdict may depend on whether the proxy runs, and keeps up.
pub fn needs_proxy(services: &Services, now: Moment) -> bool {
    let is_new = |it: &Delivery| {
        it.pods
            .silence()
            .is_some_and(|it| now.since(it.first) < WINDOW)
    };
    let mut failing = services
        .destinations
        .iter()
        .filter(|(_, it)| is_new(&it.overall));
    needs_rules(services, now) || failing.any(|(target, _)| services.may_be_service(*target))
}

pub fn needs_invalid_drops(services: &Services) -> bool {
    services.signs.invalid.is_some() && services.signs.stalls.is_some()
}

pub fn silent_outside(services: &Services) -> Vec<Target> {
    way_out::silent(services).map(|it| it.0).collect()
}

/// True without a witness, and where a DNS server runs, since no probe goes to its upstream.
pub fn relies_on_flows(services: &Services) -> bool {
    services.probing != Probing::FromBoth || dns::upstreams(services).next().is_some()
}

/// Whether a verdict may depend on pods' UDP flows, of which only conntrack knows.
pub fn needs_flows(services: &Services, now: Moment) -> bool {
    // Two readings show which flows outlast their endpoint.
    let has_changed = |(target, it): (&Target, &Destination)| {
        target.protocol == Protocol::Udp && it.lost_an_endpoint > Some(now - 2 * CONTROL_LASTS)
    };
    let dns = services
        .kubelet
        .dns
        .iter()
        .filter_map(|it| services.destinations.get(&Target::dns(*it)));
    let host_fails = |it: &Delivery| {
        it.host.lost().is_some()
            || (services.probing == Probing::Off && it.pods.silence().is_some())
    };
    let mut deliveries = dns.flat_map(|it| {
        it.endpoints
            .values()
            .map(|it| &it.delivery)
            .chain([&it.overall])
    });
    deliveries.any(host_fails)
        || services.destinations.iter().any(has_changed)
        || services
            .signs
            .lasting_flows
            .values()
            .any(|it| it.stale_since.is_some())
        || services.signs.stray_answers.is_some()
        || dns::upstreams(services)
            .any(|(_, it)| it.overall.has_ever_answered() && it.overall.pods.lost().is_some())
        || way_out::silent(services).any(|it| it.1.answers_the_host)
}
