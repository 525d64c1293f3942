//! Weave Net: all pods share one subnet, on a bridge that a veth joins to an Open vSwitch datapath.
//!
//! Modelled on Weave Net's last commit, 8c847638: `net/bridge.go` and `router/fastdp.go`. Like Weave, this
//! writes the kernel's flows itself and runs no switch daemon. Unlike it, it writes them in advance,
//! and has neither heartbeats nor a slow path to fall back on.

use super::Plugin;
use crate::{Layout, Node, Overlay, Style, Vtep};

const CONTROL_PORT: u16 = 6783;
/// The datapath's ports, after its own, which is 0.
const TO_BRIDGE: u8 = 1;
const TO_TUNNEL: u8 = 2;

impl Layout {
    pub const WEAVE: Self = Self::of(&[Overlay {
        device: "vxlan-6784",
        style: Style::Weave,
        port: 6784,
        network: 36,
        ..Overlay::FLANNEL
    }]);
}

pub(super) struct Weave;

impl Plugin for Weave {
    fn install(&self, node: &Node) {
        let (
            overlay,
            Vtep {
                address, mac, pod, ..
            },
        ) = (node.overlay(), node.vtep());
        let (mtu, length) = (overlay.mtu(), overlay.pods().prefix_len());
        node.ip(format!(
            "link add weave up address {mac} mtu {mtu} type bridge
             address add {address}/{length} dev weave
             link add vethwe-bridge up mtu {mtu} master weave type veth peer vethwe-datapath mtu {mtu}
             link set vethwe-datapath up"
        ));
        node.add_pod_link(mtu, "master weave");
        node.pod().sh(format!(
            "ip link set eth0 up; ip address add {pod}/{length} dev eth0
             ip route add default via {address}"
        ));
        node.sh(format!(
            "modprobe openvswitch; mkdir -p /var/run/openvswitch
             ovs-dpctl add-dp datapath; ip link set datapath mtu {mtu} up
             ovs-dpctl add-if datapath vethwe-datapath,port_no={TO_BRIDGE}"
        ));
        node.keep(node.echo_server(CONTROL_PORT));
    }

    fn pod_link(&self) -> &'static str {
        "vethwepl5e1d7c3"
    }

    fn create_device(&self, node: &Node) {
        let Overlay { device, port, .. } = node.overlay();
        node.sh(format!(
            "ip link add {device} up mtu 65485 type vxlan external nolearning dstport {port}
             ovs-dpctl add-if datapath {device},port_no={TO_TUNNEL}"
        ));
        node.program_all();
        for peer in node.peers().iter().filter(|it| it.number < node.number()) {
            node.keep(
                node.connect((peer.underlay, CONTROL_PORT))
                    .expect("the peer listens"),
            );
        }
    }

    fn add_peers(&self, node: &Node, peers: &[Vtep]) {
        let ours = node.vtep();
        let send = |peer: &Vtep| {
            let (id, host) = (tunnel_id(&ours, peer), peer.underlay);
            format!("set(tunnel(tun_id={id},dst={host},ttl=64,flags(df|key))),{TO_TUNNEL}")
        };
        let from_bridge = |mac| format!("in_port({TO_BRIDGE}),eth(dst={mac})");
        let flood = Vec::from_iter(node.peers().iter().map(send)).join(",");
        let mut flows = vec![(from_bridge("ff:ff:ff:ff:ff:ff".to_owned()), flood)];
        for peer in peers {
            for mac in [peer.mac, peer.pod_mac()] {
                flows.push((from_bridge(mac.to_string()), send(peer)));
            }
            let (id, from, to) = (tunnel_id(peer, &ours), peer.underlay, ours.underlay);
            flows.push((
                format!("tunnel(tun_id={id},src={from},dst={to},ttl=64/0,flags(+key)),in_port({TO_TUNNEL}),eth()"),
                TO_BRIDGE.to_string(),
            ));
        }
        let add = |(packets, actions)| {
            format!("ovs-dpctl --may-create mod-flow datapath '{packets}' '{actions}'\n")
        };
        node.sh(String::from_iter(flows.into_iter().map(add)));
    }
}

/// The short IDs of the two peers, of 12 bits each.
fn tunnel_id(from: &Vtep, to: &Vtep) -> u32 {
    u32::from(from.number) | u32::from(to.number) << 12
}
