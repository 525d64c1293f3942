//! Networks in which the cloud routes pods' packets, so that a node's tables name no peer.
//!
//! The lab's router is the cloud. It admits a packet only from the interface that owns its source.
//!
//! - AWS, as in amazon-vpc-cni-k8s 1.22: `pkg/networkutils/network.go` and `misc/10-aws.conflist`.
//! - Azure, as in azure-container-networking 1.8.12: `network/transparent_endpointclient_linux.go`.
//! - GKE, as in netd 0.10.12: `netd.yaml`, with the routes that the reference `ptp` plugin writes.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::Plugin;
use crate::layout::offset;
use crate::{
    CNI_BIN, CNI_CONFIG, Fault, Host, Layout, Mac, Node, Overlay, Style, Transport, UPLINK,
};

/// The interface that owns the address of the node's pod.
pub const AWS_SECOND_UPLINK: &str = "ens6";

const GKE: Overlay = Overlay {
    device: UPLINK,
    transport: Transport::Direct,
    style: Style::Gke,
    network: 52,
    ..Overlay::FLANNEL
};

impl Layout {
    pub const GKE: Self = Self::of(&[GKE]);
    pub const AWS: Self = Self::of(&[Overlay {
        style: Style::Aws,
        ..GKE
    }]);
    pub const AZURE: Self = Self::of(&[Overlay {
        style: Style::Azure,
        ..GKE
    }]);
}

pub(super) struct Aws;
pub(super) struct Azure;
pub(super) struct Gke;

impl Plugin for Aws {
    fn install(&self, node: &Node) {
        let (pod, second) = (node.pod_address(), offset(node.address(), 1));
        let (port, mac) = (format!("node{}-2", node.number()), node.vtep().mac);
        node.router.sh(format!(
            "ip link add {port} up type veth peer {AWS_SECOND_UPLINK} address {mac} netns {}
             echo 1 >/proc/sys/net/ipv4/conf/{port}/rp_filter
             ip route add {second} dev {port}; ip route add {pod} via {second} dev {port}
             ip neigh add {second} lladdr {mac} dev {port}",
            node.pid()
        ));
        node.sysctl(&format!("ipv4/conf/{UPLINK}/rp_filter"), 2);
        node.configure_second_uplink();
        node.ip(format!(
            "rule add pref 1024 fwmark 0x80/0x80 lookup main
             rule add pref 32765 from {second} lookup 2"
        ));

        // A pod with an address of the first interface needs no rule for what it sends.
        let (other, other_address) = (Host::sandbox(), offset(pod, 1));
        route_to_node(node, &other_address.to_string());
        let mac = Mac([0x6a, 0x1d, 0, 0, 0, 1]);
        connect_routed(node, node.pod(), self.pod_link(), mac, pod);
        connect_routed(node, &other, "eni90c6d1e57ab", mac, other_address);
        node.ip(format!(
            "rule add pref 512 to {pod} lookup main
             rule add pref 1536 from {pod} lookup 2
             rule add pref 512 to {other_address} lookup main"
        ));
        node.keep(other);

        let allocations = [pod, other_address].map(|it| json!({"ipv4": it, "ifName": "eth0"}));
        let state = json!({"version": "vpc-cni-ipam/1", "allocations": allocations});
        node.write("/run/aws-node/ipam.json", state.to_string());
        configure(
            node,
            "aws-cni",
            json!({"type": "aws-cni", "vethPrefix": "eni"}),
        );
        node.keep(node.impersonate("aws-k8s-agent"));
    }

    fn pod_link(&self) -> &'static str {
        "eni3f82a6b04d7"
    }
}

impl Plugin for Azure {
    fn install(&self, node: &Node) {
        let (link, pod) = (self.pod_link(), node.pod_address());
        route_to_node(node, &pod.to_string());
        connect_routed(node, node.pod(), link, Mac([0xaa; 6]), pod);
        node.sysctl(&format!("ipv4/conf/{link}/proxy_arp"), 1);
        configure(
            node,
            "azure",
            json!({"type": "azure-vnet", "mode": "transparent"}),
        );
    }

    fn pod_link(&self) -> &'static str {
        "azv61d0be93c27"
    }
}

impl Plugin for Gke {
    fn install(&self, node: &Node) {
        let (link, vtep) = (self.pod_link(), node.vtep());
        let (gateway, pod, range) = (vtep.address, vtep.pod, vtep.blocks[0]);
        route_to_node(node, &range.to_string());
        node.add_pod_link(node.overlay().mtu(), "");
        node.ip(format!(
            "address add {gateway} dev {link}
             route add {pod} dev {link} scope host"
        ));
        node.pod().sh(format!(
            "ip link set eth0 up; ip address add {pod}/24 dev eth0 noprefixroute
             ip route add {gateway} dev eth0; ip route add {range} via {gateway}
             ip route add default via {gateway}"
        ));
        node.write_executable(&format!("{CNI_BIN}/host-local"), "#!/bin/sh\nexit 1\n");
        let ipam = json!({"type": "host-local", "ranges": [[{"subnet": range.to_string()}]]});
        configure(
            node,
            "gke-pod-network",
            json!({"type": "ptp", "ipam": ipam}),
        );
    }

    fn pod_link(&self) -> &'static str {
        "veth82c5f1d6"
    }
}

impl Node {
    /// Gives AWS's second interface its address and its table.
    pub fn configure_second_uplink(&self) {
        let (address, gateway) = (offset(self.address(), 1), self.gateway());
        self.ip(format!(
            "link set {AWS_SECOND_UPLINK} up
             address replace {address}/24 dev {AWS_SECOND_UPLINK} noprefixroute
             route replace {gateway} dev {AWS_SECOND_UPLINK} table 2
             route replace default via {gateway} dev {AWS_SECOND_UPLINK} table 2"
        ));
    }

    /// The cloud's route table loses its entry for this node's pods.
    pub fn remove_cloud_route(&self) -> Fault {
        let route = format!("{} via {}", self.vtep().blocks[0], self.address());
        let edit = |verb| format!("ip route {verb} {route}");
        self.router.fault(edit("del"), edit("add"))
    }
}

fn route_to_node(node: &Node, range: &str) {
    node.router.sh(format!(
        "ip route add {range} via {}; echo 1 >/proc/sys/net/ipv4/conf/node{}/rp_filter",
        node.address(),
        node.number()
    ));
}

/// The pod has a fixed neighbor entry for its gateway, with the `mac` of our end of its link.
fn connect_routed(node: &Node, sandbox: &Host, link: &str, mac: Mac, address: IpAddr) {
    node.ip(format!(
        "link add {link} up address {mac} type veth peer eth0 netns {}
         route add {address} dev {link}",
        sandbox.pid()
    ));
    sandbox.sh(format!(
        "ip link set eth0 up; ip address add {address} dev eth0
         ip neigh add 169.254.1.1 lladdr {mac} dev eth0
         ip route add 169.254.1.1 dev eth0; ip route add default via 169.254.1.1"
    ));
}

/// Writes the plugin's configuration. Its binary is only there to be found, and fails if it is run.
fn configure(node: &Node, name: &str, plugin: Value) {
    let binary = plugin["type"].as_str().expect("a plugin has a type");
    node.write_executable(&format!("{CNI_BIN}/{binary}"), "#!/bin/sh\nexit 1\n");
    let list = json!({"cniVersion": "0.4.0", "name": name, "plugins": [plugin]});
    node.write(CNI_CONFIG, list.to_string());
}
