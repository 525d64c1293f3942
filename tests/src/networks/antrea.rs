//! Antrea: routes lead to the gateway port of Open vSwitch, and only its flows name a peer's host.
//!
//! Modelled on Antrea's main branch at fc70f2bb: `pkg/agent/route/route_linux.go`, and the tables
//! ARPResponder and L3Forwarding of `docs/design/ovs-pipeline.md`, here folded into one.

use super::Plugin;
use crate::{Layout, Node, Overlay, Style, Transport, Vtep};

const GATEWAY: &str = "antrea-gw0";
const TUNNEL: &str = "antrea-tun0";
/// The switch answers ARP for each peer's gateway itself, with this.
const VIRTUAL_MAC: &str = "aa:bb:cc:dd:ee:ff";

impl Layout {
    pub const ANTREA: Self = Self::of(&[Overlay {
        device: "genev_sys_6081",
        transport: Transport::Geneve,
        style: Style::Antrea,
        port: 6081,
        network: 33,
        ..Overlay::FLANNEL
    }]);
}

pub(super) struct Antrea;

impl Plugin for Antrea {
    fn install(&self, node: &Node) {
        let (link, mtu, vtep) = (self.pod_link(), node.overlay().mtu(), node.vtep());
        let Vtep {
            address, mac, pod, ..
        } = vtep;
        node.start_open_vswitch();
        node.add_pod_link(mtu, "");
        node.address_pod_in_subnet();
        node.sh(format!(
            r#"ovs-vsctl add-port br-int {TUNNEL} \
                 -- set Interface {TUNNEL} type=geneve ofport_request=1 options:remote_ip=flow options:key=flow \
                 -- add-port br-int {GATEWAY} \
                 -- set Interface {GATEWAY} type=internal ofport_request=2 mtu_request={mtu} 'mac="{mac}"' \
                 -- add-port br-int {link} -- set Interface {link} ofport_request=3
               ip address add {} dev {GATEWAY}; ip link set {GATEWAY} up"#,
            vtep.pod_gateway()
        ));
        add_flows(
            node,
            &format!(
                "priority=190,arp actions=NORMAL
                 priority=210,ip,nw_dst={address} actions=set_field:{mac}->eth_dst,output:2
                 priority=200,ip,nw_dst={pod} actions=set_field:{mac}->eth_src,set_field:{}->eth_dst,output:3
                 priority=0,ip actions=set_field:{mac}->eth_dst,output:2",
                vtep.pod_mac()
            ),
        );
    }

    fn pod_link(&self) -> &'static str {
        "web-7c9d-41be0a"
    }

    fn add_peers(&self, node: &Node, peers: &[Vtep]) {
        let flows = |peer: &Vtep| {
            let (gateway, range, host) = (peer.address, peer.blocks[0], peer.underlay);
            format!(
                "priority=200,arp,arp_op=1,arp_tpa={gateway} actions=move:eth_src->eth_dst,\
                     set_field:{VIRTUAL_MAC}->eth_src,set_field:2->arp_op,move:arp_sha->arp_tha,\
                     set_field:{VIRTUAL_MAC}->arp_sha,move:arp_spa->arp_tpa,\
                     set_field:{gateway}->arp_spa,IN_PORT
                 priority=200,ip,nw_dst={range} actions=set_field:{VIRTUAL_MAC}->eth_dst,\
                     set_field:{host}->tun_dst,dec_ttl,output:1\n"
            )
        };
        add_flows(node, &String::from_iter(peers.iter().map(flows)));
        node.route_blocks(peers, |it| {
            format!("via {} dev {GATEWAY} onlink", it.address)
        });
    }

    fn remove_peer(&self, node: &Node, peer: Vtep) {
        node.sh(format!(
            "ovs-ofctl del-flows br-int arp,arp_tpa={}; ovs-ofctl del-flows br-int ip,nw_dst={}",
            peer.address, peer.blocks[0]
        ));
        self.remove_route(node, peer);
    }

    fn remove_route(&self, node: &Node, peer: Vtep) {
        node.unroute_blocks(&peer, "main");
    }
}

fn add_flows(node: &Node, flows: &str) {
    node.feed("ovs-ofctl add-flows br-int -", flows.as_bytes());
}
