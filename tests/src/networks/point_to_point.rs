//! Networks with a tunnel device for each peer.
//!
//! kube-router is modelled on its 2.11.0: `pkg/tunnels/linux_tunnels.go`, `pkg/routes/pbr.go` and
//! `pkg/controllers/routing/network_routes_controller.go`. The Geneve mesh is no plugin's.

use super::Plugin;
use crate::{Layout, Node, Overlay, Style, Transport, UPLINK, Vtep};

const KUBE_ROUTER: Overlay = Overlay {
    device: "tun-*",
    transport: Transport::Ipip,
    style: Style::KubeRouter,
    network: 61,
    ..Overlay::FLANNEL
};

impl Layout {
    /// Node 1 has a direct route to node 2, and a tunnel to each of the others.
    pub const KUBE_ROUTER: Self = Self::of(&[KUBE_ROUTER]).in_pairs();
    pub const KUBE_ROUTER_TUNNELS: Self = Self::of(&[KUBE_ROUTER]);
    pub const KUBE_ROUTER_DIRECT: Self = Self::of(&[Overlay {
        device: UPLINK,
        transport: Transport::Direct,
        ..KUBE_ROUTER
    }])
    .on_one_switch();
    pub const GENEVE_ROUTED: Self = Self::of(&[Overlay {
        device: "gnv-*",
        transport: Transport::Geneve,
        style: Style::PointToPoint,
        port: 6093,
        ..Overlay::FLANNEL
    }]);
    pub const GENEVE_FLOW_BASED: Self = Self::of(&[Overlay {
        transport: Transport::Geneve,
        ..Overlay::FLOW_BASED
    }]);
}

impl Node {
    /// The device through which pods' packets leave for `peer`.
    pub fn device_to(&self, peer: &Node) -> String {
        self.device_for(&peer.vtep())
    }

    fn device_for(&self, peer: &Vtep) -> String {
        if self.shares_subnet_with(peer) && self.overlay().transport != Transport::WireGuard {
            return UPLINK.into();
        }
        // Stands for kube-router's 11 digits of a hash of the peer's address.
        let digits = u64::from(peer.number).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
        self.device().replace('*', &format!("{digits:011x}"))
    }

    fn has_link(&self, name: &str) -> bool {
        self.path(format!("/sys/class/net/{name}")).exists()
    }
}

pub(super) struct KubeRouter;

impl Plugin for KubeRouter {
    fn install(&self, node: &Node) {
        node.bridge_pod("kube-bridge");
        node.ip(format!("rule add from {} lookup 77", node.vtep().blocks[0]));
    }

    fn pod_link(&self) -> &'static str {
        "veth0b77e412"
    }

    fn add_peers(&self, node: &Node, peers: &[Vtep]) {
        let (ours, mut commands) = (node.address(), vec![]);
        for peer in peers {
            let (device, host, block) = (node.device_for(peer), peer.underlay, peer.blocks[0]);
            if device == UPLINK {
                commands.push(format!("route replace {block} via {host} proto 17"));
                continue;
            }
            if !node.has_link(&device) {
                commands.push(format!(
                    "link add {device} type ipip local {ours} remote {host}"
                ));
            }
            commands.push(format!(
                "link set {device} up
                 route replace {host} dev {device} table 77
                 route replace {block} dev {device} proto 17 src {ours}"
            ));
        }
        node.batch("ip", &commands);
    }

    fn remove_peer(&self, node: &Node, peer: Vtep) {
        node.unroute_blocks(&peer, "main");
        if !node.shares_subnet_with(&peer) {
            node.ip(format!("link del {}", node.device_for(&peer)));
        }
    }

    fn remove_route(&self, node: &Node, peer: Vtep) {
        node.unroute_blocks(&peer, "main");
    }
}

pub(super) struct GeneveMesh;

impl Plugin for GeneveMesh {
    fn install(&self, node: &Node) {
        node.bridge_pod("pods");
    }

    fn pod_link(&self) -> &'static str {
        "pod0"
    }

    fn add_peers(&self, node: &Node, peers: &[Vtep]) {
        let (overlay, Vtep { address, mac, .. }) = (node.overlay(), node.vtep());
        let (vni, port, mtu) = (overlay.vni, overlay.port, overlay.mtu());
        for peer in peers {
            let (device, host) = (node.device_for(peer), peer.underlay);
            if !node.has_link(&device) {
                node.ip(format!(
                    "link add {device} up address {mac} mtu {mtu} \
                         type geneve id {vni} remote {host} dstport {port}
                     address add {address} dev {device}"
                ));
            }
        }
        node.route_blocks(peers, |peer| {
            format!("via {} dev {} onlink", peer.address, node.device_for(peer))
        });
    }

    fn remove_peer(&self, node: &Node, peer: Vtep) {
        node.ip(format!("link del {}", node.device_for(&peer)));
    }

    fn remove_route(&self, node: &Node, peer: Vtep) {
        node.unroute_blocks(&peer, "main");
    }
}
