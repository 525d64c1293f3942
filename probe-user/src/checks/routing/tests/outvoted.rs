//! Pods that talk outvote a rule, for as long as they do.

use std::net::IpAddr;

use super::cluster::*;
use crate::base::tables::*;
use crate::checks::routing::delivery::Outcome;
use crate::checks::routing::state::{Input, Nat};
use crate::checks::routing::topology::{FlannelLease, LinkSysctls};
use crate::contract::report::{Cause, State};

type Fault = fn(&mut Cluster);

const DELETED: Change = Change::LinkGone {
    index: DEVICE,
    moved_away: false,
};

/// What a plugin that carries the packets in its own programs may leave in the tables.
const MISREAD: [(Cause, Fault); 9] = [
    (Cause::RouteMissing, |it| it.forget(1, &[Table::Route])),
    (Cause::NeighborMissing, |it| {
        it.forget(1, &[Table::Neighbor])
    }),
    (Cause::FdbMissing, |it| it.forget(1, &[Table::Fdb])),
    (Cause::RouteDiverted, |it| {
        let blackhole = Route {
            table: 7,
            action: Action::Blackhole,
            ..route(range(1), DEVICE, None)
        };
        it.add_route(blackhole);
        it.apply(Change::Rule(Rule::to_table(false, 90, 7)));
    }),
    (Cause::DeviceDown, |it| {
        it.apply(Change::Link(
            DEVICE,
            Link {
                up: false,
                ..device()
            },
        ))
    }),
    (Cause::DeviceMissing, |it| it.apply(DELETED)),
    (Cause::ForwardingDisabled, |it| {
        it.set_sysctls(|it| it.forwarding_off = Some("net.ipv4.ip_forward".into()))
    }),
    (Cause::PodLinkBroken, |it| {
        let closed = LinkSysctls {
            forwarding: false,
            proxy_arp: false,
        };
        it.give(Input::LinkSysctls(POD_LINK, closed));
    }),
    (Cause::PodLinkBroken, |it| {
        it.apply(Change::RouteGone(route(range(0), BRIDGE, None)));
        it.apply(Change::RouteGone(route(pod(0).into(), POD_LINK, None)));
    }),
];

fn causes(cluster: &Cluster) -> Vec<Cause> {
    cluster.brief().into_iter().map(|(it, _)| it).collect()
}

#[test]
fn a_rule_yields_to_pods_that_get_answers_and_returns_when_they_stop() {
    for (cause, fault) in MISREAD {
        let mut cluster = Cluster::of(2).with_short_hold(std::time::Duration::from_secs(3));
        cluster.start_pod();
        let talk = |it: &mut Cluster| it.dials(pod(1), Outcome::Connected);
        cluster.stays_quiet_while(10, talk);
        fault(&mut cluster);
        cluster.stays_quiet_while(2 * HOLD, talk);
        assert_eq!(cluster.state, State::Ok, "{cause}: {:?}", cluster.detail);
        let notes = cluster.detail.notes.concat();
        assert!(
            notes.contains("pods get answers all the same"),
            "{cause}: {notes}"
        );
        // Idle pods are no evidence for the rule.
        cluster.stays_quiet(400);
        (0..HOLD + 8).for_each(|_| cluster.tick(|it| it.dials(pod(1), Outcome::Unanswered)));
        assert_eq!(causes(&cluster), [cause]);
    }
}

#[test]
fn answers_from_before_a_fault_outvote_nothing() {
    for (cause, fault) in MISREAD {
        let mut cluster = Cluster::of(2);
        cluster.start_pod();
        let talk = |it: &mut Cluster| it.dials(pod(1), Outcome::Connected);
        cluster.stays_quiet_while(10, talk);
        fault(&mut cluster);
        // The kernel reports these late.
        cluster.stays_quiet_while(2, talk);
        (0..HOLD + 8).for_each(|_| cluster.tick(|_| {}));
        assert_eq!(causes(&cluster), [cause]);
    }
}

#[test]
fn one_peers_answers_do_not_excuse_anothers_lost_entry() {
    let mut cluster = Cluster::running(2);
    cluster.forget(1, &[Table::Fdb]);
    cluster.finds_while(Cause::FdbMissing, host(1), |it| {
        it.dials(pod(2), Outcome::Connected)
    });
}

#[test]
fn only_hosts_outside_the_cluster_show_that_something_else_masquerades() {
    let [near, far]: [IpAddr; 2] = ["172.20.0.9", "203.0.113.9"].map(|it| it.parse().unwrap());
    let mut cluster = Cluster::running(2);
    cluster.give(Input::Flannel(Some(FlannelLease {
        agent: None,
        networks: vec!["10.0.0.0/16".parse().unwrap()],
        subnets: vec![range(0)],
        mtu: 1450,
        masquerades: true,
    })));
    cluster.give(Input::Nat(Some(Nat::default())));
    cluster.finds_while(Cause::MasqueradeMissing, range(0), |it| {
        it.dials(host(1), Outcome::Connected)
    });
    cluster.tick(|it| it.dials(near, Outcome::Connected));
    cluster.comes_to(State::Ok, |_| {});
    cluster.doubts_while("something else may masquerade", |it| {
        it.dials(far, Outcome::Unanswered)
    });
}
