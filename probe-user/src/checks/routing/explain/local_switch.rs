//! Rules about this node's own side of Antrea, OVN-Kubernetes or Weave.

use std::time::Duration;

use super::aggregate::{key_of, peer_key};
use super::fault::{Fault, FindingText, Gathered, RESTART_AGENT};
use super::outvote;
use super::pods::{BrokenPod, Harm, listing};
use super::route_text::{decision_remedy, decision_subject, decision_text, way_to};
use crate::base::clock::{Moment, Span};
use crate::base::net::Ifindex;
use crate::base::tables::Tables;
use crate::base::text::shell_word;
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{PortFault, SwitchFault};
use crate::contract::peers::Health;
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Impact, Key, Symptom};

const KEEP_OFF: &str = "keep NetworkManager and systemd-networkd off the plugin's links";

/// What is wrong with the gateway or the tunnel, and since when.
fn fault(observations: &Observations) -> Option<(Ifindex, &SwitchFault, Moment)> {
    let gateway = observations.switch.gateway?;
    let (fault, since) = observations.switch.fault.as_ref()?;
    let are_all_lost = || {
        let overlay = observations.overlays.get(&gateway);
        let paths = || overlay.into_iter().flat_map(|it| &it.paths);
        paths().all(|it| it.working().is_none()) && paths().any(|it| it.silence().is_some())
    };
    // The other faults cut the host off from its pods, which may talk to other nodes all the same.
    let is_of_tunnel = matches!(
        fault,
        SwitchFault::TunnelDown(_) | SwitchFault::NoTunnel | SwitchFault::RouterLink(..)
    );
    let is_outvoted = is_of_tunnel && outvote::of_node(&observations.connections, Some(*since));
    (!is_outvoted && (*fault != SwitchFault::NoTunnel || are_all_lost()))
        .then_some((gateway, fault, *since))
}

/// Probes leave by the gateway, so they say nothing about the peers while the gateway or the tunnel
/// is broken.
pub fn verdict_on_peers(
    observations: &Observations,
    overlay: Ifindex,
) -> Option<(Health, Option<Cause>)> {
    let (_, fault, _) = fault(observations).filter(|(gateway, ..)| *gateway == overlay)?;
    Some(match fault {
        SwitchFault::TunnelDown(_) | SwitchFault::NoTunnel | SwitchFault::RouterLink(..) => {
            (Health::Lost, Some(cause(fault)))
        }
        _ => (Health::Unknown, None),
    })
}

pub fn judge(observations: &Observations, gathered: &mut Gathered, hold: Duration, now: Moment) {
    match switch_symptom(observations, now) {
        Some(symptom) if symptom.seen.length() >= hold => gathered.symptoms.push(symptom),
        symptom => gathered.brief.extend(symptom),
    }
}

fn cause(fault: &SwitchFault) -> Cause {
    match fault {
        SwitchFault::GatewayDown
        | SwitchFault::NoAddress(_)
        | SwitchFault::NoRouteToPod(_)
        | SwitchFault::RouterLink(..) => Cause::PodLinkBroken,
        SwitchFault::Diverted(..) => Cause::RouteDiverted,
        SwitchFault::NoRouteToPeers(_) => Cause::RouteMissing,
        SwitchFault::TunnelDown(_) => Cause::DeviceDown,
        SwitchFault::NoTunnel => Cause::DeviceMissing,
    }
}

fn switch_symptom(observations: &Observations, now: Moment) -> Option<Symptom> {
    let (gateway, fault, first) = fault(observations)?;
    let text = || {
        let mut text = describe(&observations.tables, gateway, fault);
        let pods = &observations.switch.pods;
        text.evidence
            .extend((!pods.is_empty()).then(|| listing(pods.iter().map(|it| it.address))));
        text
    };
    let impact = match fault {
        SwitchFault::NoRouteToPeers(_) | SwitchFault::Diverted(..) => Impact::Degraded,
        _ => Impact::Failed,
    };
    let overlay = observations.overlays.get(&gateway);
    let peers = overlay.into_iter().flat_map(|it| &it.paths).map(peer_key);
    let fault = Fault::new(cause(fault), Locus::Local, Span { first, last: now }, text);
    Some(Symptom {
        explains: peers.chain(overlay.map(key_of)).collect(),
        ..fault.symptom(Key::Named("the switch".into()), impact)
    })
}

fn describe(tables: &Tables, gateway: Ifindex, fault: &SwitchFault) -> FindingText {
    let name = tables.name_of(gateway);
    let about_gateway = |summary, evidence| FindingText {
        subject: name.into(),
        summary,
        evidence: vec![evidence],
        next: format!(
            "restart the network plugin's agent on this node, which sets up {name}, and {KEEP_OFF}; to confirm: ip address show dev {0}; ip route show dev {0}",
            shell_word(name)
        ),
    };
    let cut_off = |what| format!("running pods are cut off from their host: {name} {what}");
    let by_it = || format!("the kubelet's probes of pods pass through {name}");
    match fault {
        SwitchFault::GatewayDown => about_gateway(cut_off("is down".into()), by_it()),
        SwitchFault::NoAddress(None) => about_gateway(cut_off("has no address".into()), by_it()),
        SwitchFault::NoAddress(Some(address)) => {
            about_gateway(cut_off(format!("has lost its address {address}")), by_it())
        }
        SwitchFault::NoRouteToPod(pod) => about_gateway(
            cut_off(format!("has lost its route to {pod}")),
            way_to(tables, *pod),
        ),
        SwitchFault::NoRouteToPeers(ours) => about_gateway(
            format!(
                "no route leads through {name} to other nodes' pods, so this host cannot reach them"
            ),
            format!("{name} has {ours}, and no route for the cluster's wider pod network"),
        ),
        SwitchFault::Diverted(pod, by) => FindingText {
            subject: decision_subject(by),
            summary: format!(
                "{} keeps this host's own packets from {pod}",
                decision_text(tables, by)
            ),
            evidence: vec![by_it()],
            next: decision_remedy(by, *pod),
        },
        SwitchFault::TunnelDown(tunnel) => {
            let tunnel = tables.name_of(*tunnel);
            FindingText {
                subject: tunnel.into(),
                summary: format!("{tunnel} is down, so the pods here reach no other node"),
                evidence: vec!["it carries every tunnel of Open vSwitch".into()],
                next: format!("ip link set {} up, and {KEEP_OFF}", shell_word(tunnel)),
            }
        }
        SwitchFault::NoTunnel => FindingText {
            subject: "Open vSwitch tunnel".into(),
            summary: "Open vSwitch has no tunnel device, so the pods here reach no other node"
                .into(),
            evidence: vec![format!("no peer answers through {name}")],
            next: format!(
                "look for a tunnel port and its error in ovs-vsctl show; see that the geneve module loads, and with OVN that ovn-controller runs; then {RESTART_AGENT}"
            ),
        },
        SwitchFault::RouterLink(link, fault) => FindingText {
            subject: (*link).into(),
            summary: format!(
                "the pods here reach no other node: {link} {}",
                state(*fault)
            ),
            evidence: vec![format!("it joins the bridge {name} to Weave's router")],
            next: format!(
                "restart Weave's pod on this node, or reboot if that does not mend it, and {KEEP_OFF}; to confirm: ip link show dev {link}"
            ),
        },
    }
}

fn state(fault: PortFault) -> &'static str {
    match fault {
        PortFault::Down => "is down",
        PortFault::Detached => "is not a port of its bridge",
        PortFault::Missing => "is gone",
    }
}

/// A network manager that takes over links takes all of them, so Weave's own link explains the pods'.
pub fn broken(observations: &Observations) -> impl Iterator<Item = BrokenPod> {
    let is_explained = matches!(
        observations.switch.fault,
        Some((SwitchFault::RouterLink(..), _))
    );
    let pods = observations
        .switch
        .pods
        .iter()
        .filter(move |_| !is_explained);
    pods.filter_map(|pod| {
        let ((fault, since), link) = (pod.fault?, observations.tables.name_of(pod.link));
        let text = FindingText {
            subject: "pod links".into(),
            summary: format!("{link}, the link of {}, {}", pod.address, state(fault)),
            evidence: Vec::new(),
            next: format!(
                "delete these pods so that they start again, and {KEEP_OFF}; to confirm: ip link show dev {}",
                shell_word(link)
            ),
        };
        Some(BrokenPod { address: pod.address, since, cause: Cause::PodLinkBroken, harm: Harm::OwnLink, text })
    })
}
