//! Faults that hit only some packets, or only some of the time.

use std::collections::BTreeSet;

use super::cluster::*;
use crate::checks::routing::delivery::Method;
use crate::contract::report::{Cause, State};

fn run(cluster: &mut Cluster, seconds: u64) {
    (0..seconds).for_each(|_| cluster.tick(|_| {}));
}

#[test]
fn tunnel_that_is_down_most_of_the_time_is_one_finding_that_does_not_flap() {
    for (down, up) in [(12, 2), (8, 4), (6, 10)] {
        let mut cluster = Cluster::running(3);
        cluster.path(1).dialled = true;
        for second in 0..10 * (down + up) {
            match second % (down + up) {
                0 => cluster.path(1).block_tunnel(),
                phase if phase == down => cluster.path(1).repair(),
                _ => {}
            }
            cluster.tick(|_| {});
            if second >= 5 * (down + up) {
                assert_eq!(
                    cluster.brief(),
                    [(Cause::TunnelBlocked, host(1).to_string())],
                    "{down} s down, at {second}"
                );
                assert!(
                    cluster.findings[0]
                        .symptom
                        .summary
                        .contains("comes and goes")
                );
            }
        }
        run(&mut cluster, 3 * HOLD);
        cluster.stays_quiet(2 * HOLD);
        assert_eq!(cluster.state, State::Ok);
    }
}

#[test]
fn loss_is_found_with_its_share_and_ends() {
    for (loss, within) in [(0.15, 120), (0.33, 40), (0.5, 40)] {
        let mut cluster = Cluster::running(3);
        (cluster.path(1).loss, cluster.path(1).dialled) = (loss, true);
        run(&mut cluster, within);
        for _ in 0..300 {
            cluster.tick(|_| {});
            assert_eq!(
                cluster.brief(),
                [(Cause::PacketLoss, host(1).to_string())],
                "at {loss}"
            );
        }
        let summary = &cluster.findings[0].symptom.summary;
        let percent: f64 = summary.split('%').next().unwrap().parse().unwrap();
        assert!((percent - 100.0 * loss).abs() <= 6.0, "{summary}");
        cluster.path(1).repair();
        run(&mut cluster, 2 * HOLD);
        cluster.stays_quiet(HOLD);
    }
}

fn losses(cluster: &Cluster) -> Vec<String> {
    let findings = cluster.brief().into_iter();
    let losses = findings.filter(|(cause, _)| *cause == Cause::PacketLoss);
    losses.map(|(_, subject)| subject).collect()
}

#[test]
fn separate_outages_do_not_add_up_to_a_rate_of_loss() {
    for (peers, hit, dialled) in [
        (3, 1, true),
        (3, 3, false),
        (32, 32, false),
        (32, 32, true),
        (32, 10, false),
        (120, 120, false),
    ] {
        for (down, up) in [(10, 15), (5, 5), (3, 8), (2, 14), (1, 20), (20, 40)] {
            let case = format!("{hit} of {peers} peers, {down} s down, {up} s up, {dialled}");
            let mut cluster = Cluster::running(peers);
            (1..=peers).for_each(|node| cluster.path(node).dialled = dialled);
            for second in 0..8 * (down + up) {
                match second % (down + up) {
                    0 => (1..=hit).for_each(|node| cluster.path(node).block_tunnel()),
                    phase if phase == down => (1..=hit).for_each(|it| cluster.path(it).repair()),
                    _ => {}
                }
                cluster.tick(|_| {});
                assert_eq!(losses(&cluster), [""; 0], "{case}, at {second}");
            }
            run(&mut cluster, (3 * HOLD + 5).saturating_sub(up));
            assert_eq!(cluster.brief(), [], "{case}");
        }
    }
}

#[test]
fn link_that_flaps_too_fast_for_any_outage_to_be_named_is_found() {
    for (down, up) in [(5, 2), (4, 2), (3, 1), (2, 2), (4, 6)] {
        let mut cluster = Cluster::running(3);
        cluster.path(1).dialled = true;
        for second in 0..90 {
            match second % (down + up) {
                0 => cluster.path(1).unplug(),
                phase if phase == down => cluster.path(1).repair(),
                _ => {}
            }
            cluster.tick(|_| {});
        }
        let subjects = Vec::from_iter(cluster.brief().into_iter().map(|(_, it)| it));
        assert_eq!(subjects, [host(1).to_string()], "{down} s down, {up} s up");
        cluster.path(1).repair();
        run(&mut cluster, 2 * HOLD);
        cluster.stays_quiet(HOLD);
    }
}

#[test]
fn uplink_that_flaps_is_a_finding_about_the_device() {
    for peers in [3, 32] {
        let mut cluster = Cluster::running(peers);
        (1..=peers).for_each(|node| cluster.path(node).dialled = true);
        for second in 0..90 {
            match second % 7 {
                0 => (1..=peers).for_each(|node| cluster.path(node).unplug()),
                5 => (1..=peers).for_each(|node| cluster.path(node).repair()),
                _ => {}
            }
            cluster.tick(|_| {});
        }
        let (found, wanted) = (cluster.brief(), (Cause::PeerUnreachable, "overlay0".into()));
        assert!(found.contains(&wanted), "{peers} peers: {found:?}");
        assert!(found.iter().all(|it| it.0 == wanted.0), "{found:?}");
    }
}

#[test]
fn loss_to_many_peers_stays_found_and_closes_soon_after_its_end() {
    for (peers, dialled) in [(8, true), (32, false), (32, true), (200, true)] {
        for (loss, dead_flows) in [(0.2, 0), (0.4, 0), (0.0, 0x0f0f)] {
            // Among so many peers, only a peer with traffic gets flow probes.
            if dead_flows != 0 && !dialled {
                continue;
            }
            let case = format!("{peers} peers, {loss}, {dead_flows:x}, {dialled}");
            let mut cluster = Cluster::running(peers);
            for node in 2..=peers {
                let wire = cluster.path(node);
                (wire.loss, wire.dead_flows, wire.dialled) = (loss, dead_flows, dialled);
            }
            run(&mut cluster, 200);
            let found = losses(&cluster);
            assert!(found.len() >= 5, "{case}: {found:?}");
            for second in 0..100 {
                cluster.tick(|_| {});
                let open = losses(&cluster);
                let kept = found.iter().filter(|it| open.contains(it)).count();
                assert!(
                    10 * kept >= 9 * found.len(),
                    "{case}, at {second}: {open:?}"
                );
            }
            (2..=peers).for_each(|node| cluster.path(node).repair());
            run(&mut cluster, 2 * HOLD);
            assert_eq!(losses(&cluster), [""; 0], "{case}");
        }
    }
}

#[test]
fn peers_that_still_lose_packets_keep_their_findings_when_the_others_are_repaired() {
    for still_lossy in [1, 10] {
        let mut cluster = Cluster::running(21);
        (1..=20).for_each(|node| cluster.path(node).loss = 0.33);
        run(&mut cluster, 200);
        assert_eq!(losses(&cluster).len(), 20);
        (still_lossy + 1..=20).for_each(|node| cluster.path(node).repair());
        run(&mut cluster, 3 * HOLD);
        let wanted = BTreeSet::from_iter((1..=still_lossy).map(|it| host(it).to_string()));
        assert_eq!(BTreeSet::from_iter(losses(&cluster)), wanted);
    }
}

#[test]
fn a_bad_path_is_found_after_a_long_outage() {
    let mut cluster = Cluster::running(3);
    cluster.path(1).block_tunnel();
    run(&mut cluster, 300);
    cluster.path(1).repair();
    cluster.path(1).dead_flows = 0xf0f0;
    run(&mut cluster, 100);
    assert_eq!(losses(&cluster), [host(1).to_string()]);
}

#[test]
fn loss_is_not_taken_for_a_narrow_hop_even_with_a_short_hold() {
    let mut cluster = Cluster::without_overlay_with_hold(3);
    cluster.make_device(3);
    // As on a direct route, only pings can try the size.
    cluster.path(1).ignored = vec![Method::Neighbor];
    cluster.path(1).dialled = true;
    for episode in 0..600 {
        cluster.path(1).loss = 0.0;
        run(&mut cluster, 60);
        cluster.path(1).loss = 0.33;
        for _ in 0..12 {
            cluster.tick(|_| {});
            let is_narrow = |it: &(Cause, _)| it.0 == Cause::MtuBlackhole;
            assert!(!cluster.brief().iter().any(is_narrow), "episode {episode}");
        }
    }
}

#[test]
fn three_percent_lost_each_way_is_no_finding_in_an_hour() {
    let mut cluster = Cluster::running(5);
    for node in 1..=5 {
        (cluster.path(node).loss, cluster.path(node).dialled) = (0.059, node % 2 == 1);
    }
    cluster.stays_quiet(3600);
}

#[test]
fn one_bad_path_among_several_is_said_to_be_that() {
    for dead_flows in [0b1, 0b1000_0100, 0xf0f0] {
        let mut cluster = Cluster::running(3);
        cluster.path(1).dead_flows = dead_flows;
        run(&mut cluster, 100);
        assert_eq!(cluster.brief(), [(Cause::PacketLoss, host(1).to_string())]);
        let symptom = &cluster.findings[0].symptom;
        assert!(
            symptom.summary.contains("one of several paths"),
            "{symptom:?}"
        );
        let dead = format!("{} of 16 flows", dead_flows.count_ones());
        assert!(
            symptom.evidence.iter().any(|it| it.contains(&dead)),
            "{symptom:?}"
        );
    }
}

#[test]
fn denied_scraper_of_five_hundred_peers_hides_no_outage() {
    let mut cluster = Cluster::running(500);
    cluster.path(1).dialled = true;
    cluster.stays_quiet(30);
    for node in 2..=500 {
        (cluster.path(node).dialled, cluster.path(node).refuses_dials) = (true, true);
    }
    cluster.stays_quiet(30);
    cluster.path(1).block_tunnel();
    run(&mut cluster, HOLD + 5);
    assert_eq!(
        cluster.brief(),
        [(Cause::TunnelBlocked, host(1).to_string())]
    );
}

#[test]
fn hundred_lost_peers_are_counted_within_the_hold() {
    let mut cluster = Cluster::running(200);
    (1..=200).for_each(|node| cluster.path(node).dialled = true);
    cluster.stays_quiet(30);
    (1..=100).for_each(|node| cluster.path(node).unplug());
    run(&mut cluster, 14);
    assert!(
        cluster.detail.summary.starts_with("100 of 200 peers lost"),
        "{}",
        cluster.detail.summary
    );
}
