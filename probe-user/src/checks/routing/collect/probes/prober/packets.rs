//! Which packet a probe is, and where it goes.

use std::io;
use std::net::{IpAddr, SocketAddr};

use super::Prober;
use crate::base::clock::Moment;
use crate::base::net::MacAddress;
use crate::checks::routing::collect::probes::expiring::Packets;
use crate::checks::routing::collect::probes::sockets::send_encapsulated;
use crate::checks::routing::collect::probes::wire::{self, ETHERTYPE_ARP, ETHERTYPE_IPV6};
use crate::checks::routing::delivery::{Method, Probe};
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{Overlay, Path, Reach, Transport};
use crate::sys::tcp_probe::TcpProbe;

impl Prober {
    pub(super) fn transmit(
        &mut self,
        observations: &Observations,
        overlay: &Overlay,
        path: &Path,
        probe: Probe,
        to: IpAddr,
    ) -> io::Result<Option<TcpProbe>> {
        let short = probe.size.short_of_full();
        if let (Method::Neighbor | Method::OtherAddress, Some(size)) = (probe.method, short) {
            self.other_instances.announce(to, size);
        }
        let size = short.unwrap_or(path.mtu);
        let source = source(observations, overlay, path, to);
        match probe.method {
            Method::Neighbor | Method::OtherAddress => self
                .send_neighbor_probe(overlay, path, to, size)
                .ok_or(io::ErrorKind::AddrNotAvailable)??,
            Method::Flow => {
                let on_uplink = observations
                    .tables
                    .addresses_on(overlay.index)
                    .filter(|_| path.entries.reach.is_host() && to.is_ipv6());
                let mut addresses = on_uplink
                    .chain(overlay.addresses.iter().copied())
                    .map(|it| it.addr());
                let source = (source.or_else(|| addresses.find(IpAddr::is_ipv6)))
                    .or(observations.own.address(true));
                (self.flows).send(probe.flow, source, to, self.sockets.echo_id, self.sequence)?
            }
            Method::Echo | Method::HostEcho | Method::DetourEcho | Method::Endpoint => self
                .sockets
                .send_echo((source, to), self.sequence, size, false)?,
            Method::Expiry if path.entries.reach == Reach::Neighbor => {
                self.sockets
                    .send_echo((None, to), self.sequence, size, true)?
            }
            Method::Expiry
            | Method::Bounce
            | Method::Scan
            | Method::RangeBounce
            | Method::RangeScan => {
                let numbers = (self.sockets.echo_id, self.sequence);
                let sent = (self.expiring).send(
                    observations,
                    (overlay, path),
                    probe.method,
                    to,
                    numbers,
                )?;
                if sent == Packets::Two {
                    self.bucket.take(Moment::now());
                }
            }
            Method::Tcp | Method::HostTcp | Method::DetourTcp => {
                return TcpProbe::start(
                    source,
                    (to, netvitals_common::overlay::TCP_PROBE_PORT).into(),
                    &self.wakeups,
                )
                .map(Some);
            }
        }
        Ok(None)
    }

    fn send_neighbor_probe(
        &self,
        overlay: &Overlay,
        path: &Path,
        to: IpAddr,
        size: u32,
    ) -> Option<io::Result<()>> {
        let (ours, entries) = (overlay.link.mac?, path.entries);
        Some(match (to, entries.vni) {
            (IpAddr::V4(to), Some(vni)) => {
                let theirs = entries.mac.unwrap_or(MacAddress::BROADCAST);
                let wrap = match overlay.transport {
                    Transport::Geneve { .. } => wire::geneve_arp,
                    _ => wire::encapsulated_arp,
                };
                let payload = wrap(vni, ours, theirs, &wire::arp_request(ours, to, size));
                send_encapsulated(
                    SocketAddr::new(entries.host?, overlay.transport.outer().port()?),
                    &payload,
                )
            }
            (IpAddr::V4(to), None) => self.sockets.send_frame(
                overlay.index,
                match entries.reach {
                    Reach::AcrossBridge => {
                        (self.bridge_macs).destination(path, to.into(), size < path.mtu)
                    }
                    _ => entries.mac?,
                },
                ETHERTYPE_ARP,
                &wire::arp_request(ours, to, size),
            ),
            (IpAddr::V6(to), _) => {
                let source = overlay
                    .addresses
                    .iter()
                    .find_map(|address| match address.addr() {
                        IpAddr::V6(source) => Some(source),
                        IpAddr::V4(_) => None,
                    })?;
                self.sockets.send_frame(
                    overlay.index,
                    entries.mac?,
                    ETHERTYPE_IPV6,
                    &wire::solicitation(source, to, size),
                )
            }
        })
    }
}

/// The source address of a probe on an uplink. The kernel would choose the host's address, and a
/// peer answers that address even if it has no route to this node's pods.
fn source(
    observations: &Observations,
    overlay: &Overlay,
    path: &Path,
    to: IpAddr,
) -> Option<IpAddr> {
    let is_for_a_pod_address = overlay.transport == Transport::Direct
        && !path.entries.reach.is_host()
        && path.entries.host != Some(to);
    (observations.own.address_among_pods(to.is_ipv6())).filter(|_| is_for_a_pod_address)
}

pub(super) fn destination(path: &Path, probe: Probe) -> Option<IpAddr> {
    let entries = path.entries;
    match probe.method {
        // Linux answers ARP for any of its addresses, on any device.
        Method::Neighbor => path.probed_addresses().0.or(entries.host),
        Method::OtherAddress => path.probed_addresses().1,
        Method::Echo | Method::Tcp | Method::Flow => path.probed_addresses().0,
        Method::DetourEcho | Method::DetourTcp => entries.gateway,
        // An address that the peer would forward, and that no pod is given.
        Method::Expiry if entries.reach == Reach::Neighbor => path
            .node
            .ranges
            .iter()
            .map(|range| range.broadcast())
            .find(IpAddr::is_ipv6),
        // The last address of a subnet is its broadcast address.
        Method::Expiry | Method::Bounce | Method::RangeBounce => {
            let count = path.pod_addresses().count();
            path.pod_addresses().nth(count.saturating_sub(2))
        }
        Method::Scan | Method::RangeScan => path.pod_addresses().nth(probe.flow.into()),
        Method::Endpoint => entries.health_endpoint,
        Method::HostEcho | Method::HostTcp => entries.host,
    }
}
