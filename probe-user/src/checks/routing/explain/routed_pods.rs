//! Rules about this node's own pods, where no table lists its peers.

use std::collections::BTreeSet;

use super::fault::FindingText;
use super::pods::{BrokenPod, Harm};
use super::route_text::{family, way_to};
use crate::base::tables::{LinkKind, Tables};
use crate::base::text::{shell_word, some_of};
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{RoutedPod, RoutedPodFault};
use crate::contract::report::{Cause, Subject};

const KEEP_OFF: &str = "keep systemd-networkd off the plugin's routes and rules (ManageForeignRoutes=no, ManageForeignRoutingPolicyRules=no)";

pub fn broken(observations: &Observations) -> impl Iterator<Item = BrokenPod> {
    let tables = &observations.tables;
    observations.routed_pods.iter().filter_map(move |pod| {
        let (fault, since) = pod.fault?;
        let (summary, next) = describe(tables, pod, fault);
        let evidence = match fault {
            RoutedPodFault::RouteGone => Some(way_to(tables, pod.address)),
            RoutedPodFault::NoDefaultRoute { .. } if pod.interface.is_none() => {
                bare_interfaces(observations)
            }
            _ => None,
        };
        Some(BrokenPod {
            address: pod.address,
            since,
            cause: Cause::PodLinkBroken,
            harm: if fault == RoutedPodFault::DestinationRuleGone {
                Harm::Partial
            } else {
                Harm::OwnLink
            },
            text: FindingText {
                subject: subject(tables, fault),
                summary,
                evidence: Vec::from_iter(evidence),
                next,
            },
        })
    })
}

/// The interfaces without an address. If a table was empty from the start, its interface is
/// probably among them.
fn bare_interfaces(observations: &Observations) -> Option<String> {
    let tables = &observations.tables;
    let of_pods = BTreeSet::from_iter(observations.routed_pods.iter().map(|it| it.link));
    let bare = tables.links.iter().filter(|&(index, link)| {
        let is_ethernet =
            link.kind == LinkKind::Other && link.mac.is_some_and(|it| it.is_unicast());
        is_ethernet
            && !link.bridged
            && !of_pods.contains(index)
            && !(tables.routes.to_anywhere()).any(|it| it.device() == Some(*index))
            && tables.addresses_on(*index).next().is_none()
    });
    let names = some_of(bare.map(|(_, it)| &it.name));
    (!names.is_empty()).then(|| format!("without an address: {names}"))
}

fn subject(tables: &Tables, fault: RoutedPodFault) -> Subject {
    match fault {
        RoutedPodFault::RouteGone => "pod links".into(),
        RoutedPodFault::SourceRuleGone { .. } | RoutedPodFault::DestinationRuleGone => {
            "pod rules".into()
        }
        RoutedPodFault::NoDefaultRoute { table } => format!("table {table}").into(),
        RoutedPodFault::NoAddress { interface } => tables.name_of(interface).into(),
    }
}

/// What is wrong, and what to do.
fn describe(tables: &Tables, pod: &RoutedPod, fault: RoutedPodFault) -> (String, String) {
    let (address, family) = (pod.address, family(pod.address));
    let new_pods = format!("delete these pods so that they start again, and {KEEP_OFF}");
    let restart = "restart the network plugin's agent on this node, which sets up its interfaces";
    match fault {
        RoutedPodFault::RouteGone => (
            format!(
                "the route to {address} through {} is gone",
                tables.name_of(pod.link)
            ),
            new_pods,
        ),
        RoutedPodFault::SourceRuleGone { table } => (
            format!(
                "the rule \"from {address} lookup {table}\" is gone, so its packets leave by an interface that does not have its address"
            ),
            format!("{new_pods}; to confirm: ip {family}rule"),
        ),
        RoutedPodFault::DestinationRuleGone => (
            format!(
                "the rule \"to {address} lookup main\" is gone, so packets for it from pods of the other interfaces leave the node"
            ),
            format!("{new_pods}; to confirm: ip {family}rule"),
        ),
        RoutedPodFault::NoDefaultRoute { table } => (
            format!(
                "a rule sends packets from {address} to table {table}, which has no default route{}",
                (tables
                    .routes
                    .iter()
                    .filter(|it| it.table == table)
                    .filter_map(|it| it.device())
                    .min()
                    .or(pod.interface))
                .map(|it| format!(" through {}", tables.name_of(it)))
                .unwrap_or_default()
            ),
            format!("{restart}, and {KEEP_OFF}; to confirm: ip {family}route show table {table}"),
        ),
        RoutedPodFault::NoAddress { interface } => (
            format!(
                "{}, by which packets from {address} leave, has no address",
                tables.name_of(interface)
            ),
            format!(
                "{restart}; to confirm: ip address show dev {}",
                shell_word(tables.name_of(interface))
            ),
        ),
    }
}
