//! Rules about this node's own pods.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::fault::{Fault, FindingText};
use super::route_text::{decision_remedy, decision_subject, decision_text, way_to};
use crate::base::clock::{Moment, Span};
use crate::base::tables::Tables;
use crate::base::text::{plural, shell_word, some_of};
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{LocalPod, PodFault};
use crate::contract::report::{Cause, Locus, Subject};
use crate::engine::assessment::{Impact, Key, Symptom};

const NEW_PODS: &str = "delete these pods so that they start again, and keep NetworkManager and systemd-networkd off their links";

/// One symptom for each thing to fix. Each starts when the first of its pods was cut off.
pub fn symptoms(observations: &Observations, now: Moment) -> Vec<Symptom> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for pod in observations.pods.iter() {
        if let Some((fault, since)) = &pod.fault {
            by_key
                .entry(subject(pod, fault))
                .or_default()
                .push((*since, pod, fault));
        }
    }
    let symptom = |(subject, mut alike): (Subject, Vec<(Moment, &LocalPod, &PodFault)>)| {
        alike.sort_by_key(|(since, pod, _)| (*since, pod.address));
        let (first, pod, fault) = alike[0];
        let of_family = observations
            .pods
            .iter()
            .filter(|it| it.address.is_ipv6() == pod.address.is_ipv6());
        let none_works = of_family.into_iter().all(|it| it.fault.is_some());
        let is_own_link = matches!(fault, PodFault::LinkDown)
            || (pod.entrance == pod.link && *fault == PodFault::NoRoute);
        let impact = match none_works && (alike.len() > 1 || !is_own_link) {
            true => Impact::Failed,
            false => Impact::Degraded,
        };
        let addresses = Vec::from_iter(alike.iter().map(|(_, pod, _)| pod.address));
        let text = || text(&observations.tables, &subject, pod, fault, &addresses);
        let fault = Fault::new(cause(fault), Locus::Local, Span { first, last: now }, text);
        fault.symptom(Key::Named(format!("pods, by {subject}")), impact)
    };
    by_key.into_iter().map(symptom).collect()
}

pub fn cause(fault: &PodFault) -> Cause {
    match fault {
        PodFault::OutsideRange(_) => Cause::PodRangeMismatch,
        PodFault::Diverted { .. } => Cause::RouteDiverted,
        PodFault::LinkDown | PodFault::BridgeDown | PodFault::OffBridge | PodFault::NoRoute => {
            Cause::PodLinkBroken
        }
    }
}

fn subject(pod: &LocalPod, fault: &PodFault) -> Subject {
    match fault {
        PodFault::OutsideRange(subnet) => Subject::Range(*subnet),
        PodFault::Diverted { by, .. } => decision_subject(by),
        PodFault::OffBridge => pod.bridge.as_deref().unwrap_or("pod bridge").into(),
        PodFault::BridgeDown | PodFault::NoRoute if pod.entrance != pod.link => {
            pod.bridge.as_deref().unwrap_or_default().into()
        }
        PodFault::LinkDown | PodFault::BridgeDown | PodFault::NoRoute => "pod links".into(),
    }
}

/// What is wrong with one pod, as a sentence.
pub fn fault_text(tables: &Tables, pod: &LocalPod, fault: &PodFault) -> String {
    let (address, link) = (pod.address, tables.name_of(pod.link));
    let bridge = pod.bridge.as_deref().unwrap_or("its bridge (usually cni0)");
    let has_bridge = tables.links.values().any(|it| it.name == bridge);
    match fault {
        PodFault::OutsideRange(subnet) => {
            format!("{address} is outside {subnet}, which flannel has given this node")
        }
        PodFault::LinkDown => format!("{link}, the link of {address}, is down"),
        PodFault::BridgeDown => format!("{bridge} is down"),
        PodFault::OffBridge if pod.bridge.is_some() && !has_bridge => {
            format!("{bridge} was deleted")
        }
        PodFault::OffBridge => {
            format!("{link}, the link of {address}, is no longer a port of {bridge}")
        }
        PodFault::NoRoute if pod.entrance == pod.link => {
            format!("the route to {address} through {link} is gone")
        }
        PodFault::NoRoute => format!("{bridge} has lost its address or its route to {address}"),
        PodFault::Diverted { from_host, by } => {
            let whose = if *from_host {
                "this host's own"
            } else {
                "other nodes'"
            };
            format!(
                "{} keeps {whose} packets from {address}",
                decision_text(tables, by)
            )
        }
    }
}

fn text(
    tables: &Tables,
    subject: &Subject,
    pod: &LocalPod,
    fault: &PodFault,
    addresses: &[IpAddr],
) -> FindingText {
    let entrance = shell_word(tables.name_of(pod.entrance));
    let next = match fault {
        PodFault::OutsideRange(_) => "drain this node, so that no pod is left on its bridge; then delete the bridge and the leases in /var/lib/cni/networks, and uncordon it".into(),
        PodFault::LinkDown => format!("ip link set {} up, if its route comes back with that; or else {NEW_PODS}", shell_word(tables.name_of(pod.link))),
        PodFault::BridgeDown => format!("ip link set {entrance} up"),
        PodFault::OffBridge => format!("{NEW_PODS}; a new bridge does not take over the old one's pods"),
        PodFault::NoRoute if pod.entrance == pod.link => format!("restart the network plugin's agent on this node; or else {NEW_PODS}"),
        PodFault::NoRoute => format!("start any pod here, whose setup gives the bridge its address again; to confirm: ip address show dev {entrance}"),
        PodFault::Diverted { by, .. } => decision_remedy(by, pod.address),
    };
    let mut evidence = vec![format!(
        "{} with a link here: {}",
        plural(addresses.len(), "pod"),
        some_of(addresses)
    )];
    if !matches!(fault, PodFault::Diverted { .. }) {
        evidence.push(way_to(tables, pod.address));
    }
    FindingText {
        subject: subject.clone(),
        summary: format!(
            "running pods are cut off: {}",
            fault_text(tables, pod, fault)
        ),
        evidence,
        next,
    }
}
