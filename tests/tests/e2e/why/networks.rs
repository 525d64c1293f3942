//! The way of a packet on each kind of pod network.

use netvitals_lab::{Layout, Transport, UPLINK};

use super::*;

on_layouts!(a_connection_is_followed_to_where_it_ends: FLANNEL, IPV6, CALICO_BGP, CILIUM;
    long: CALICO, FLOW_BASED, HOST_GW, HOST_GW_V6, KUBE_ROUTER_DIRECT, CILIUM_NATIVE, CALICO_EBPF,
    AWS, AZURE, GKE;
    guest: CALICO_IPIP, FLANNEL_WIREGUARD, CALICO_WIREGUARD, CILIUM_GENEVE, ANTREA, OVN, WEAVE);
fn a_connection_is_followed_to_where_it_ends(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let _others = (a.chatter(&[b, c]), c.chatter(&[a]));
    why(a, echo_of(c), &[])
        .expect("accepted", &[&echo_of(c)])
        .expect_steps(&[&a.pod_link(), &"leaves by", &"the answer comes back"]);
    why(a, SocketAddr::new(c.pod_address(), 81), &[]).expect("refused", &[&"nothing listens"]);

    lab.unplug(c);
    let silent = why(a, echo_of(c), &[]);
    silent.expect_steps(&[&a.pod_link(), &"leaves by"]);
    assert_eq!(
        silent.json["departure"]["destination"],
        echo_of(c).to_string()
    );
    if a.overlay().transport != Transport::Direct {
        silent.expect("unanswered", &[&format!("tunnel to {}", c.address())]);
    }
}

#[test]
fn a_service_is_named_with_either_iptables_and_followed_through_masquerading() {
    for iptables in ["iptables-nft", "iptables-legacy"] {
        let lab = Lab::flannel(2);
        let [a, b] = lab.nodes();
        add_service(a, iptables, echo_of(b));
        a.sh(format!(
            "{iptables} -t nat -A POSTROUTING -p tcp -j MASQUERADE --random-fully"
        ));
        let _others = a.chatter(&[b]);
        why(a, SERVICE, &[])
            .expect("accepted", &[&echo_of(b)])
            .expect_steps(&[
                &a.pod_link(),
                &format!("Service shop/db at {SERVICE} picks {}", echo_of(b)),
                &"takes the route",
                &format!("is masqueraded as {}", a.vtep().address),
                &format!("enters {} (VXLAN) towards {}", a.device(), b.address()),
                &format!("leaves by {UPLINK}, as UDP {}", a.overlay().port),
                &format!("the answer comes back by {}", a.device()),
            ]);
    }
}

#[test]
fn a_cilium_policy_is_told_as_a_bpf_program() {
    let lab = Lab::new(Layout::CILIUM, 2);
    let [a, b] = lab.nodes();
    a.deny_by_cilium_policy();
    why(a, echo_of(b), &[]).expect(
        "dropped",
        &[&"the answer is dropped on node-1", &"BPF program"],
    );
}

#[test]
fn only_a_full_size_packet_finds_a_narrow_path() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    why(a, echo_of(b), &["--size"]).expect("accepted", &[&"1450 bytes"]);
    lab.narrow_path_to(b, 1300);
    why(a, echo_of(b), &["--size", "1200"]).expect("accepted", &[&"1200 bytes"]);
    why(a, echo_of(b), &["--size"])
        .expect("unanswered", &[&"1450 bytes", &b.address()])
        .expect_in("next", "MTU");
}

#[test]
fn a_datagram_is_answered_refused_or_proves_nothing() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let (socket, address) = b.udp_sink();
    socket.set_read_timeout(Some(2 * PATIENCE)).unwrap();
    std::thread::scope(|scope| {
        let length = scope.spawn(|| {
            let (length, sender) = socket.recv_from(&mut [0; 64]).unwrap();
            socket.send_to(b"hello", sender).map(|_| length).unwrap()
        });
        why(a, address, &["--udp"]).expect("accepted", &[&address]);
        assert_eq!(length.join().unwrap(), 0);
    });
    why(a, address, &["--udp", "--size"])
        .expect("unknown", &[&b.address()])
        .expect_steps(&[&"1450 bytes"]);
    drop(socket);
    why(a, address, &["--udp"]).expect("refused", &[&address]);
}
