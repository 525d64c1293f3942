//! Faults that take part of the packets, or part of the time.

use std::time::Duration;

use netvitals_lab::{Cause, Check, HOLD, Lab, State};

use crate::layouts::on_layouts;

#[test]
fn random_loss_is_found_with_its_share() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let _traffic = a.chatter(&[b, c]);
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let fault = lab.drop_in_transit(format!("{} numgen random mod 3 == 0", b.as_destination()));
    probe
        .expect_only(Cause::PacketLoss, b.address())
        .expect_mention("% of round trips");
    probe.stays_open(Cause::PacketLoss, 2 * HOLD);
    probe.expect_state(Check::Routing, State::Degraded);
    fault.repair();
    probe.expect_clear();
}

on_layouts!(one_bad_path_among_several_is_said_to_be_that: FLANNEL; long: IPV6);
fn one_bad_path_among_several_is_said_to_be_that(lab: &Lab) {
    let [a, b, c] = lab.nodes();
    let _traffic = a.chatter(&[b, c]);
    let probe = a.serve();
    probe.expect_state(Check::Routing, State::Ok);
    let fault = lab.drop_in_transit(format!(
        "{} {} udp sport & 1 == 0",
        b.as_destination(),
        b.tunnel_packets()
    ));
    probe.expect_report("a bad path", |report| {
        report
            .findings
            .iter()
            .any(|it| it.summary.contains("one of several paths"))
    });
    probe.expect_only(Cause::PacketLoss, b.address());
    fault.repair();
    probe.expect_clear();
}

#[test]
#[ignore = "a long test"]
fn slight_loss_and_a_limit_on_pings_are_healthy() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    lab.drop_in_transit(format!("{} numgen random mod 100 < 3", b.as_destination()));
    c.firewall(
        "input",
        "icmp type echo-request limit rate over 20/minute burst 2 packets drop",
    );
    let _traffic = a.chatter(&[b, c]);
    let probe = a.serve();
    probe.stays_quiet_for(Duration::from_secs(30));
    probe.expect_state(Check::Routing, State::Ok);
}
