//! The routing check's one-line summary, and its notes.

use std::collections::BTreeSet;

use super::Policy;
use crate::observe::routing::Observations;
use crate::text::plural;

pub fn summary(
    observations: &Observations,
    ok: usize,
    lost: usize,
    unknown: usize,
    direct: usize,
) -> String {
    let peers = plural(ok + lost + unknown, "peer");
    match (ok, lost, unknown) {
        (0, 0, 0) if observations.overlays.is_empty() => "no routed VXLAN overlay here".into(),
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

pub fn notes(observations: &Observations, policy: Policy, unknown: usize) -> Vec<String> {
    let tables = &observations.tables;
    // Loading ipip makes a tunl0 everywhere, but leaves it down.
    let others: BTreeSet<_> = tables
        .other_tunnels()
        .filter(|(link, _)| link.up)
        .map(|(link, kind)| (kind, &link.name))
        .take(8)
        .collect();
    let mut notes: Vec<_> = others
        .into_iter()
        .map(|(kind, name)| {
            format!("{name} is a tunnel of a kind that netvitals does not cover ({kind})")
        })
        .collect();

    for (index, link, vxlan) in tables.vxlans().filter(|(_, link, _)| link.up).take(8) {
        let (overlay, device) = (observations.overlays.get(&index), &link.name);
        if overlay.is_some_and(|overlay| !overlay.paths.is_empty()) {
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
    if !policy.active && unknown > 0 {
        notes.push("probes are off, so only TCP traffic proves a peer".into());
    }
    notes
}
