//! The routing check's one-line summary, and its notes.

use std::collections::BTreeSet;

use super::Policy;
use crate::base::tables::Link;
use crate::base::text::{plural, shell_word};
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{PluginMap, Transport};

pub fn summary(
    observations: &Observations,
    ok: usize,
    lost: usize,
    unknown: usize,
    direct: usize,
) -> String {
    let peers = plural(ok + lost + unknown, "peer");
    match (ok, lost, unknown) {
        (0, 0, 0) if observations.overlays.is_empty() => {
            "no table here lists other nodes' pods".into()
        }
        (0, 0, 0) if direct > 0 => format!(
            "{} routed around the tunnel, and none through it",
            plural(direct, "peer")
        ),
        (0, 0, 0) => "no peers in the kernel's tables".into(),
        (_, 0, 0) => format!("{peers} reached"),
        (_, 0, _) => format!("{ok} of {peers} reached, {unknown} not proven"),
        (_, _, 0) => format!("{lost} of {peers} lost"),
        _ => format!("{lost} of {peers} lost, {unknown} not proven"),
    }
}

pub fn reached_by_pods(ranges: usize) -> String {
    format!(
        "pods here get answers from {} on other nodes",
        plural(ranges, "address range")
    )
}

/// Why some peers may be lost, whatever the symptoms say.
pub fn doubt(lost: usize, unanswering: usize) -> Option<String> {
    match (lost, unanswering) {
        (0, 0) => None,
        (0, count) => Some(format!(
            "no answer from {}, and nothing has shown yet whether that is a fault",
            plural(count, "peer")
        )),
        (count, _) => Some(format!("{} lost just now", plural(count, "peer"))),
    }
}

pub fn notes(observations: &Observations, policy: Policy, unknown: usize) -> Vec<String> {
    let tables = &observations.tables;
    let judged = BTreeSet::from_iter(
        (tables.links.iter())
            .filter(|(index, _)| observations.overlay_on(**index).is_some())
            .map(|(_, link)| &link.name),
    );
    let is_judged = |link: &Link| judged.contains(&link.name);
    // Loading ipip makes a tunl0 everywhere, but leaves it down.
    let others: BTreeSet<_> = tables
        .other_tunnels()
        .filter(|(link, _)| link.up && !is_judged(link))
        .map(|(link, kind)| (kind, &link.name))
        .take(8)
        .collect();
    let mut notes: Vec<_> = others
        .into_iter()
        .map(|(kind, name)| {
            format!("{name} is a tunnel ({kind}) that is not seen to be the pod network's, and is not judged")
        })
        .collect();

    for (index, link, vxlan) in tables.vxlans().filter(|(_, link, _)| link.up).take(8) {
        let (overlay, device) = (observations.overlay_on(index), &link.name);
        if overlay.is_some_and(|it| !it.paths.is_empty() || it.transport.is_switched()) {
            continue;
        }
        if vxlan.flow_based {
            notes.push(format!("the peers of {device} are not in the kernel's tables, as with Cilium and Open vSwitch: its packets are counted, but not diagnosed"));
        } else if overlay.is_some() && tables.fdb_of(index).next().is_some() {
            notes.push(format!(
                "{device} has FDB entries, but no route or neighbor that uses them"
            ));
        }
    }
    for overlay in observations.overlays.values().take(8) {
        if let Some((address, bridge)) =
            (overlay.settings.taken_for_broadcast).zip(overlay.pod_bridge.as_ref())
        {
            notes.push(format!(
                "this kernel takes {address}, the address of {}, for the broadcast address of {bridge}, so it answers nothing there; pods are not affected; to mend it: ip route del table local broadcast {address} dev {}",
                overlay.name(),
                shell_word(bridge)
            ));
        }
    }
    if let Some(PluginMap {
        name,
        nodes: Err(why),
    }) = &observations.listings.map
    {
        notes.push(format!("the peers in {name} are not known: {why}"));
    }
    notes.extend(missing_peers(observations));
    if !policy.active && unknown > 0 {
        notes.push("probes are off, so only TCP traffic proves a peer".into());
    }
    notes
}

/// If only the roster can list the peers: a note on why some or all peers are not probed.
fn missing_peers(observations: &Observations) -> Option<String> {
    const ONLY_OWN: &str = "only this node's own pods are judged";
    let (roster, overlays) = (&observations.roster, || observations.overlays.values());
    let paths = || overlays().flat_map(|it| &it.paths);
    if paths().next().is_some() {
        return None;
    }
    if observations.witnesses.own.is_some() {
        return None;
    }
    if let Some(weave) = overlays().find(|it| matches!(it.transport, Transport::Weave { .. })) {
        return match weave.settings.ignores_arp_for_other_devices {
            true => Some(format!(
                "{ONLY_OWN}; with arp_ignore set, Weave's peers answer no probe"
            )),
            false => (roster.own().is_none())
                .then(|| format!("{ONLY_OWN}; --roster lets Weave's peers be probed")),
        };
    }
    let has_pods = observations.routed_pods.iter().next().is_some()
        || observations.own.any_pod_address(false).is_some();
    let may_gain = observations.switch.gateway.is_some()
        || overlays().any(|it| it.transport.is_switched())
        || (has_pods && observations.overlays.is_empty() && observations.listings.map.is_none());
    (may_gain && roster.own_ranges().is_empty() && !observations.own.has_agent_with_routes()).then(
        || "no peer is probed, so only pods' connections to other nodes can prove routing; where Nodes have pod ranges, --roster lets their nodes be probed".into(),
    )
}
