//! The forwarding of Cilium's `bpf_lxc.c`, `bpf_host.c` and `bpf_overlay.c`, for IPv4.
//!
//! As there, a pod's packet for another node goes from the pod's link straight into the tunnel, and
//! meets neither a route nor netfilter. There are no services, no connection tracking and no TTL.

use std::net::{IpAddr, Ipv4Addr};

use super::has_tunnel;
use super::maps::{
    ENDPOINT_IS_HOST, ENDPOINT_MAC, IPCACHE_ADDRESS, IPCACHE_HOST, Identity, Maps, endpoint_key,
    ipcache_key,
};
use crate::Node;
use crate::bpf::Register::{Entry, R0, R1};
use crate::bpf::{Assembler, Direction, attach};

/// Each lookup writes the packet's destination over this.
const ANY: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

pub(super) fn attach_all(node: &Node, maps: &Maps, pod_links: &[&str]) {
    for link in pod_links {
        let mut from_pod = deliver_locally(maps, "pass");
        encapsulate(&mut from_pod, node, maps, Identity::Workload, "pass");
        attach(node, link, Direction::Ingress, from_pod);
    }

    // The tunnel never carries the identity of the host itself.
    let mut from_host = deliver_locally(maps, "pass");
    encapsulate(&mut from_host, node, maps, Identity::RemoteNode, "drop");
    attach(node, "cilium_host", Direction::Egress, from_host);

    if has_tunnel(node) {
        let mut from_tunnel = deliver_locally(maps, "to host");
        from_tunnel
            .jump("drop")
            .label("to host")
            .set_destination_mac(ENDPOINT_MAC)
            .set(R1, node.index_of("cilium_net").cast_signed())
            .redirect();
        attach(node, node.device(), Direction::Ingress, from_tunnel);
    }
}

/// Applies the policy and delivers to a local pod. Jumps to `for_host` with the host's own packets.
fn deliver_locally(maps: &Maps, for_host: &'static str) -> Assembler {
    let mut program = Assembler::for_ipv4();
    program
        .look_up(&maps.denied, &[0; 4], 0, "allowed")
        .jump("drop")
        .label("allowed")
        .look_up(&maps.endpoints, &endpoint_key(ANY), 0, "not local")
        .load(R0, Entry, ENDPOINT_IS_HOST)
        .jump_unless(R0, 0, for_host)
        .set_destination_mac(ENDPOINT_MAC)
        .load(R1, Entry, 0)
        .redirect()
        .label("not local");
    program
}

/// Sends the packet through the tunnel if the ipcache has a host for it, or else jumps to `other`.
fn encapsulate(
    program: &mut Assembler,
    node: &Node,
    maps: &Maps,
    sender: Identity,
    other: &'static str,
) {
    if !has_tunnel(node) {
        program.jump(other);
        return;
    }
    program
        .look_up(
            &maps.ipcache,
            &ipcache_key(ANY.into()),
            IPCACHE_ADDRESS,
            other,
        )
        .load(R0, Entry, IPCACHE_HOST)
        .jump_if(R0, 0, other)
        .set_tunnel(sender as u32)
        .set(R1, node.device_index().cast_signed())
        .redirect();
}
