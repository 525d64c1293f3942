//! Incidents that need IPIP, WireGuard or Open vSwitch, and so a kernel with their modules.

mod antrea;
mod ipip;
mod open_vswitch;
mod ovn;
mod weave;
mod wireguard;

use netvitals_lab::Layout;

use super::healthy::{add_foreign_tunnels, add_static_routes};
use super::*;

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn static_routes_and_vpns_alone_are_no_pod_network() {
    let lab = Lab::without_overlay(Layout::FLOW_BASED.on_one_switch(), 2);
    let [a, b] = lab.nodes();
    add_static_routes(a, b);
    add_foreign_tunnels(a);
    let probe = a.serve();
    probe.stays_quiet();
    probe.expect_state(Check::Routing, State::Unknown);
    assert_eq!(probe.metric("netvitals_peers"), 0.0);
}
