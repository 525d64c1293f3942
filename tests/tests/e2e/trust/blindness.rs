//! When netvitals cannot see, it says so.

use netvitals_lab::{Cause, Check, Lab, State};

#[test]
fn netlink_overflow_is_counted_and_followed_by_a_new_snapshot() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let churn = ["add", "del"].map(|verb| format!("route {verb} blackhole 192.0.2.0/24"));
    probe.while_stopped(|| {
        a.batch(
            "ip",
            &std::iter::repeat_n(churn, 20_000)
                .flatten()
                .collect::<Vec<_>>(),
        );
        a.remove_route(b);
    });
    probe.expect_only(Cause::RouteMissing, b.address());
    probe.expect_metric(r#"netvitals_events_lost_total{source="netlink"}"#, 1.0..);
}
