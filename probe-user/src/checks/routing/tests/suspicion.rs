//! What a report says while a fault is no finding yet. `check` exits 0 only without a suspicion.

use super::cluster::*;
use crate::checks::routing::delivery::Outcome;
use crate::checks::routing::topology::Path;
use crate::contract::report::{Cause, State};

/// The start of `check` among 200 peers, while a scraper keeps failing to connect to the first
/// peer.
fn beside_a_scraper(scraped: Node) -> Cluster {
    let mut cluster = Cluster::without_overlay_with_hold(5);
    cluster.make_device(200);
    for node in 1..=scraped {
        (cluster.path(node).dialled, cluster.path(node).refuses_dials) = (true, true);
    }
    cluster
}

#[test]
fn an_outage_beside_a_denied_scraper_is_suspected_until_it_is_found() {
    for lost in [1, 50, 100, 150, 200] {
        let mut cluster = beside_a_scraper(200);
        cluster.path(lost).block_tunnel();
        for second in 0..25 {
            cluster.tick(|_| {});
            let is_green = cluster.findings.is_empty() && cluster.detail.suspicion.is_none();
            assert!(!is_green, "peer {lost}, at {second}");
        }
        let wanted = [(Cause::TunnelBlocked, host(lost).to_string())];
        assert_eq!(cluster.brief(), wanted);
    }
}

#[test]
fn a_denied_scraper_neither_stays_a_suspicion_nor_holds_up_the_first_sweep() {
    for scraped in [60, 200] {
        let mut cluster = beside_a_scraper(scraped);
        cluster.stays_quiet(11);
        let paths = &cluster.seen().overlays[&DEVICE].paths;
        assert!(!paths.iter().any(Path::is_untried), "{scraped}");
        for _ in 0..30 {
            cluster.stays_quiet_while(1, |it| it.dials(pod(200), Outcome::Accepted));
            assert_eq!(cluster.detail.suspicion, None, "{scraped}");
        }
    }
}

#[test]
fn a_peer_that_is_lost_long_after_the_start_is_suspected_throughout_the_hold() {
    let mut cluster = Cluster::running(3);
    cluster.path(1).dialled = true;
    cluster.stays_quiet(60);
    cluster.path(1).block_tunnel();
    cluster.stays_quiet(3);
    for _ in 0..HOLD - 4 {
        cluster.stays_quiet(1);
        assert!(cluster.detail.suspicion.is_some(), "{:?}", cluster.detail);
        assert_eq!(cluster.state, State::Ok);
    }
    cluster.path(1).repair();
    cluster.stays_quiet(3);
    assert_eq!(cluster.detail.suspicion, None);
}
