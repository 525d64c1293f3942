//! What becomes of Calico's routes when BGP is in trouble. BIRD itself writes and withdraws them.

use netvitals_lab::{ECHO_PORT, Layout};

use super::*;

fn reject_bgp(node: &Node) -> Fault {
    node.firewall("input", "tcp dport 179 reject with tcp reset")
}

#[test]
fn session_that_a_firewall_keeps_from_coming_back_is_a_missing_route() {
    let lab = Lab::new(Layout::CALICO_BGP, 3);
    let [a, b, _] = lab.nodes();
    let (probe, _traffic) = watch_busy(&lab);
    let faults = [a, b].map(reject_bgp);
    // On both ends, since the firewall also rejects the farewell of the one that had dialled.
    a.tell_bird("restart node2");
    b.tell_bird("restart node1");
    wait_until("the routes are withdrawn", || !a.reaches(b));
    expect_cut_off(&lab, b);
    probe.expect_only(Cause::RouteMissing, b.address());
    faults.into_iter().for_each(Fault::repair);
    expect_recovery(&probe);
}

#[test]
#[ignore = "a long test"]
fn session_that_restarts_within_the_hold_is_healthy() {
    let lab = Lab::new(Layout::CALICO_BGP, 3);
    let [a, b, _] = lab.nodes();
    let (probe, _traffic) = (a.serve_with(&["--hold", "10s"]), chatter(&lab));
    expect_peers_ok(&probe, 2);
    a.forget(b);
    assert!(!a.reaches(b), "the routes were not withdrawn");
    a.program(b);
    probe.stays_quiet();
    expect_reach(a, b);
    expect_healthy(&probe);
}

/// A node that has used up its blocks borrows an address from another's.
#[test]
#[ignore = "a long test"]
fn borrowed_address_is_healthy() {
    let lab = Lab::new(Layout::CALICO_BGP, 3);
    let [a, b, c] = lab.nodes();
    let borrowed = b.vtep().blocks[1].hosts().nth(30).unwrap();
    c.pod().sh(format!("ip address add {borrowed} dev eth0"));
    c.add_route(format!("{borrowed} dev {}", c.pod_link()));
    a.add_route(format!("{borrowed} via {} proto 80", c.address()));
    wait_until("the borrower answers", || {
        a.pod().echoes((borrowed, ECHO_PORT), 16)
    });
    let (probe, _traffic) = watch_busy(&lab);
    expect_healthy(&probe);
}

/// Each node peers with the router of its rack, which is the next hop for all blocks.
#[test]
#[ignore = "a long test"]
fn blocks_that_are_learnt_from_a_router_raise_no_alarm() {
    let racks = Layout {
        rack_size: 1,
        ..Layout::CALICO_BGP
    };
    let lab = Lab::without_overlay(racks, 3);
    for owner in lab.all_nodes() {
        for block in owner.vtep().blocks {
            lab.router()
                .add_route(format!("{block} via {}", owner.address()));
            for node in lab.all_nodes() {
                node.add_route(match node.number() == owner.number() {
                    true => format!("blackhole {block} proto bird"),
                    false => format!("{block} via {} proto bird", node.gateway()),
                });
            }
        }
    }
    let [a, b, _] = lab.nodes();
    expect_reach(a, b);
    let probe = a.serve();
    probe.stays_quiet();
    let _traffic = chatter(&lab);
    probe.stays_quiet();
}
