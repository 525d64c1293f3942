//! Follows the peers of the pod network's WireGuard devices. No other device is read.

mod netlink;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::time::Duration;

use self::netlink::Device;
use crate::base::clock::{Moment, cpu_time};
use crate::base::net::Ifindex;
use crate::checks::routing::delivery::Handshake;
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::{Input, PeerId};
use crate::checks::routing::topology::{Overlay, Transport, WireGuardDevice};
use crate::engine::watch::feed::Feed;

/// The kernel announces no change, so the peers are polled, using at most 1/`COST_FACTOR` of a
/// core.
const COST_FACTOR: u32 = 400;
/// Replaces `COST_FACTOR` while a peer has just begun to lose probes, since the peer may have been
/// removed.
const URGENT_FACTOR: u32 = 40;

#[derive(Default)]
pub struct WireGuardReader {
    /// The time of the last reading, and the CPU time that it took.
    last: Option<(Moment, Duration)>,
    pub read_error: Option<String>,
}

impl WireGuardReader {
    pub fn read(&mut self, routing: &mut Feed<Routing>, now: Moment) {
        let overlays = routing.observations.overlays.values();
        let overlays = overlays.filter(|it| matches!(it.transport, Transport::WireGuard { .. }));
        let mut paths = overlays.clone().flat_map(|it| &it.paths);
        let is_urgent = paths.any(|it| (1..8).contains(&it.evidence.probes.losses()));
        let factor = if is_urgent {
            URGENT_FACTOR
        } else {
            COST_FACTOR
        };
        if self.last.is_some_and(|(at, cost)| now < at + cost * factor) {
            return;
        }
        let (started, mut inputs) = (cpu_time(), Vec::new());
        self.read_error = None;
        for overlay in overlays {
            match netlink::read(overlay.index) {
                Ok(device) => {
                    inputs.extend(handshakes(overlay, &device, now));
                    inputs.extend(change(routing, overlay.index, device));
                }
                Err(error)
                    if error.kind() == ErrorKind::Interrupted
                        || error.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) => {
                    self.read_error = Some(format!(
                        "cannot read the peers of {}, which takes CAP_NET_ADMIN: {error}",
                        overlay.name()
                    ));
                }
            }
        }
        self.last = Some((now, cpu_time().saturating_sub(started)));
        inputs
            .into_iter()
            .for_each(|input| routing.apply(now, input));
    }
}

fn change(routing: &Routing, index: Ifindex, device: Device) -> Option<Input> {
    let peers = device
        .peers
        .into_iter()
        .map(|it| (it.host, it.ranges))
        .collect();
    let device = WireGuardDevice {
        port: device.port,
        peers,
    };
    (routing.observations.listings.wireguard.get(&index) != Some(&device))
        .then_some(Input::WireGuard(index, device))
}

fn handshakes(overlay: &Overlay, device: &Device, now: Moment) -> Vec<Input> {
    let mut silent = overlay
        .paths
        .iter()
        .filter(|it| it.working().is_none())
        .peekable();
    let peers = device.peers.iter().filter(|_| silent.peek().is_some());
    let times = HashMap::<_, _>::from_iter(
        peers.flat_map(|peer| peer.ranges.iter().map(|range| (*range, peer.handshake))),
    );
    let news = silent.filter_map(|path| {
        let time = *times.get(path.node.ranges.first()?)?;
        let handshake = time.map_or(Handshake::Never, |it| {
            Handshake::At(now - it.elapsed().unwrap_or_default())
        });
        let is_known = match (path.evidence.handshake, handshake) {
            (Some(Handshake::At(known)), Handshake::At(at)) => {
                at.since(known) < Duration::from_secs(2)
            }
            (known, _) => known == Some(handshake),
        };
        (!is_known).then_some(Input::Handshake(
            PeerId {
                device: overlay.index,
                name: path.name,
            },
            handshake,
        ))
    });
    news.collect()
}
