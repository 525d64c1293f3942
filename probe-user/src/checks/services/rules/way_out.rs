//! Pods' packets that leave the cluster with the pods' own addresses. Many networks route those, and a
//! closed one answers nobody, so only a comparison with the host's address shows a fault.

use std::collections::BTreeSet;

use super::{Text, failures, symptom};
use crate::base::clock::{Moment, Span};
use crate::base::text::some_of;
use crate::checks::services::state::{Destination, Outside, Services, Target};
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::Symptom;
use crate::engine::tries::PROOF_LASTS;

/// The outside addresses that do not answer unmasqueraded pods, where no pod's address is known to be routed.
pub fn silent(services: &Services) -> impl Iterator<Item = (Target, &Destination, Span)> {
    services
        .destinations
        .iter()
        .filter_map(|(&target, destination)| {
            let (address, seen) = (target.address.ip(), destination.unchanged.pods.silence()?);
            let answers = services.way_out.answers(Outside::of(address));
            let is_outside = destination
                .unchanged
                .failing
                .iter()
                .filter_map(|it| it.address())
                .any(|pod| Outside::lies_beyond(pod, address));
            let is_routed = answers.unchanged.is_some()
                && (answers.unchanged > answers.masqueraded
                    || answers.unchanged > Some(seen.first));
            (is_outside && !is_routed && !services.may_be_service(target)).then_some((
                target,
                destination,
                seen,
            ))
        })
}

pub fn not_masqueraded(services: &Services, now: Moment) -> Option<Symptom> {
    let silent = Vec::from_iter(silent(services));
    let is_proven = |(target, destination, _): &&(Target, &Destination, Span)| {
        let part = Outside::of(target.address.ip());
        let answers = services.way_out.answers(part);
        let alike = silent
            .iter()
            .map(|it| it.0.address.ip())
            .filter(|it| Outside::of(*it) == part);
        let has_way_out = answers.to_the_host.max(answers.masqueraded) > Some(now - PROOF_LASTS);
        let is_dead_for_all = destination.overall.host.silence().is_some();
        // One address may be dead, unless it has answered the host's address.
        !is_dead_for_all
            && (destination.answers_the_host
                || (has_way_out && !part.is_private && BTreeSet::from_iter(alike).len() >= 2))
    };
    let proven = Vec::from_iter(silent.iter().filter(is_proven));
    let &&(first, destination, _) = proven.first()?;
    let pods = BTreeSet::from_iter(proven.iter().flat_map(|it| &it.1.unchanged.failing));
    let (family, tool) = if first.address.is_ipv6() {
        ("IPv6", "ip6tables")
    } else {
        ("IPv4", "iptables")
    };
    let mut evidence = failures(&destination.unchanged, first.address);
    evidence.push("conntrack shows that they left with the pod's own address".into());
    evidence.push(match destination.answers_the_host {
        true => format!(
            "{} has answered packets with this node's address",
            first.address.ip()
        ),
        false => "other outside hosts have answered packets with this node's address".into(),
    });
    let text = Text {
        subject: format!("{family} masquerading").into(),
        summary: format!(
            "packets of pods here ({}) leave the cluster unmasqueraded, and get no answer from {}",
            some_of(pods),
            some_of(BTreeSet::from_iter(
                proven.iter().map(|it| it.0.address.ip())
            ))
        ),
        evidence,
        next: format!(
            "restart the network plugin's agent or ip-masq-agent on this node, and see that it is set to masquerade: {tool} -t nat -S | grep -E 'MASQUERADE|SNAT'"
        ),
    };
    let seen = proven.iter().map(|it| it.2).reduce(Span::join)?;
    Some(symptom(
        Cause::EgressNotMasqueraded,
        Locus::Local,
        seen,
        text,
    ))
}
