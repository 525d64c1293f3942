//! Faults in this node's routes, neighbors and FDB.

use netvitals_lab::{Cause, Check, Lab, Layout, Locus, State, Subject};

use crate::layouts::on_layouts;

on_layouts!(lost_fdb_entry_is_named_and_clears: FLANNEL, EARLY_FLANNEL; long: CALICO, IPV6);
fn lost_fdb_entry_is_named_and_clears(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _traffic = a.chatter(&[b, c]);
    a.remove_fdb_entry(b);
    probe
        .expect_only(Cause::FdbMissing, b)
        .expect_mention(b.vtep().mac)
        .expect_locus(Locus::Local);
    probe.expect_state(Check::Routing, State::Degraded);
    probe.expect_metric(r#"netvitals_misses_total{layer="l2"}"#, 1.0..);
    a.program(b);
    probe.expect_clear();
}

on_layouts!(lost_neighbor_is_named_and_clears: FLANNEL, IPV6; long: CALICO);
fn lost_neighbor_is_named_and_clears(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _traffic = a.chatter(&[b, c]);
    a.remove_neighbor(b);
    probe
        .expect_only(Cause::NeighborMissing, b)
        .expect_mention(b.vtep().address)
        .expect_locus(Locus::Local);
    probe.expect_metric(r#"netvitals_misses_total{layer="l3"}"#, 1.0..);
    a.program(b);
    probe.expect_clear();
}

on_layouts!(lost_route_is_named_and_clears: FLANNEL; long: CALICO, IPV6);
fn lost_route_is_named_and_clears(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    a.remove_route(b);
    probe
        .expect_only(Cause::RouteMissing, b.address())
        .expect_locus(Locus::Local);
    a.program(b);
    probe.expect_clear();
}

#[test]
fn entries_of_a_node_that_has_left_are_no_missing_route() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    a.remove_route(b);
    let unplugged = lab.unplug(b);
    let probe = a.serve_with(&["--hold", "6s"]);
    probe.stays_quiet();
    assert!(probe.get("/findings").body.contains("may have left"));
    unplugged.repair();
    probe.expect_only(Cause::RouteMissing, b.address());
}

#[test]
fn tables_that_were_wrong_before_the_start_need_neither_traffic_nor_probes() {
    let lab = Lab::flannel(5);
    let [a, b, c, d] = lab.nodes();
    a.remove_route(b);
    a.remove_neighbor(c);
    a.remove_fdb_entry(d);
    let probe = a.serve_with(&["--active", "off"]);
    probe.expect(Cause::RouteMissing, b);
    probe.expect(Cause::NeighborMissing, c);
    probe.expect(Cause::FdbMissing, d);
    assert_eq!(probe.report().findings.len(), 3, "{:#?}", probe.report());
    a.program_all();
    probe.expect_clear();
}

on_layouts!(peer_that_was_never_programmed_shows_by_its_packets: FLANNEL, IPV6, FLOW_BASED;
    long: CALICO);
fn peer_that_was_never_programmed_shows_by_its_packets(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    a.forget(b);
    let probe = a.serve();
    let _traffic = b.chatter(&[a]);
    probe
        .expect_only(Cause::RouteMissing, b.address())
        .expect_mention(b.pod_address());
    a.program(b);
    probe.expect_clear();
}

#[test]
fn misses_that_the_agent_stopped_answering_are_named() {
    let lab = Lab::new(Layout::EARLY_FLANNEL, 3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    let _traffic = a.chatter(&[b]);
    a.stop_miss_agent();
    probe
        .expect_only(Cause::NeighborMissing, b)
        .expect_mention(b.pod_address());
    a.start_miss_agent();
    probe.expect_clear();
}

on_layouts!(peer_that_advertises_our_address_is_named: FLANNEL; long: IPV6);
fn peer_that_advertises_our_address_is_named(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    let (mac, device, ours) = (b.vtep().mac, a.device(), a.address());
    a.sh(format!(
        "bridge fdb replace {mac} dev {device} dst {ours} self permanent"
    ));
    probe
        .expect_only(Cause::VtepAddressWrong, Subject::Any)
        .expect_mention(ours);
    a.program(b);
    probe.expect_clear();
}

on_layouts!(host_routed_into_the_tunnel_is_an_overlap: FLANNEL; long: IPV6);
fn host_routed_into_the_tunnel_is_an_overlap(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _traffic = a.chatter(&[b, c]);
    let length = if b.address().is_ipv4() { 24 } else { 64 };
    let range = ipnet::IpNet::new_assert(b.address(), length).trunc();
    let fault = a.add_route(format!(
        "{range} via {} dev {} onlink",
        c.vtep().address,
        a.device()
    ));
    probe
        .expect_only(Cause::CidrOverlap, b.address())
        .expect_mention(range);
    fault.repair();
    probe.expect_clear();
}

#[test]
fn two_nodes_with_one_mac_do_not_put_the_blame_on_the_one_that_works() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let (address, mac) = (b.vtep().address, c.vtep().mac);
    b.sh(format!("ip link set {} address {mac}", b.device()));
    b.program_all();
    a.sh(format!(
        "ip neigh replace {address} lladdr {mac} dev {}",
        a.device()
    ));
    a.serve()
        .expect_only(Cause::VtepAddressWrong, address)
        .expect_mention(mac);
}

on_layouts!(subnet_routed_to_one_node_and_heard_from_another_is_a_conflict: FLANNEL; long: IPV6);
fn subnet_routed_to_one_node_and_heard_from_another_is_a_conflict(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _traffic = b.chatter(&[a]);
    let (vtep, device) = (b.vtep(), a.device());
    c.sh(format!("ip address add {} dev {device}", vtep.address));
    c.remove_route(b);
    a.sh(format!(
        "ip neigh replace {} lladdr {} dev {device}",
        vtep.address,
        c.vtep().mac
    ));
    a.remove_fdb_entry(b);
    probe
        .expect_only(Cause::SubnetConflict, Subject::Any)
        .expect_mention(vtep.blocks[0])
        .expect_mention(b.address())
        .expect_mention(c.address());
    a.program(b);
    probe.expect_clear();
}

on_layouts!(strict_reverse_path_filter_is_named: FLANNEL; long: CALICO);
fn strict_reverse_path_filter_is_named(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _traffic = (b.chatter(&[a]), c.chatter(&[a]));
    a.sysctl(&format!("ipv4/conf/{}/rp_filter", a.device()), 1);
    let detour = a.add_route(format!("{} via {}", b.pod_address(), a.gateway()));
    probe
        .expect_only(Cause::RpFilter, b)
        .expect_mention(b.pod_address());
    detour.repair();
    probe.expect_clear();
}
