//! Rules about packets that are dropped at pods' own links.

use std::time::Duration;

use super::context::FEW;
use super::fault::{Fault, FindingText, Gathered, tally};
use super::firewall;
use crate::base::clock::Moment;
use crate::base::text::{plural, shell_word, some_of};
use crate::checks::routing::state::Observations;
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Impact, Key, Symptom};

/// Whether to capture on the pods' links. Only a capture can show that no connection passes.
pub fn wants_capture_on_pods(observations: &Observations, now: Moment) -> bool {
    observations.pod_drops.next_capture <= Some(now) && forward_dropped(observations).is_some()
}

pub fn judge(observations: &Observations, gathered: &mut Gathered, hold: Duration) {
    let captured =
        forward_dropped(observations).filter(|_| observations.pod_drops.capturing_since.is_some());
    gathered.add("pods' forwarding", Impact::Failed, hold, captured);
    gathered.symptoms.extend(mac_changed(observations));
}

/// A host firewall's default drops pods' SYNs in one direction, or any rule except a network policy
/// drops them in both. The SYNs need not be for other pods, so a one-way rule may be deliberate.
fn forward_dropped(observations: &Observations) -> Option<Fault<'_>> {
    let drops = &observations.pod_drops;
    let [inbound, outbound] =
        [drops.syns.inbound, drops.syns.outbound].map(|it| it.filter(|it| it.count >= FEW));
    let one_way = inbound
        .into_iter()
        .chain(outbound)
        .map(|it| it.span)
        .max_by_key(|it| it.length())?;
    let rule = firewall::forward_rule(&observations.ruleset, drops.is_ipv6)?;
    let seen = match (
        rule.is_default && rule.is_host_firewalls,
        inbound.zip(outbound),
    ) {
        (true, _) => one_way,
        (false, both_ways) => both_ways.map(|(a, b)| a.span.overlap(b.span))?,
    };
    let text = move || {
        let mut evidence =
            Vec::from_iter(inbound.map(|it| tally(it, "SYN", "for pods here dropped")));
        evidence.extend(outbound.map(|it| tally(it, "SYN", "from pods here dropped")));
        evidence.push(rule.evidence.clone());
        FindingText {
            subject: "FORWARD".into(),
            summary: "this host's firewall lets no TCP connection of its pods open".into(),
            evidence,
            next: format!(
                "accept the pods' packets before that rule; to see the chain: {}",
                rule.listing
            ),
        }
    };
    let fault = Fault::new(Cause::ForwardDropped, Locus::Local, seen, text);
    Some(firewall::unless_meant(
        fault,
        &observations.ruleset,
        drops.is_ipv6,
    ))
}

/// A pod has a fixed neighbor entry for its gateway, and the host's end of its link has another MAC.
fn mac_changed(observations: &Observations) -> Option<Symptom> {
    let (tables, misaddressed) = (&observations.tables, &observations.pod_drops.misaddressed);
    let with_drops = (observations.routed_pods.iter())
        .filter_map(|pod| Some((pod, *misaddressed.get(&pod.link)?)));
    let pods = Vec::from_iter(with_drops.filter(|(_, drops)| drops.count >= FEW));
    let &(pod, drops) = pods.iter().max_by_key(|(_, drops)| drops.span.length())?;
    let link = tables.links.get(&pod.link)?;
    let mac = link.mac?;
    let text = || FindingText {
        subject: "pod link MACs".into(),
        summary: format!(
            "running pods are cut off: {} sends to another MAC than {mac}, which its link {} has",
            pod.address, link.name
        ),
        evidence: vec![
            format!(
                "{} with a link here: {}",
                plural(pods.len(), "pod"),
                some_of(pods.iter().map(|(it, _)| it.address))
            ),
            tally(drops, "packet", "dropped as OTHERHOST"),
        ],
        next: format!(
            "set MACAddressPolicy=none for veth links, so that udev leaves their MACs alone, and delete these pods so that they start again; to confirm: compare ip link show dev {} with ip neigh in the pod",
            shell_word(&link.name)
        ),
    };
    let fault = Fault::new(Cause::PodLinkBroken, Locus::Local, drops.span, text);
    Some(fault.symptom(Key::Named("pod link MACs".into()), Impact::Degraded))
}
