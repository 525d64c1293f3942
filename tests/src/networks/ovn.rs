//! OVN-Kubernetes: a logical switch for each node, one router between them, and a management port.
//!
//! Debian's OVN does the forwarding, with its databases on node 1. The names and the host's routes are
//! those of OVN-Kubernetes at 8871cd9c: `pkg/types/const.go` and `pkg/node/managementport/port_linux.go`
//! in `go-controller`. There is no gateway router, so pods reach nothing outside the pod network.

use super::Plugin;
use super::open_vswitch::OVN_FOLDER;
use crate::{Layout, Mac, Node, Overlay, Style, Transport, Vtep};

const MANAGEMENT_PORT: &str = "ovn-k8s-mp0";
const ROUTER: &str = "ovn_cluster_router";

impl Layout {
    pub const OVN: Self = Self::of(&[Overlay {
        device: "genev_sys_6081",
        transport: Transport::Geneve,
        style: Style::Ovn,
        port: 6081,
        network: 129,
        ..Overlay::FLANNEL
    }]);
}

pub(super) struct OvnKubernetes;

impl Plugin for OvnKubernetes {
    fn install(&self, node: &Node) {
        let (link, mtu, vtep) = (self.pod_link(), node.overlay().mtu(), node.vtep());
        let Vtep {
            number,
            underlay,
            address,
            mac,
            ..
        } = vtep;
        node.start_open_vswitch();
        if number == 1 {
            start_control_plane(node);
        }
        node.add_pod_link(mtu, "");
        node.address_pod_in_subnet();
        node.sh(format!(
            r#"ovs-vsctl set Open_vSwitch . external_ids:system-id=node{number} \
                     external_ids:ovn-remote=tcp:{}:6642 external_ids:ovn-remote-probe-interval=0 \
                     external_ids:ovn-encap-type=geneve external_ids:ovn-encap-ip={underlay} \
                 -- add-port br-int {link} -- set Interface {link} external_ids:iface-id=pod{number} \
                 -- add-port br-int {MANAGEMENT_PORT} -- set Interface {MANAGEMENT_PORT} type=internal \
                     mtu_request={mtu} 'mac="{mac}"' external_ids:iface-id=k8s-node{number}
               ip address add {address}/24 dev {MANAGEMENT_PORT}; ip link set {MANAGEMENT_PORT} up"#,
            node.vtep_of(1).underlay
        ));
        node.keep(node.spawn(&["ovn-controller"]));
    }

    fn pod_link(&self) -> &'static str {
        "b81f5c2e6d09a47"
    }

    /// One route serves for all peers.
    fn add_peers(&self, node: &Node, _: &[Vtep]) {
        let (vtep, pods) = (node.vtep(), node.overlay().pods());
        let (router, mac) = (vtep.pod_gateway().addr(), router_mac(&vtep));
        node.ip(format!(
            "neigh replace {router} lladdr {mac} dev {MANAGEMENT_PORT} nud permanent
             route replace {pods} via {router} dev {MANAGEMENT_PORT}"
        ));
    }
}

fn start_control_plane(node: &Node) {
    node.start_database("ovn/ovn-nb", &format!("{OVN_FOLDER}/ovnnb_db.sock"), &[]);
    let socket = format!("{OVN_FOLDER}/ovnsb_db.sock");
    node.start_database("ovn/ovn-sb", &socket, &["--remote=ptcp:6642"]);
    node.keep(node.spawn(&["ovn-northd"]));

    let mut command = format!("ovn-nbctl lr-add {ROUTER}");
    for vtep in (1..=node.cluster_size).map(|number| node.vtep_of(number)) {
        let Vtep {
            number,
            address,
            mac,
            pod,
            ..
        } = vtep;
        let switch = format!("node{number}");
        command += &format!(
            " -- ls-add {switch} -- lrp-add {ROUTER} rtos-{switch} {} {} \
              -- lsp-add {switch} stor-{switch} -- lsp-set-type stor-{switch} router \
              -- lsp-set-addresses stor-{switch} router \
              -- lsp-set-options stor-{switch} router-port=rtos-{switch} \
              -- lsp-add {switch} k8s-{switch} -- lsp-set-addresses k8s-{switch} '{mac} {address}' \
              -- lsp-add {switch} pod{number} -- lsp-set-addresses pod{number} '{} {pod}'",
            router_mac(&vtep),
            vtep.pod_gateway(),
            vtep.pod_mac()
        );
    }
    node.sh(command);
}

fn router_mac(vtep: &Vtep) -> Mac {
    let [a, b, c, d] = crate::packet::v4(vtep.pod_gateway().addr()).octets();
    Mac([0x0a, 0x58, a, b, c, d])
}
