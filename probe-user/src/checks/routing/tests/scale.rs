//! Faults among more peers than can be probed at once.

use super::cluster::*;
use crate::checks::routing::delivery::Outcome;
use crate::checks::routing::explain::schedule::SWEEP_RATE;
use crate::contract::report::{Cause, State};

const PEERS: Node = 1000;

fn swept() -> Cluster {
    let mut cluster = Cluster::of(PEERS);
    cluster.stays_quiet(u64::from(PEERS) / 40 + 2);
    cluster
}

#[test]
fn at_rest_every_peer_is_proven_with_few_probes() {
    let mut cluster = swept();
    assert!(
        cluster.seen().overlays[&DEVICE]
            .paths
            .iter()
            .all(|peer| peer.working().is_some())
    );
    cluster.stays_quiet_while(20, |cluster| assert_eq!(cluster.probes_sent, SWEEP_RATE));
}

#[test]
fn peer_with_traffic_is_found_as_fast_as_in_a_small_cluster() {
    let mut cluster = swept();
    (1..=200).for_each(|node| cluster.path(node).dialled = true);
    cluster.stays_quiet(5);
    cluster.path(77).block_tunnel();
    cluster.finds(Cause::TunnelBlocked, host(77));
}

#[test]
fn loss_of_every_peer_is_one_finding_and_its_end_opens_no_other() {
    for (cause, fault) in [
        (Cause::TunnelBlocked, Wire::block_tunnel as fn(&mut Wire)),
        (Cause::PeerUnreachable, Wire::unplug),
        (Cause::MtuBlackhole, |path| path.largest = Some(1300)),
    ] {
        let mut cluster = swept();
        (1..=PEERS).for_each(|node| fault(cluster.path(node)));
        cluster.finds(cause, "overlay0");
        assert_eq!(cluster.state, State::Failed);
        (1..=PEERS).for_each(|node| cluster.path(node).repair());
        cluster.recovers();
        assert_eq!(cluster.state, State::Ok);
    }
}

#[test]
fn loss_of_half_the_peers_never_fails_the_node() {
    let mut cluster = swept();
    (1..=PEERS / 2).for_each(|node| cluster.path(node).block_tunnel());
    for _ in 0..4 * HOLD {
        cluster.tick(|cluster| assert!(cluster.probes_sent <= 45));
        assert_ne!(cluster.state, State::Failed);
    }
    assert_eq!(cluster.state, State::Degraded);
}

#[test]
fn a_policy_that_denies_some_connects_to_healthy_peers_does_not_delay_the_lost_peers() {
    let (mut cluster, lost, healthy) = (swept(), 1..=100, 101..=300);
    lost.clone().for_each(|it| cluster.path(it).dialled = true);
    cluster.stays_quiet(5);
    lost.for_each(|it| cluster.path(it).block_tunnel());
    for second in 0..HOLD + 5 {
        let outcome = |node| {
            [Outcome::Connected, Outcome::Unanswered][usize::from((node + second as Node) % 2)]
        };
        cluster.tick(|it| {
            healthy
                .clone()
                .for_each(|node| it.dials(pod(node), outcome(node)))
        });
    }
    let paths = cluster.seen().overlays[&DEVICE].paths.iter();
    assert_eq!(paths.filter(|it| it.silence().is_some()).count(), 100);
}
