//! Calico's eBPF mode: the VXLAN device is flow-based, and a program finds each packet's host in a map.
//!
//! Modelled on Calico's main branch between 3.33 and 3.34: `felix/bpf/routes/map.go`, and
//! `bpf_route_mgr.go` and `vxlan_mgr.go` in `felix/dataplane/linux`.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::Plugin;
use super::calico::{self, FELIX_PROTOCOL, POD_LINK};
use crate::bpf::Register::{Entry, R0};
use crate::bpf::{self, Assembler, Direction, Map, MapKind};
use crate::packet::v4;
use crate::{Layout, Node, Overlay, Style, Vtep};

const IN_POOL: u32 = 0x01;
const WORKLOAD: u32 = 0x04;
const LOCAL: u32 = 0x08;
const HOST: u32 = 0x10;
const THROUGH_VXLAN: u32 = 0x40 | 0x400;

impl Layout {
    pub const CALICO_EBPF: Self = Self::of(&[Overlay {
        device: "vxlan.calico",
        style: Style::CalicoEbpf,
        ..Overlay::CALICO
    }]);
}

pub(super) struct CalicoEbpf;

impl Plugin for CalicoEbpf {
    fn install(&self, node: &Node) {
        calico::connect_pod(node);
        calico::add_blackholes(node, FELIX_PROTOCOL);
        let (routes, vtep) = (
            Map::pinned(node, "cali_v4_routes", MapKind::Trie, 8, 8),
            node.vtep(),
        );
        for (range, flags, link) in [
            (node.overlay().pods(), IN_POOL, 0),
            (vtep.underlay.into(), LOCAL | HOST, 0),
            (vtep.address.into(), IN_POOL | LOCAL | HOST, 0),
            (
                vtep.pod.into(),
                IN_POOL | LOCAL | WORKLOAD,
                node.index_of(POD_LINK),
            ),
        ] {
            routes.insert(
                &key(range),
                [flags, link].map(u32::to_ne_bytes).as_flattened(),
            );
        }
        node.keep(routes);
    }

    fn pod_link(&self) -> &'static str {
        POD_LINK
    }

    fn create_device(&self, node: &Node) {
        let Overlay {
            device, vni, port, ..
        } = node.overlay();
        let Vtep { address, mac, .. } = node.vtep();
        node.ip(format!(
            "link add {device} up address {mac} type vxlan external nolearning dstport {port}
             address add {address} dev {device}"
        ));
        let any = key(IpAddr::from(Ipv4Addr::UNSPECIFIED).into());
        let mut program = Assembler::for_ipv4();
        program
            .look_up(&node.kept(), &any, 4, "drop")
            .load(R0, Entry, 4)
            .jump_if(R0, 0, "drop")
            .set_tunnel(vni);
        bpf::attach(node, device, Direction::Egress, program);
        node.program_all();
    }

    fn add_peers(&self, node: &Node, peers: &[Vtep]) {
        let (device, mtu, routes) = (node.device(), node.overlay().mtu(), node.kept::<Map>());
        for peer in peers {
            for (range, flags) in entries(peer) {
                let value = [flags.to_ne_bytes(), v4(peer.underlay).octets()];
                routes.insert(&key(range), value.as_flattened());
            }
            let Vtep {
                address,
                mac,
                underlay,
                ..
            } = peer;
            node.sh(format!(
                "ip neigh replace {address} lladdr {mac} dev {device} nud permanent
                 bridge fdb replace {mac} dev {device} dst {underlay} self permanent"
            ));
        }
        node.route_blocks(peers, |peer| {
            format!(
                "via {} dev {device} onlink mtu {mtu} proto {FELIX_PROTOCOL}",
                peer.address
            )
        });
    }

    fn remove_peer(&self, node: &Node, peer: Vtep) {
        for (range, _) in entries(&peer) {
            node.kept::<Map>().remove(&key(range));
        }
        let (device, Vtep { address, mac, .. }) = (node.device(), &peer);
        node.sh(format!(
            "ip neigh del {address} dev {device}; bridge fdb del {mac} dev {device} self"
        ));
        self.remove_route(node, peer);
    }

    fn remove_route(&self, node: &Node, peer: Vtep) {
        node.unroute_blocks(&peer, "main");
    }
}

/// The ranges whose next hop is `peer`, with their flags.
fn entries(peer: &Vtep) -> Vec<(IpNet, u32)> {
    let mut entries = vec![
        (peer.underlay.into(), HOST),
        (peer.address.into(), IN_POOL | HOST | THROUGH_VXLAN),
    ];
    let block = |block: &IpNet| (*block, IN_POOL | WORKLOAD | THROUGH_VXLAN);
    entries.extend(peer.blocks.iter().map(block));
    entries
}

fn key(range: IpNet) -> Vec<u8> {
    let length = u32::from(range.prefix_len());
    [length.to_ne_bytes(), v4(range.addr()).octets()].concat()
}
