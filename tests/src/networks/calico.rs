//! Calico with IPIP, and with WireGuard above IPIP or direct routes.
//!
//! Modelled on Calico's main branch between 3.33 and 3.34: `cni-plugin/pkg/dataplane/linux/dataplane_linux.go`,
//! `felix/dataplane/linux/route_mgr.go` and `felix/wireguard/wireguard.go`. Only Calico's own fork of
//! BIRD can write a route through `tunl0`, so these routes bear its protocol and are written here.

use super::Plugin;
use crate::layout::offset;
use crate::{Family, Layout, Node, Overlay, Style, Transport, UPLINK, Vtep};

pub(super) const POD_LINK: &str = "cali7f3e2b90c41";
pub(super) const FELIX_PROTOCOL: &str = "80";
const WIREGUARD_TABLE: &str = "1";
const WIREGUARD_MARK: u32 = 0x10_0000;

const IPIP: Overlay = Overlay {
    device: "tunl0",
    transport: Transport::Ipip,
    ..Overlay::CALICO
};

impl Layout {
    pub const CALICO_IPIP: Self = Self::of(&[IPIP]);
    /// From Calico 3.33 on.
    pub const FELIX_IPIP: Self = Self::of(&[Overlay {
        style: Style::Felix,
        ..IPIP
    }]);
    pub const IPIP_CROSS_SUBNET: Self = Self::CALICO_IPIP.in_pairs();
    /// Its main table holds IPIP routes, which carry nothing.
    pub const CALICO_WIREGUARD: Self = Self::of(&[Overlay {
        device: "wireguard.cali",
        transport: Transport::WireGuard,
        port: 51_866,
        ..Overlay::CALICO
    }]);
    /// Its main table holds direct routes, which carry nothing.
    pub const WIREGUARD_OVER_DIRECT: Self = Self::CALICO_WIREGUARD.on_one_switch();
}

pub(super) struct Calico;

impl Plugin for Calico {
    fn install(&self, node: &Node) {
        connect_pod(node);
        add_blackholes(node, protocol(node));
        if is_encrypted(node) {
            node.sysctl("ipv4/conf/all/src_valid_mark", 1);
            node.route_in_wireguard_table(&node.vtep(), "throw", "");
            node.ip(format!(
                "rule add pref 99 not fwmark {WIREGUARD_MARK}/{WIREGUARD_MARK} lookup {WIREGUARD_TABLE}"
            ));
        }
    }

    fn pod_link(&self) -> &'static str {
        POD_LINK
    }

    fn create_device(&self, node: &Node) {
        let address = node.vtep().address;
        if !node.peers().iter().all(|it| node.shares_subnet_with(it)) {
            node.sh(format!(
                "[ -e /sys/class/net/tunl0 ] || modprobe ipip
                 ip link set tunl0 mtu 1480 up; ip address replace {address} dev tunl0"
            ));
        }
        if is_encrypted(node) {
            node.create_wireguard(offset(address, 1), WIREGUARD_MARK);
        }
        node.program_all();
    }

    fn add_peers(&self, node: &Node, peers: &[Vtep]) {
        node.route_blocks(peers, |peer| {
            let device = match node.shares_subnet_with(peer) {
                true => UPLINK,
                false => "tunl0 onlink",
            };
            format!(
                "via {} dev {device} proto {}",
                peer.underlay,
                protocol(node)
            )
        });
        if is_encrypted(node) {
            node.add_wireguard_peers(peers);
            for peer in peers {
                node.route_in_wireguard_table(peer, "", &format!("dev {}", node.device()));
            }
        }
    }

    fn remove_peer(&self, node: &Node, peer: Vtep) {
        if is_encrypted(node) {
            node.unroute_blocks(&peer, WIREGUARD_TABLE);
            node.remove_wireguard_peer(&peer);
        }
        node.unroute_blocks(&peer, "main");
    }

    fn remove_route(&self, node: &Node, peer: Vtep) {
        match is_encrypted(node) {
            true => node.remove_wireguard_peer(&peer),
            false => self.remove_peer(node, peer),
        }
    }
}

impl Node {
    /// Hands `peer` back to the main table, as Calico does for a node that has no WireGuard key.
    pub fn stop_encrypting_to(&self, peer: &Node) {
        self.route_in_wireguard_table(&peer.vtep(), "throw", "");
        self.remove_wireguard_peer(&peer.vtep());
    }

    fn route_in_wireguard_table(&self, owner: &Vtep, kind: &str, way: &str) {
        let route = |block| format!("route replace {kind} {block} {way} table {WIREGUARD_TABLE}");
        self.batch("ip", &Vec::from_iter(owner.blocks.iter().map(route)));
    }
}

fn is_encrypted(node: &Node) -> bool {
    node.overlay().transport == Transport::WireGuard
}

fn protocol(node: &Node) -> &'static str {
    match node.overlay().style {
        Style::Felix => FELIX_PROTOCOL,
        _ => "bird",
    }
}

pub(super) fn add_blackholes(node: &Node, protocol: &str) {
    let route = |block| format!("route add blackhole {block} proto {protocol}");
    node.batch("ip", &Vec::from_iter(node.vtep().blocks.iter().map(route)));
}

/// There is no bridge: the host has a route to the pod, and answers for the pod's gateway.
pub(super) fn connect_pod(node: &Node) {
    let pod = node.pod_address();
    node.add_pod_link(node.overlay().mtu(), "address ee:ee:ee:ee:ee:ee");
    node.sh(format!(
        "cd /proc/sys/net/ipv4
         echo 0 >neigh/{POD_LINK}/proxy_delay; echo 1 >conf/{POD_LINK}/proxy_arp
         ip route add {pod} dev {POD_LINK}"
    ));
    let routes = match node.overlay().family {
        Family::V4 => "ip route add 169.254.1.1 dev eth0; ip route add default via 169.254.1.1",
        Family::V6 => "ip route add default via fe80::ecee:eeff:feee:eeee dev eth0",
    };
    node.pod().sh(format!(
        "ip link set eth0 up; ip address add {pod} dev eth0; {routes}"
    ));
}
