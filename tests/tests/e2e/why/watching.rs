//! Connections that netvitals does not make: a pod's own, and those from another node.

use netvitals_lab::binary;

use super::*;

/// Watches on `to` for the next connection of the pod of `from`.
fn watch_arrival(to: &Node, from: &Node, flags: &[&str]) -> Process {
    let (destination, client) = (echo_of(to).to_string(), from.pod_address().to_string());
    let words = [&[&destination, "--arriving-from", &client, "-ojson"], flags].concat();
    until_watching(start(to, &words))
}

on_layouts!(the_far_node_says_where_a_connection_ends: FLANNEL, CALICO_BGP_V6; long: CALICO, CILIUM;
    guest: CALICO_IPIP, FLANNEL_WIREGUARD, CILIUM_GENEVE);
fn the_far_node_says_where_a_connection_ends(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let _others = c.chatter(&[b]);
    let watcher = watch_arrival(b, a, &[]);
    assert!(a.reaches(b));
    Explanation::of(watcher.wait())
        .expect("accepted", &[&echo_of(b)])
        .expect_steps(&[&"arrives on", &"the answer goes back"]);

    b.pod()
        .firewall("input", format!("tcp dport {ECHO_PORT} drop"));
    let watcher = watch_arrival(b, a, &[]);
    assert!(!a.reaches(b));
    let inside = format!("inside pod {} in INPUT by rule 1", b.pod_address());
    Explanation::of(watcher.wait()).expect("dropped", &[&inside]);
}

#[test]
fn a_tunnels_packet_that_the_far_host_drops_is_known_by_what_it_carries() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let fault = b.firewall("input", format!("{} drop", b.tunnel_packets()));
    let watcher = watch_arrival(b, a, &[]);
    assert!(!a.reaches(b));
    Explanation::of(watcher.wait()).expect(
        "dropped",
        &[&"on node-2 in INPUT", &format!("UDP {}", b.overlay().port)],
    );

    fault.repair();
    lab.block_tunnel_to(b);
    let watcher = watch_arrival(b, a, &["--wait=3s"]);
    assert!(!a.reaches(b));
    Explanation::of(watcher.wait()).expect("not_seen", &[&"node-2"]);
}

#[test]
fn a_server_that_is_half_open_from_the_first_try_is_not_blamed_for_the_second() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    lab.block_tunnel_to(a);
    let send = || why(a, echo_of(b), &["--source-port=40000"]);
    send().expect("unanswered", &[]);
    let watcher = watch_arrival(b, a, &[]);
    send().expect("unanswered", &[]);
    Explanation::of(watcher.wait())
        .expect("accepted", &[])
        .expect_steps(&[&"the answer goes back"]);
}

/// Starts `why` with the capabilities of `privileged: false`.
fn watch_unprivileged(node: &Node, destination: SocketAddr) -> Process {
    let mut command = node.command("setpriv");
    command
        .arg("--bounding-set=-all,+bpf,+perfmon,+net_admin,+net_raw,+sys_ptrace,+dac_read_search,+sys_resource")
        .arg(binary())
        .args(["why", "-ojson", &format!("--pid={}", node.pod().pid())])
        .arg(destination.to_string());
    until_watching(Process::spawn(&mut command))
}

#[test]
fn without_privilege_the_pods_own_connection_to_a_service_is_followed() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    add_service(a, "iptables", echo_of(b));
    let service = SERVICE.parse().unwrap();
    let watcher = watch_unprivileged(a, service);
    assert!(a.reaches(b) && a.pod().echoes(service, 16));
    Explanation::of(watcher.wait())
        .expect("accepted", &[&echo_of(b)])
        .expect_steps(&[&"Service shop/db"])
        .expect_in("notes", "CAP_SYS_ADMIN");
}

/// An old kernel then gives neither a reason nor the name of a function.
#[test]
fn without_privilege_a_rule_is_still_named() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    a.firewall("forward", "meta l4proto tcp drop");
    let watcher = watch_unprivileged(a, echo_of(b));
    assert!(!a.reaches(b));
    Explanation::of(watcher.wait()).expect("dropped", &[&"in FORWARD by rule 1"]);
}
