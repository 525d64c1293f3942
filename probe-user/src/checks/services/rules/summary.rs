//! Whether Services are seen to work, and what the check says beside its findings.

use std::time::Duration;

use super::{dns, proxy, title, way_out};
use crate::base::clock::Moment;
use crate::base::text::{plural, some_of};
use crate::checks::services::state::{Destination, Lead, Probing, Role, Sender, Services};
use crate::engine::assessment::Symptom;
use crate::engine::tries::PROOF_LASTS;

/// The host's probes prove nothing, since its packets pass other chains.
pub fn is_proven(services: &Services, now: Moment) -> bool {
    services
        .service_answer
        .is_some_and(|it| now.since(it) < PROOF_LASTS)
}

/// Why the check is not `ok`, if a Service that the cluster needs has answered nobody for the hold.
pub fn unanswered(services: &Services, hold: Duration) -> Option<String> {
    services.needed().find_map(|target| {
        let delivery = &services.destinations.get(&target)?.overall;
        let of_host = delivery.host.silence().filter(|it| !delivery.pods.answered_since(it.first));
        let silence = delivery.pods.silence().or(of_host).filter(|it| it.length() >= hold)?;
        // Many pods are denied the API server, and a policy may deny the witness everything.
        let (is_dns, pods) = (services.role(target) == Some(Role::Dns), delivery.failing_pods().count());
        let counts = pods >= 2 || (is_dns && (pods == 1 || delivery.pods.answered.is_some())) || of_host.is_some() || services.service_answer < Some(silence.first);
        let who = if delivery.failing.is_empty() { Sender::Host.to_string() } else { some_of(&delivery.failing) };
        counts.then(|| match services.trouble.is_everywhere || !services.trouble.ranges.is_empty() {
            true => format!("{} does not answer {who}; see routing", title(services, target)),
            false => format!("{} does not answer {who}; a network policy looks the same, and an answer to any pod would settle it", title(services, target)),
        })
    })
}

pub fn summary(
    services: &Services,
    symptoms: &[Symptom],
    unanswered: Option<String>,
    now: Moment,
) -> String {
    let answers = |it: &Destination| {
        it.overall.pods.answers() && it.overall.pods.answered_since(now - PROOF_LASTS)
    };
    let answering = services.destinations.iter().filter(|(target, it)| {
        answers(it) && (it.was_service || services.needed().any(|needed| needed == **target))
    });
    let (dns, others): (Vec<_>, Vec<_>) =
        answering.partition(|(it, _)| services.role(**it) == Some(Role::Dns));
    let reached = match (dns.is_empty(), others.len()) {
        (true, 0) => None,
        (true, count) => Some(format!("pods reach {}", plural(count, "Service"))),
        (false, 0) => Some("pods reach DNS".into()),
        (false, count) => Some(format!(
            "pods reach DNS and {}",
            plural(count, "other Service")
        )),
    };
    match (reached, unanswered) {
        (Some(reached), _) if !symptoms.is_empty() => {
            format!("{reached}, but some connections fail")
        }
        (None, _) if !symptoms.is_empty() => "pods' connections fail".into(),
        (_, Some(why)) => why,
        (Some(reached), None) => reached,
        (None, None) if is_proven(services, now) => "pods reached a Service lately".into(),
        (None, None) if services.needed().next().is_none() => {
            "no kubelet here names a cluster DNS, and no pod was seen using a Service".into()
        }
        (None, None) if services.probing == Probing::FromBoth => {
            "no Service has answered the witness or another pod yet".into()
        }
        (None, None) => {
            "no pod here has used a Service lately; one that does, or a witness, would prove them"
                .into()
        }
    }
}

pub fn notes(services: &Services) -> Vec<String> {
    let mut notes = Vec::new();
    if proxy::fault(services).is_some() {
        notes.extend(
            proxy::state_of_proxy(services)
                .map(|it| format!("{it}, so the rules go stale as Services change")),
        );
    }
    if services.rule_sets.iter().filter(|it| it.is_reached).count() > 1 {
        notes.push(format!(
            "Services have rules in {}, and kube-proxy keeps only one of these current",
            some_of(services.rule_sets.iter().map(|it| &it.name))
        ));
    }
    notes.extend(services.unrouted.map(|it| format!("this host has no route to {}, so pods on the host's network reach no Service; add a default route", title(services, it))));
    for target in services.needed() {
        let Some(destination) = services.destinations.get(&target) else {
            continue;
        };
        if let Some(Lead::Unknown(why)) = destination.lead() {
            notes.push(format!(
                "the endpoints of {} are not known: {why}",
                title(services, target)
            ));
        }
    }
    let closed =
        Vec::from_iter(dns::upstreams(services).filter(|(_, it)| {
            !it.overall.has_ever_answered() && it.overall.pods.silence().is_some()
        }));
    if !closed.is_empty() {
        notes.push(format!("cluster DNS has had no answer from its upstream {} since netvitals started, as in a closed network", some_of(closed.iter().map(|it| it.0.address.ip()))));
    }
    if let Some((target, ..)) = way_out::silent(services).find(|it| !it.1.answers_the_host) {
        notes.push(format!("pods' packets to {} leave unmasqueraded and get no answer; --outside-target would show whether the host's do", target.address.ip()));
    }
    notes
}
