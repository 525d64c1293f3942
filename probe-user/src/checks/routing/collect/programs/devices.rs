//! Which devices the programs watch, and how. Pure.

use std::collections::{BTreeMap, BTreeSet};

use bytemuck::Zeroable;
use netvitals_common::overlay::DeviceRecord;
use netvitals_common::overlay::device::{BARE, BY_RANGE, SHARED};

use crate::base::net::{Ifindex, MacAddress};
use crate::base::tables::LinkKind;
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{Overlay, Transport};

/// Limits for per-peer tunnel devices: how many have their drops watched, and how many have their
/// packets captured.
const PEER_TUNNELS_WATCHED: usize = 128;
const PEER_TUNNELS_CAPTURED: usize = 16;

#[derive(Clone, Copy)]
pub struct Watched {
    pub settings: DeviceRecord,
    /// False while only the device's drops are watched.
    pub has_packet_hook: bool,
}

/// With `sees_everything`, the VXLAN devices of other software are captured too.
pub fn to_watch(observations: &Observations, sees_everything: bool) -> BTreeMap<Ifindex, Watched> {
    let mut devices = BTreeMap::new();
    let mut captured = BTreeSet::new();
    let mut of_one_peer = BTreeSet::new();
    for overlay in observations.overlays.values() {
        let own_devices =
            || devices_of_peers(overlay).filter(|_| overlay.transport != Transport::Direct);
        of_one_peer.extend(own_devices().take(PEER_TUNNELS_WATCHED));
        if overlay.capturing_since.is_some() {
            captured.extend(
                own_devices()
                    .take(PEER_TUNNELS_CAPTURED)
                    .chain([overlay.index]),
            );
        }
    }
    for (&index, link) in &observations.tables.links {
        let transport = || Some(observations.overlay_on(index)?.transport);
        let is_capturing = match link.kind {
            LinkKind::PeerTunnel(_) => captured.contains(&index),
            _ => {
                captured.contains(&observations.overlay_index(index))
                    || (sees_everything && transport().is_none())
            }
        };
        let ethernet_or_bare = if link.mac.is_some() { 0 } else { BARE };
        let (flow_based, traits) = match (link.kind, transport()) {
            (LinkKind::Vxlan(vxlan), _) => (vxlan.flow_based, 0),
            (LinkKind::Geneve { .. }, Some(_)) => (true, 0),
            (LinkKind::Ipip { .. } | LinkKind::WireGuard, Some(_)) => (true, BY_RANGE | BARE),
            (LinkKind::PeerTunnel(_), _) if of_one_peer.contains(&index) => {
                (true, BY_RANGE | ethernet_or_bare)
            }
            (_, Some(Transport::Direct)) => (true, BY_RANGE | SHARED | ethernet_or_bare),
            _ => continue,
        };
        let settings = DeviceRecord {
            mac: link.mac.unwrap_or(MacAddress::ZERO).0,
            flow_based: flow_based.into(),
            traits,
            ..DeviceRecord::zeroed()
        };
        devices.insert(
            index,
            Watched {
                settings,
                has_packet_hook: is_capturing,
            },
        );
    }
    let pods = &observations.pod_drops;
    let of_pod = Watched {
        settings: DeviceRecord {
            flow_based: 1,
            ..DeviceRecord::zeroed()
        },
        has_packet_hook: pods.capturing_since.is_some(),
    };
    devices.extend(pods.links().map(|link| (link, of_pod)));
    devices
}

/// The devices of peers that are not known to work come first.
fn devices_of_peers(overlay: &Overlay) -> impl Iterator<Item = Ifindex> {
    let paths = overlay
        .paths
        .iter()
        .filter(|_| overlay.transport.lacks_own_device());
    let doubted = paths.clone().filter(|it| it.working().is_none());
    let working = paths.filter(|it| it.working().is_some());
    doubted.chain(working).filter_map(|it| it.entries.device)
}
