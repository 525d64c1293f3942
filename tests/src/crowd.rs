//! Thousands of synthetic peers, played by one host.
//!
//! The kernel of that host answers for every peer's own address. A thread answers what arrives
//! through the tunnel as a peer's kernel would: ARP, ping, and a reset for each TCP SYN.

use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;
use std::time::Duration;

use crate::layout::{FIRST_SYNTHETIC, SYNTHETIC_HOSTS};
use crate::packet::{self, ETHERTYPE_ARP, ETHERTYPE_IPV4, ICMP, TCP};
use crate::{Family, Fault, Host, Lab, Mac, Node, Repeat, Table, Vtep, repeat};

/// Healthy peers in the tables of one node. They fall silent when this is dropped.
#[must_use = "the peers stop answering when this is dropped"]
pub struct Crowd {
    node: Node,
    router: Host,
    numbers: Range<u16>,
    _responder: Repeat,
}

impl Lab {
    /// Gives `node` `size` more peers, up to 50,000. A lab takes one crowd, on IPv4.
    pub fn crowd(&self, node: &Node, size: u16) -> Crowd {
        assert!(size <= 50_000 && node.overlay().family == Family::V4);
        let host = self.add_crowd_host();
        let tunnel = host.udp_socket(node.overlay().port);
        tunnel
            .set_read_timeout(Some(Duration::from_millis(200)))
            .expect("a valid timeout");
        let asker = node.clone();
        let crowd = Crowd {
            node: node.clone(),
            router: self.router().clone(),
            numbers: FIRST_SYNTHETIC..FIRST_SYNTHETIC + size,
            _responder: repeat(Duration::ZERO, move || respond(&host, &tunnel, &asker)),
        };
        node.edit("replace", &Table::ALL, &crowd.peers().collect::<Vec<_>>());
        crowd
    }

    /// Gives `node` of a kube-router cluster `size` more peers, each behind a tunnel of its own.
    /// The host that is returned plays them all, with the first address of each one's range.
    pub fn ipip_crowd(&self, node: &Node, size: u16) -> Host {
        let host = self.add_crowd_host();
        let numbers = FIRST_SYNTHETIC..FIRST_SYNTHETIC + size;
        let peers = Vec::from_iter(numbers.map(|number| node.vtep_of(number)));
        let (ours, our_pods) = (node.address(), node.vtep().blocks[0]);
        // An answer has to come from the host of the peer that was asked.
        let answer_as = |peer: &Vtep| {
            let Vtep {
                number,
                underlay,
                address,
                ..
            } = peer;
            let table = u32::from(*number) + 1000;
            format!(
                "link add as{number} up type ipip local {underlay} remote {ours}
                 address add {address} dev as{number}
                 route add {our_pods} dev as{number} table {table}
                 rule add from {address} lookup {table}
                 rule add from {underlay} lookup {table}"
            )
        };
        host.batch("ip", &Vec::from_iter(peers.iter().map(answer_as)));
        node.plugin().add_peers(node, &peers);
        host
    }

    fn add_crowd_host(&self) -> Host {
        let host = Host::sandbox();
        self.router().sh(format!(
            "ip link add crowd up type veth peer ens5 netns {}
             ip address add 172.21.0.1/30 dev crowd",
            host.pid()
        ));
        host.sh(format!(
            "ip link set ens5 up
             ip address add 172.21.0.2/30 dev ens5
             ip route add default via 172.21.0.1
             ip route add local {SYNTHETIC_HOSTS} dev lo"
        ));
        self.router()
            .add_route(format!("{SYNTHETIC_HOSTS} via 172.21.0.2"));
        host
    }
}

impl Crowd {
    pub fn peers(&self) -> impl Iterator<Item = Vtep> {
        self.numbers.clone().map(|number| self.node.vtep_of(number))
    }

    /// The network drops the tunnel packets to every peer of the crowd.
    pub fn block_tunnels(&self) -> Fault {
        let packets = self.node.tunnel_packets();
        self.router.firewall(
            "forward",
            format!("ip daddr {SYNTHETIC_HOSTS} {packets} drop"),
        )
    }
}

/// Answers one tunnel packet, from the address of the peer that it was for.
fn respond(host: &Host, tunnel: &UdpSocket, asker: &Node) -> Option<usize> {
    let mut buffer = [0; 2048];
    let length = tunnel.recv(&mut buffer).ok()?;
    let (header, payload) = buffer[..length].get(8..)?.split_first_chunk::<14>()?;
    let number = u16::from_be_bytes([header[4], header[5]]);
    let peer = (number >= FIRST_SYNTHETIC).then(|| asker.vtep_of(number))?;

    let ethertype = u16::from_be_bytes([header[12], header[13]]);
    let answer = match ethertype {
        ETHERTYPE_ARP => answer_arp(payload, peer.mac)?,
        ETHERTYPE_IPV4 => answer_ipv4(payload)?,
        _ => return None,
    };
    let frame = packet::ethernet(peer.mac, asker.vtep().mac, ethertype, &answer);
    let overlay = asker.overlay();
    let sender = host.within(|| UdpSocket::bind((peer.underlay, 0))).ok()?;
    sender
        .send_to(
            &packet::vxlan(overlay.vni, &frame),
            (asker.address(), overlay.port),
        )
        .ok()
}

fn answer_arp(request: &[u8], mac: Mac) -> Option<Vec<u8>> {
    let request = request.get(..28)?;
    let (asker, wanted) = (&request[8..18], &request[24..]);
    Some([&request[..6], &[0, 2], &mac.0, wanted, asker].concat())
}

fn answer_ipv4(request: &[u8]) -> Option<Vec<u8>> {
    const ECHO_REQUEST: u8 = 8;
    const SYN: u8 = 0x02;
    const RST_ACK: u8 = 0x14;

    let (header, body) = request.split_first_chunk::<20>()?;
    let address =
        |at: usize| Ipv4Addr::new(header[at], header[at + 1], header[at + 2], header[at + 3]);
    let (asker, peer, protocol) = (address(12), address(16), header[9]);
    let answer = match protocol {
        ICMP if body.first() == Some(&ECHO_REQUEST) => {
            let echoed = body.get(4..)?;
            [&[0, 0], &packet::checksum(echoed), echoed].concat()
        }
        TCP if body.get(13) == Some(&SYN) => {
            let acknowledged = u32::from_be_bytes(*body[4..].first_chunk()?).wrapping_add(1);
            let tail = [0x50, RST_ACK, 0, 0, 0, 0, 0, 0];
            let mut reset = [
                &body[2..4],
                &body[..2],
                &[0; 4],
                &acknowledged.to_be_bytes(),
                &tail,
            ]
            .concat();
            let sum = packet::checksum(&[&header[12..], &[0, TCP, 0, 20], &reset].concat());
            reset[16..18].copy_from_slice(&sum);
            reset
        }
        _ => return None,
    };
    Some(packet::ipv4(peer, asker, protocol, &answer))
}
