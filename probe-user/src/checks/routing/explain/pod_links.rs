//! Rules about the links and routes of this node's own pods.

use super::fault::FindingText;
use super::pods::{BrokenPod, Harm};
use super::route_text::{decision_remedy, decision_subject, decision_text, way_to};
use crate::base::tables::Tables;
use crate::base::text::shell_word;
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{LocalPod, PodFault};
use crate::contract::report::{Cause, Subject};

const NEW_PODS: &str = "delete these pods so that they start again, and keep NetworkManager and systemd-networkd off their links";

pub fn broken(observations: &Observations) -> impl Iterator<Item = BrokenPod> {
    observations.pods.iter().filter_map(|pod| {
        let (fault, since) = pod.fault.as_ref()?;
        let is_own_link = *fault == PodFault::LinkDown
            || (pod.entrance == pod.link && *fault == PodFault::NoRoute);
        Some(BrokenPod {
            address: pod.address,
            since: *since,
            cause: cause(fault),
            harm: if is_own_link {
                Harm::OwnLink
            } else {
                Harm::Shared
            },
            text: text(&observations.tables, pod, fault),
        })
    })
}

/// The routed pods whose packets a sysctl of their own link keeps out of the host.
pub fn closed(observations: &Observations) -> impl Iterator<Item = BrokenPod> {
    let tables = &observations.tables;
    let pods = observations
        .pods
        .closed()
        .flat_map(|link| tables.routed_pods().filter(move |it| it.1 == link));
    pods.filter(|(address, _)| address.is_ipv4()).filter_map(|(address, link)| {
        let ((name, since), link) = (observations.pods.closed_by(link)?, tables.name_of(link));
        let sysctl = format!("net.ipv4.conf.{}.{name}", link.replace('.', "/"));
        let text = FindingText {
            subject: format!("{name} on pod links").into(),
            summary: format!("{name} is off on {link}, so nothing from {address} gets past its link"),
            evidence: vec![format!("{sysctl} is 0")],
            next: format!(
                "sysctl -w {}=1, and find what reset it: grep -r {name} /etc/sysctl.conf /etc/sysctl.d /usr/lib/sysctl.d",
                shell_word(&sysctl)
            ),
        };
        Some(BrokenPod { address, since, cause: Cause::PodLinkBroken, harm: Harm::OwnLink, text })
    })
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

fn text(tables: &Tables, pod: &LocalPod, fault: &PodFault) -> FindingText {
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
    let way = (!matches!(fault, PodFault::Diverted { .. })).then(|| way_to(tables, pod.address));
    FindingText {
        subject: subject(pod, fault),
        summary: fault_text(tables, pod, fault),
        evidence: Vec::from_iter(way),
        next,
    }
}
