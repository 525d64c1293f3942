//! flannel's backends other than VXLAN.
//!
//! Modelled on flannel 0.28.9, `pkg/backend`: `hostgw/hostgw.go`, `ipip/ipip.go` and `wireguard/device.go`.

use super::Plugin;
use crate::{Layout, Node, Overlay, Transport, UPLINK, Vtep};

const HOST_GW: Overlay = Overlay {
    device: UPLINK,
    transport: Transport::Direct,
    ..Overlay::FLANNEL
};

impl Layout {
    pub const HOST_GW: Self = Self::of(&[HOST_GW]).on_one_switch();
    pub const HOST_GW_V6: Self = Self::of(&[Overlay {
        device: UPLINK,
        transport: Transport::Direct,
        ..Overlay::FLANNEL_V6
    }])
    .on_one_switch();
    /// VXLAN, but for the peers in the node's own subnet.
    pub const DIRECT_ROUTING: Self = Self::FLANNEL.in_pairs();
    pub const FLANNEL_IPIP: Self = Self::of(&[Overlay {
        device: "flannel.ipip",
        transport: Transport::Ipip,
        ..Overlay::FLANNEL
    }]);
    pub const FLANNEL_WIREGUARD: Self = Self::of(&[Overlay {
        device: "flannel-wg",
        transport: Transport::WireGuard,
        port: 51_877,
        ..Overlay::FLANNEL
    }]);
}

pub(super) struct Flannel;

impl Plugin for Flannel {
    fn install(&self, node: &Node) {
        node.bridge_pod("pods");
        node.write_subnet_file();
    }

    fn pod_link(&self) -> &'static str {
        "veth5d1c09aa"
    }

    fn create_device(&self, node: &Node) {
        let (overlay, vtep) = (node.overlay(), node.vtep());
        let (device, mtu) = (overlay.device, overlay.mtu());
        match overlay.transport {
            Transport::Ipip => node.ip(format!(
                "link add {device} up mtu {mtu} type ipip local {}
                 address add {} dev {device}",
                vtep.underlay, vtep.address
            )),
            Transport::WireGuard => node.create_wireguard(vtep.address, 0),
            _ => {}
        }
        node.program_all();
    }

    fn add_peers(&self, node: &Node, peers: &[Vtep]) {
        let (overlay, device) = (node.overlay(), node.device());
        match overlay.transport {
            Transport::WireGuard => {
                node.add_wireguard_peers(peers);
                node.ip(format!("route replace {} dev {device}", overlay.pods()));
            }
            Transport::Ipip => {
                node.route_blocks(peers, |it| {
                    format!("via {} dev {device} onlink", it.underlay)
                });
            }
            _ => node.route_blocks(peers, |it| format!("via {} dev {device}", it.underlay)),
        }
    }

    fn remove_peer(&self, node: &Node, peer: Vtep) {
        match node.overlay().transport {
            Transport::WireGuard => node.remove_wireguard_peer(&peer),
            _ => node.unroute_blocks(&peer, "main"),
        }
    }
}
