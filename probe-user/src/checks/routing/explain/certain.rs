//! The symptoms that need not wait for the whole default hold.

use crate::checks::routing::delivery::DropEvidence;
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{Mismatch, Overlay, Path, PeerName};
use crate::contract::report::Cause;
use crate::engine::assessment::{Key, Symptom};

/// The keys of the symptoms that the node's own state proves, and that cannot be a passing step of
/// an agent's work.
pub fn keys(observations: &Observations, symptoms: &[Symptom]) -> Vec<Key> {
    let certain = symptoms.iter().filter(|it| is_certain(observations, it));
    certain.map(|it| it.key.clone()).collect()
}

fn is_certain(observations: &Observations, symptom: &Symptom) -> bool {
    let mut paths = paths_of(observations, symptom);
    match symptom.cause {
        Cause::ForwardingDisabled | Cause::LocalRuleMissing | Cause::CidrOverlap => true,
        // An agent creates its device down, and adds peers only once the device is up.
        Cause::DeviceDown => paths.next().is_some(),
        Cause::RouteDiverted => paths.any(|(_, path)| {
            (path.detour.as_ref()).is_some_and(|it| it.by.route.and_then(|it| it.hop()).is_none())
        }),
        Cause::RouteMissing | Cause::NeighborMissing | Cause::FdbMissing => {
            paths.any(|(overlay, path)| is_needed_by_pods(observations, overlay, path))
        }
        _ => false,
    }
}

fn paths_of<'a>(
    observations: &'a Observations,
    symptom: &'a Symptom,
) -> impl Iterator<Item = (&'a Overlay, &'a Path)> {
    let addresses = symptom.keys().filter_map(|key| match key {
        Key::Host(address) => Some(*address),
        Key::Named(_) => None,
    });
    let names = addresses.flat_map(|it| [PeerName::Gateway(it), PeerName::Host(it)]);
    names.flat_map(|name| {
        (observations.overlays.values()).filter_map(move |it| Some((it, it.peer(name)?)))
    })
}

/// Whether pods' traffic needs the missing entry. Agents add and remove a peer's entries one at a
/// time. But a joining node has never had all its entries, and a leaving node has no pods with
/// traffic.
fn is_needed_by_pods(observations: &Observations, overlay: &Overlay, path: &Path) -> bool {
    let (node, unexpected) = (&path.node, &overlay.unexpected);
    let was_whole = node.host.is_some() && !node.ranges.is_empty();
    let lacks_fdb_entry =
        (path.evidence.drops.iter()).any(|(it, _)| it == DropEvidence::NoFdbEntry);
    let lacks_neighbor =
        (path.entries.gateway).is_some_and(|it| unexpected.unresolved.contains_key(&it));
    let lacks_route = unexpected.arrivals.values().any(|(arrival, _)| {
        arrival.host == node.host
            && overlay.mismatch(&observations.tables, arrival) == Some(Mismatch::Unrouted)
    });
    was_whole && (lacks_fdb_entry || lacks_neighbor || lacks_route)
}
