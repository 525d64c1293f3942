//! Cilium: the routes name no peer's host, and programs forward pods' packets by pinned maps.
//!
//! The devices and routes follow `pkg/datapath/linux/node.go`. As by default, the host has no
//! route to a pod's own link.

mod maps;
mod programs;

use std::net::Ipv4Addr;

use ipnet::IpNet;

pub use self::maps::Ipcache;
use self::maps::{Identity, Maps};
use super::Plugin;
use crate::layout::offset;
use crate::{Host, Layout, Mac, Node, Overlay, Style, Transport, UPLINK, Vtep};

const HEALTH_LINK: &str = "lxc_health";
const HEALTH_PORT: u16 = 4240;

const VXLAN: Overlay = Overlay {
    device: "cilium_vxlan",
    style: Style::Cilium(Ipcache::V2),
    port: 8479,
    network: 118,
    ..Overlay::FLANNEL
};

impl Layout {
    pub const CILIUM: Self = Self::of(&[VXLAN]);
    pub const CILIUM_1_17: Self = Self::of(&[Overlay {
        style: Style::Cilium(Ipcache::V1),
        ..VXLAN
    }]);
    pub const CILIUM_GENEVE: Self = Self::of(&[Overlay {
        device: "cilium_geneve",
        transport: Transport::Geneve,
        port: 6087,
        ..VXLAN
    }]);
    /// With `auto-direct-node-routes`.
    pub const CILIUM_NATIVE: Self = Self::of(&[Overlay {
        device: UPLINK,
        transport: Transport::Direct,
        ..VXLAN
    }])
    .on_one_switch();
}

pub(super) struct Cilium;

impl Plugin for Cilium {
    fn install(&self, node: &Node) {
        let vtep = node.vtep();
        let (router, mac, range) = (vtep.address, vtep.mac, vtep.blocks[0]);
        node.ip(format!(
            "link add cilium_host address {mac} type veth peer cilium_net
             link set cilium_net arp off up
             link set cilium_host arp off up
             address add {router} dev cilium_host
             route add {router} dev cilium_host proto kernel
             route add {range} via {router} src {router} proto kernel
             route add local default dev lo table 2004 proto kernel
             rule add pref 9 fwmark 0x200/0xf00 lookup 2004
             rule add pref 100 lookup local
             rule del pref 0"
        ));
        let maps = Maps::pin(node);
        maps.cache(IpNet::default(), Identity::World, None);
        for address in [vtep.underlay, router] {
            maps.cache(address.into(), Identity::Host, None);
            maps.add_host_address(address, mac);
        }

        let health = Host::sandbox();
        let health_mac = Mac([0x6a, 0x1c, 0, 0, 0, 1]);
        for (sandbox, link, address, mac, identity) in [
            (
                node.pod(),
                self.pod_link(),
                vtep.pod,
                vtep.pod_mac(),
                Identity::Workload,
            ),
            (
                &health,
                HEALTH_LINK,
                health_address(&vtep),
                health_mac,
                Identity::Health,
            ),
        ] {
            node.ip(format!(
                "link add {link} up type veth peer eth0 address {mac} netns {}",
                sandbox.pid()
            ));
            sandbox.sh(format!(
                "ip link set eth0 up; ip address add {address} dev eth0
                 ip route add {router} dev eth0; ip route add default via {router} mtu {}",
                node.overlay().mtu()
            ));
            maps.cache(address.into(), identity, None);
            maps.add_endpoint(address, node.index_of(link), mac);
        }
        node.keep((health.echo_server(HEALTH_PORT), health));
        node.keep(maps);
    }

    fn pod_link(&self) -> &'static str {
        "lxc4be07d21c9f3"
    }

    fn create_device(&self, node: &Node) {
        let Overlay { device, port, .. } = node.overlay();
        match node.overlay().transport {
            Transport::Vxlan => node.ip(format!(
                "link add {device} up type vxlan external nolearning dstport {port}"
            )),
            Transport::Geneve => node.ip(format!(
                "link add {device} up mtu 1500 type geneve external dstport {port}"
            )),
            _ => {}
        }
        programs::attach_all(node, &node.kept(), &[self.pod_link(), HEALTH_LINK]);
        node.program_all();
    }

    fn add_peers(&self, node: &Node, peers: &[Vtep]) {
        let (router, mtu, maps) = (
            node.vtep().address,
            node.overlay().mtu(),
            node.kept::<Maps>(),
        );
        for peer in peers {
            maps.cache(peer.underlay.into(), Identity::RemoteNode, None);
            for (range, identity) in entries(node, peer) {
                maps.cache(range, identity, Some(peer.underlay));
            }
        }
        node.route_blocks(peers, |peer| match has_tunnel(node) {
            true => format!("via {router} dev cilium_host src {router} mtu {mtu} proto kernel"),
            false => format!("via {} dev {UPLINK} proto kernel", peer.underlay),
        });
    }

    fn remove_peer(&self, node: &Node, peer: Vtep) {
        let maps = node.kept::<Maps>();
        maps.uncache(peer.underlay.into());
        for (range, _) in entries(node, &peer) {
            maps.uncache(range);
        }
        self.remove_route(node, peer);
    }

    fn remove_route(&self, node: &Node, peer: Vtep) {
        node.unroute_blocks(&peer, "main");
    }
}

impl Node {
    /// Cilium's programs drop what is sent to this node's pod, as they do for a network policy.
    pub fn deny_by_cilium_policy(&self) {
        self.kept::<Maps>().deny(self.pod_address());
    }

    /// As with `enable-endpoint-health-checking=false`.
    pub fn remove_health_endpoint(&self, cluster: &[Node]) {
        self.ip(format!("link del {HEALTH_LINK}"));
        for node in cluster {
            node.kept::<Maps>()
                .uncache(health_address(&self.vtep()).into());
        }
    }

    /// Adds `count` pods of `peer` to the ipcache.
    pub fn cache_pods_of(&self, peer: &Node, count: u32) {
        let (maps, first) = (self.kept::<Maps>(), Ipv4Addr::new(10, 128, 0, 0).into());
        for pod in (0..count).map(|index| offset(first, index)) {
            maps.cache(pod.into(), Identity::Workload, Some(peer.address()));
        }
    }

    /// Pins an ipcache with a layout that no release has, in place of the one in use.
    pub fn pin_unknown_ipcache(&self) {
        self.kept::<Maps>().pin_unknown_ipcache(self);
    }
}

fn has_tunnel(node: &Node) -> bool {
    node.overlay().transport != Transport::Direct
}

fn health_address(vtep: &Vtep) -> std::net::IpAddr {
    offset(vtep.blocks[0].addr(), 203)
}

/// What the ipcache holds with `peer` as its host.
fn entries(node: &Node, peer: &Vtep) -> Vec<(IpNet, Identity)> {
    let mut entries = vec![
        (peer.address.into(), Identity::RemoteNode),
        (health_address(peer).into(), Identity::Health),
        (peer.pod.into(), Identity::Workload),
    ];
    if has_tunnel(node) && node.overlay().style == Style::Cilium(Ipcache::V2) {
        entries.push((peer.blocks[0], Identity::World));
    }
    entries
}
