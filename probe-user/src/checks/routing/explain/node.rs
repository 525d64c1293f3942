//! Rules about the whole node.

use std::time::Duration;

use super::fault::{Fault, FindingText, Gathered, RESTART_AGENT, tally};
use super::overlay::about_every_path;
use super::{diversions, outvote};
use crate::base::clock::{Moment, Span};
use crate::base::net::is_one_address;
use crate::base::tables::{Link, LinkKind, Tables};
use crate::base::text::{plural, shell_word, some_of};
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{Agent, FlannelLease, Outer, Overlay, Routing, Wipe};
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Impact, Key};

/// Returns whether the overlay's device is gone, and pods reach no other node without it.
pub fn judge_missing_devices(
    observations: &Observations,
    gathered: &mut Gathered,
    now: Moment,
) -> bool {
    let connections = &observations.connections;
    let is_bypassed = |gone: &Overlay| outvote::of_paths(connections, gone.tunnelled(), now);
    for gone in observations.missed_devices() {
        let fault = gathered.unless_outvoted(Some(device_deleted(gone, now)), || is_bypassed(gone));
        (gathered.symptoms).extend(fault.map(|it| about_every_path(gone, &it)));
    }
    let lease = (observations.flannel.as_ref())
        .filter(|_| observations.overlays.is_empty() && observations.deleted.is_empty());
    let expected = lease.and_then(|it| device_expected(it, &observations.tables, now));
    let expected = gathered.unless_outvoted(expected, || {
        connections.proven_without_peer(now).next().is_some()
    });
    let is_gone = expected.is_some() || !observations.deleted.iter().all(is_bypassed);
    gathered.add("flannel's device", Impact::Failed, Duration::ZERO, expected);
    is_gone
}

/// The faults that stop every pod, whatever the network.
pub fn judge_settings(observations: &Observations, gathered: &mut Gathered, now: Moment) {
    if let Some((sysctl, since)) = &observations.routed_pods.forwarding_off {
        let pods_talk = || outvote::of_node(&observations.connections, Some(*since));
        let fault =
            gathered.unless_outvoted(Some(forwarding_off(sysctl, "the network", now)), pods_talk);
        gathered.add("forwarding", Impact::Failed, Duration::ZERO, fault);
    }
    let full_table = neighbor_table_full(observations).or_else(|| conntrack_full(observations));
    let local_rule = diversions::local_rule_missing(&observations.tables, now);
    for (key, fault) in [
        ("a full table", full_table),
        ("the local table", local_rule),
    ] {
        if let Some(mut root) = fault.map(|it| it.symptom(Key::Named(key.into()), Impact::Failed)) {
            root.absorb_explained(&mut gathered.symptoms);
            gathered.symptoms.push(root);
        }
    }
}

fn fault<'a>(cause: Cause, seen: Span, text: impl Fn() -> FindingText + 'a) -> Fault<'a> {
    Fault::new(cause, Locus::Local, seen, text)
}

const MAKE_DEVICE: &str = "restart the network plugin's agent on this node, which makes the device; keep NetworkManager and systemd-networkd off it";

/// An overlay's device was deleted, and nothing has taken its place.
fn device_deleted(gone: &Overlay, now: Moment) -> Fault<'_> {
    fault(Cause::DeviceMissing, Span::at(now), move || FindingText {
        subject: gone.name().into(),
        summary: format!(
            "{} was deleted, and the routes to other nodes went with it",
            gone.name()
        ),
        evidence: vec![format!(
            "it had {}{} and {}",
            gone.transport
                .vni()
                .map(|it| format!("{it}, "))
                .unwrap_or_default(),
            gone.transport.outer(),
            plural(gone.paths.len(), "peer")
        )],
        next: MAKE_DEVICE.into(),
    })
}

/// The kernel removed the device's routes, and nobody has written them since.
pub fn device_without_its_peers(overlay: &Overlay, now: Moment) -> Option<Fault<'_>> {
    let (device, wipe) = (overlay.name(), overlay.wipe?);
    let what = match wipe {
        Wipe::Flushed => "went down or lost its address,",
        Wipe::DeviceDeleted => "was deleted",
    };
    let text = move || {
        let unrouted = Vec::from_iter(
            overlay
                .paths
                .iter()
                .filter(|it| it.entries.routing == Routing::Missing),
        );
        let hosts = some_of(unrouted.iter().filter_map(|it| it.node.host));
        FindingText {
            subject: device.into(),
            summary: format!("{device} {what} and has come back without the routes to its peers"),
            evidence: vec![format!(
                "the kernel removed the routes to {}: {hosts}",
                plural(unrouted.len(), "peer")
            )],
            next: RESTART_AGENT.into(),
        }
    };
    overlay
        .link
        .up
        .then(|| fault(Cause::RouteMissing, Span::at(now), text))
}

/// flannel holds a lease for a VXLAN network, but there is no device.
fn device_expected<'a>(lease: &'a FlannelLease, tables: &Tables, now: Moment) -> Option<Fault<'a>> {
    /// VXLAN's overhead over IPv4 and over IPv6. No other flannel backend has either overhead.
    const OVERHEADS: [u32; 2] = [50, 70];
    let mtu = lease.mtu;
    let mut links = tables.links.values();
    let is_for_vxlan = links.any(|link| OVERHEADS.contains(&link.mtu.wrapping_sub(mtu)));
    let reaches_peers = tables.routes.iter().any(|route| {
        let is_ours = lease
            .subnets
            .iter()
            .any(|it| it.trunc().contains(&route.to));
        let has_gateway = route.hop().is_some_and(|hop| hop.gateway.is_some());
        has_gateway && !is_ours && lease.networks.iter().any(|it| it.contains(&route.to))
    });
    // Another backend has the MTU of its own tunnel, or of the link that it routes over.
    let is_for_pods = |link: &Link| link.kind == LinkKind::Bridge || link.bridged;
    let has_other_backend = tables.links.iter().any(|(&index, link)| {
        let is_pods_link = link.far_end.is_some() && tables.addresses_on(index).all(is_one_address);
        link.up && link.mtu == mtu && !is_for_pods(link) && !is_pods_link
    });
    let (Agent { name: agent, pid }, subnet) =
        (lease.agent.as_ref()?, lease.subnets.first()?.trunc());
    let text = move || FindingText {
        subject: "flannel VXLAN device".into(),
        summary: format!(
            "{agent} holds the subnet {subnet}, but its VXLAN device (usually flannel.1) is gone"
        ),
        evidence: vec![
            format!(
                "{agent} runs as pid {pid}, and its subnet file has the MTU of a VXLAN network, {mtu}"
            ),
            "no route leads to another node's pods".into(),
        ],
        next: MAKE_DEVICE.into(),
    };
    (is_for_vxlan && !reaches_peers && !has_other_backend)
        .then(|| fault(Cause::DeviceMissing, Span::at(now), text))
}

pub fn device_down(overlay: &Overlay, now: Moment) -> Option<Fault<'_>> {
    let device = overlay.name();
    (!overlay.link.up).then(|| {
        fault(Cause::DeviceDown, Span::at(now), move || FindingText {
            subject: device.into(),
            summary: format!("{device} is down, so the pods that use it reach no other node"),
            evidence: vec![match overlay.transport.outer() {
                Outer::None => "it is the uplink of the direct routes, and the kernel removes the routes of a device that is down".into(),
                outer => format!("it is a routed overlay on {outer}, and the kernel removes the routes of a device that is down"),
            }],
            next: format!("ip link set {} up, and then {RESTART_AGENT}", shell_word(device)),
        })
    })
}

pub fn forwarding_disabled(overlay: &Overlay, now: Moment) -> Option<Fault<'_>> {
    let sysctl = overlay
        .settings
        .forwarding_off
        .as_ref()
        .filter(|_| !overlay.paths.is_empty())?;
    Some(forwarding_off(sysctl, overlay.name(), now))
}

fn forwarding_off<'a>(sysctl: &'a str, device: &'a str, now: Moment) -> Fault<'a> {
    fault(Cause::ForwardingDisabled, Span::at(now), move || {
        FindingText {
            subject: sysctl.into(),
            summary: format!(
                "IP forwarding is off, so packets do not pass between pods and {device}"
            ),
            evidence: vec![format!("{sysctl} is 0")],
            next: format!(
                "sysctl -w {}=1, and find what reset it: grep -r forward /etc/sysctl.conf /etc/sysctl.d",
                shell_word(sysctl)
            ),
        }
    })
}

fn neighbor_table_full(observations: &Observations) -> Option<Fault<'_>> {
    let drops = observations.neighbor_overflows?;
    Some(fault(Cause::NeighborTableFull, drops.span, move || {
        FindingText {
        subject: "gc_thresh3".into(),
        summary: "the neighbor table is full, so packets for hosts that are not in it are dropped".into(),
        evidence: vec![tally(drops, "overlay packet", "dropped as NEIGH_CREATEFAIL")],
        next: "raise net.ipv4.neigh.default.gc_thresh3 and gc_thresh2, or those of ipv6; to confirm: dmesg | grep 'table overflow'".into(),
    }
    }))
}

fn conntrack_full(observations: &Observations) -> Option<Fault<'_>> {
    let (table, drops) = observations.conntrack_overflows?;
    Some(fault(Cause::ConntrackFull, drops.span, move || {
        FindingText {
            subject: "nf_conntrack_max".into(),
            summary: "the conntrack table is full, so the packets of new flows are dropped".into(),
            evidence: vec![
                format!("it holds {} of {} entries", table.count, table.max),
                tally(drops, "overlay packet", "dropped by netfilter"),
            ],
            next: "raise net.netfilter.nf_conntrack_max; to see what fills the table: conntrack -L"
                .into(),
        }
    }))
}

/// The device sends from an address that this node no longer has.
pub fn own_address_gone(overlay: &Overlay, now: Moment) -> Option<Fault<'_>> {
    let source = overlay
        .transport
        .source()
        .filter(|_| overlay.source_is_gone)?;
    // A local route also makes a source address valid, even if no device has the address.
    let works = overlay
        .paths
        .iter()
        .any(|path| path.entries.routing == Routing::Tunnel && path.working().is_some());
    (!works).then(|| {
        fault(Cause::VtepAddressWrong, Span::at(now), move || FindingText {
            subject: overlay.name().into(),
            summary: format!("{} sends from {source}, which is no longer an address of this node", overlay.name()),
            evidence: vec![format!("no device holds {source}, as after a new DHCP lease")],
            next: format!("restore {source}; or delete {} and restart the network plugin's agent, so that it publishes the new address", overlay.name()),
        })
    })
}
