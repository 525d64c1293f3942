//! The labs themselves, without netvitals: pods' packets take the way that each network says.

use netvitals_lab::Transport;

use super::*;

on_layouts!(pods_talk_by_the_networks_own_transport:;
    long: HOST_GW_V6, CALICO_BGP_V6, KUBE_ROUTER_DIRECT, DIRECT_ROUTING, CILIUM_1_17,
    CILIUM_NATIVE, CALICO_EBPF, AZURE, HOST_GW, CALICO_BGP, CILIUM, AWS, GKE;
    guest: CALICO_IPIP, FELIX_IPIP, IPIP_CROSS_SUBNET, FLANNEL_IPIP, KUBE_ROUTER,
    FLANNEL_WIREGUARD, CALICO_WIREGUARD, WIREGUARD_OVER_DIRECT, GENEVE_ROUTED, GENEVE_FLOW_BASED,
    CILIUM_GENEVE, ANTREA, OVN, WEAVE);
fn pods_talk_by_the_networks_own_transport(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    wait_until("full-size packets pass", || c.reaches_with(a, 30_000));
    wait_until("the host reaches a peer's pod", || {
        a.echoes((c.pod_address(), netvitals_lab::ECHO_PORT), 16)
    });
    let bare = lab.block_pod_ranges_of(c);
    let fault = match a.overlay().transport {
        Transport::Direct => bare,
        _ => {
            expect_reach(a, c);
            lab.block_tunnel_to(c)
        }
    };
    expect_cut_off(lab, c);
    fault.repair();
    expect_reach(a, c);
    lab.unplug(b);
    expect_cut_off(lab, b);
}
