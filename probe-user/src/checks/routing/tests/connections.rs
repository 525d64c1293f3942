//! What the pods' own connections prove, and the policies and dead pods that look the same.

use std::net::{IpAddr, SocketAddr};

use super::cluster::*;
use crate::base::net::{Ifindex, address_at};
use crate::base::tables::{Change, FarEnd, Link, LinkKind};
use crate::checks::routing::delivery::{
    Activity, Attempts, Dropped, DroppedSyn, Endpoint, Method, Outcome, Packet, Reason,
};
use crate::checks::routing::state::Input;
use crate::checks::routing::topology::LinkSysctls;
use crate::contract::report::{Cause, State};

/// No table of a cluster of two peers has this node.
const STRANGER: Node = 7;

fn service() -> SocketAddr {
    "10.96.0.7:80".parse().unwrap()
}

/// The pod with this number on `node`.
fn pod_on(node: Node, number: u32) -> IpAddr {
    address_at(range(node), 20 + number).unwrap()
}

fn attempt(pod: IpAddr, remote: IpAddr, outcome: Outcome) -> Attempts {
    Attempts {
        pod,
        remote,
        service: None,
        is_masqueraded: false,
        outcome,
        count: 1,
    }
}

impl Cluster {
    pub fn dials(&mut self, remote: IpAddr, outcome: Outcome) {
        self.give(Input::Attempts(attempt(pod(0), remote, outcome)));
    }

    fn dials_two_in_vain(&mut self, node: Node) {
        self.dials(pod_on(node, 1), Outcome::Unanswered);
        self.dials(pod_on(node, 2), Outcome::Unanswered);
    }

    /// Another pod of ours calls a Service, whose endpoint is on `node`.
    pub fn calls_service_in_vain(&mut self, node: Node) {
        self.give(Input::Attempts(Attempts {
            service: Some(service()),
            ..attempt(pod_on(0, 1), pod_on(node, 3), Outcome::Unanswered)
        }));
    }

    pub fn loses(&mut self, node: Node) {
        self.dials_two_in_vain(node);
        self.calls_service_in_vain(node);
    }

    /// Nothing else is found on the way, however long a doubt has lasted before.
    #[track_caller]
    pub fn comes_to_find(&mut self, cause: Cause, node: Node, mut happen: impl FnMut(&mut Self)) {
        let wanted = [(cause, host(node).to_string())];
        for _ in 0..2 * HOLD + 5 {
            self.tick(&mut happen);
            assert!(
                self.findings.is_empty() || self.brief() == wanted,
                "{:?}",
                self.brief()
            );
        }
        assert_eq!(self.brief(), wanted);
    }

    #[track_caller]
    pub fn stays(&mut self, state: State, mut happen: impl FnMut(&mut Self)) {
        for _ in 0..4 * HOLD {
            self.stays_quiet_while(1, &mut happen);
            assert_eq!(self.state, state, "{:?}", self.detail);
        }
    }

    #[track_caller]
    pub fn comes_to(&mut self, state: State, mut happen: impl FnMut(&mut Self)) {
        self.stays_quiet_while(HOLD + 6, &mut happen);
        self.stays(state, happen);
    }
}

fn healthy() -> Cluster {
    let mut cluster = Cluster::of(2);
    cluster.comes_to(State::Ok, |_| {});
    cluster
}

#[test]
fn a_node_that_no_table_has_is_named_once_a_service_leads_there() {
    let mut cluster = healthy();
    let finding = cluster.finds_while(Cause::PodConnectionsFail, range(STRANGER), |it| {
        it.loses(STRANGER)
    });
    let evidence = finding.evidence.join("\n");
    for fact in [
        "from 2 pods",
        "10.96.0.7:80 leads to 10.0.7.23",
        "default via 172.16.0.1 dev eth0",
    ] {
        assert!(evidence.contains(fact), "{evidence}");
    }
    cluster.program(STRANGER, &TABLES);
    cluster.recovers();
}

#[test]
fn stale_addresses_of_a_removed_node_stay_quiet() {
    healthy().stays(State::Ok, |it| it.dials_two_in_vain(STRANGER));
}

/// The API servers' addresses may lie near the pods', and a firewall may deny pods there.
#[test]
fn masqueraded_failures_are_not_the_pod_networks() {
    healthy().stays(State::Ok, |it| {
        for number in 1..=3 {
            it.give(Input::Attempts(Attempts {
                service: Some(service()),
                is_masqueraded: true,
                ..attempt(pod(0), pod_on(STRANGER, number), Outcome::Unanswered)
            }));
        }
    });
}

#[test]
fn one_dead_endpoint_stays_quiet() {
    healthy().stays(State::Ok, |it| it.calls_service_in_vain(STRANGER));
}

/// Each deleted pod stays an endpoint for a few seconds, and stale clients dial two others throughout.
#[test]
fn a_rolling_update_of_this_nodes_pods_stays_quiet() {
    let mut second = 0;
    healthy().stays(State::Ok, |it| {
        second += 1;
        it.dials_two_in_vain(0);
        it.give(Input::Attempts(Attempts {
            service: Some(service()),
            ..attempt(pod(0), pod_on(0, 10 + second / 3), Outcome::Unanswered)
        }));
    });
}

#[test]
fn a_policy_on_a_peer_that_answers_probes_stays_quiet() {
    healthy().stays(State::Ok, |it| it.loses(1));
}

#[test]
fn a_missing_route_is_no_fault_where_the_default_route_carries_other_pods() {
    healthy().comes_to(State::Unknown, |it| {
        it.dials(pod_on(STRANGER + 1, 1), Outcome::Connected);
        it.loses(STRANGER);
    });
}

#[test]
fn a_range_that_loses_its_tunnel_is_named() {
    let mut cluster = healthy();
    cluster.tick(|it| it.dials(pod_on(1, 1), Outcome::Connected));
    cluster.forget(1, &TABLES);
    cluster.add_route(route(range(1), UPLINK, "172.16.0.1".parse().ok()));
    // The kernel reports this connection only after the change.
    cluster.tick(|it| it.dials(pod_on(1, 1), Outcome::Connected));
    let finding = cluster.finds_while(Cause::PodConnectionsFail, range(1), |it| it.loses(1));
    assert!(finding.next.contains("encapsulation"), "{}", finding.next);
}

#[test]
fn a_range_that_every_node_has_is_named_by_where_dns_leads() {
    let mut cluster = healthy();
    cluster.stays(State::Ok, |it| it.dials_two_in_vain(0));
    for _ in 0..=HOLD {
        cluster.tick(|it| {
            it.dials_two_in_vain(0);
            it.give(Input::Endpoint(
                pod(0),
                Endpoint {
                    service: service(),
                    address: pod_on(0, 4),
                },
            ));
        });
    }
    assert_eq!(
        cluster.brief(),
        [(Cause::PodConnectionsFail, range(0).to_string())]
    );
}

/// The second pod is a virtual machine's, and has given its addresses to the guest.
#[test]
fn a_policy_between_this_nodes_own_pods_stays_quiet() {
    for addresses in [
        Vec::from_iter((1..=3).map(|it| pod_on(0, it).into())),
        vec![],
    ] {
        let (mut cluster, port) = (healthy(), Ifindex(9));
        let pod_link = Link {
            bridged: true,
            master: Some(BRIDGE),
            far_end: Some(FarEnd {
                namespace: 1,
                index: Ifindex(2),
            }),
            ..link("veth0", LinkKind::Other)
        };
        cluster.apply(Change::Link(port, pod_link));
        cluster.give(Input::PodAddresses(port, addresses));
        cluster.stays(State::Ok, |it| it.loses(0));
    }
}

#[test]
fn probes_alone_give_no_ok_while_no_peer_answers_a_pod() {
    let mut cluster = healthy();
    let fail = |it: &mut Cluster| (1..=2).for_each(|node| it.dials(pod(node), Outcome::Unanswered));
    cluster.comes_to(State::Unknown, fail);
    let suspicion = cluster.detail.suspicion.clone().unwrap();
    assert!(
        suspicion.contains("10.0.1.0/24, 10.0.2.0/24"),
        "{suspicion}"
    );

    // One answer to any pod shows that the failures are a policy's, however seldom answers come.
    cluster.tick(|it| it.dials(pod_on(1, 5), Outcome::Refused));
    cluster.stays(State::Ok, fail);
}

#[test]
fn an_open_connection_that_works_shows_that_failures_are_a_policys() {
    let acknowledged = Activity {
        has_acks: true,
        ..Activity::default()
    };
    healthy().stays(State::Ok, |it| {
        (1..=2).for_each(|node| it.dials(pod(node), Outcome::Unanswered));
        it.sees(1, acknowledged);
    });
}

#[test]
fn an_old_policy_does_not_hide_a_new_outage() {
    let mut cluster = healthy();
    let every_peer = |it: &mut Cluster, number, outcome| {
        (1..=2).for_each(|node| it.dials(pod_on(node, number), outcome));
    };
    cluster.stays(State::Ok, |it| {
        every_peer(it, 1, Outcome::Unanswered);
        every_peer(it, 2, Outcome::Connected);
    });
    cluster.comes_to(State::Unknown, |it| {
        every_peer(it, 1, Outcome::Unanswered);
        every_peer(it, 2, Outcome::Unanswered);
    });
}

#[test]
fn without_peers_only_a_round_trip_of_a_pods_own_address_proves_routing() {
    let mut cluster = Cluster::without_overlay();
    cluster.comes_to(State::Unknown, |it| {
        it.dials("203.0.113.9".parse().unwrap(), Outcome::Connected);
        it.dials(host(0), Outcome::Accepted);
        let masqueraded = attempt(pod(0), pod(1), Outcome::Connected);
        it.give(Input::Attempts(Attempts {
            is_masqueraded: true,
            ..masqueraded
        }));
    });
    cluster.comes_to(State::Ok, |it| it.dials(pod(1), Outcome::Connected));
    cluster.comes_to(State::Unknown, |it| it.dials(pod(1), Outcome::Unanswered));
    cluster.comes_to(State::Ok, |it| it.dials(pod(1), Outcome::Accepted));
    cluster.stays_quiet(302);
    assert_eq!(cluster.state, State::Unknown);
}

#[test]
fn without_peers_one_subnet_that_is_cut_off_ends_ok() {
    let mut cluster = Cluster::without_overlay();
    cluster.comes_to(State::Ok, |it| it.dials(pod(1), Outcome::Connected));
    cluster.comes_to(State::Unknown, |it| {
        it.dials(pod(1), Outcome::Connected);
        it.dials(pod(2), Outcome::Unanswered);
    });
    let suspicion = cluster.detail.suspicion.clone().unwrap();
    assert!(suspicion.contains("10.0.2.0/24"), "{suspicion}");
    cluster.comes_to(State::Ok, |it| it.dials(pod_on(2, 1), Outcome::Connected));
}

#[test]
fn without_peers_a_start_during_an_outage_never_reads_ok() {
    let mut cluster = Cluster::without_overlay();
    let mut second = 0;
    cluster.stays(State::Unknown, |it| {
        second += 1;
        it.dials(pod(1), Outcome::Connected);
        if second > 2 {
            it.dials(pod(2), Outcome::Unanswered);
        }
    });
}

#[test]
fn a_stalled_connection_has_tcp_probed() {
    let mut cluster = healthy();
    cluster.stays(State::Ok, |it| it.dials(pod(1), Outcome::Stalled));
    cluster.stays_quiet(5);
    // A host firewall may drop our probes, and that alone is no fault.
    cluster.path(1).ignored.push(Method::Tcp);
    cluster.stays_quiet(30);
    cluster.dials(pod(1), Outcome::Stalled);
    cluster.finds(Cause::TunnelTcpBlocked, host(1));
    cluster.path(1).repair();
    cluster.recovers();
}

/// Probes that are lost just after the last acknowledgement are not a host firewall's doing.
#[test]
fn a_busy_connection_that_stalls_at_once_is_no_proof_of_tcp() {
    let mut cluster = healthy();
    let acknowledged = Activity {
        has_acks: true,
        ..Activity::default()
    };
    cluster.stays(State::Ok, |it| it.sees(1, acknowledged));
    cluster.path(1).ignored.push(Method::Tcp);
    cluster.dials(pod(1), Outcome::Stalled);
    cluster.finds(Cause::TunnelTcpBlocked, host(1));
}

#[test]
fn a_sweep_of_the_whole_network_is_remembered_within_bounds() {
    let mut cluster = healthy();
    cluster.tick(|it| {
        for (node, number) in (3..250).flat_map(|node| (0..40).map(move |it| (node, it))) {
            it.dials(pod_on(node, number), Outcome::Unanswered);
        }
    });
    let silences = cluster.seen().connections.silences(cluster.now);
    let pairs: usize = silences.iter().map(|it| it.pairs.len()).sum();
    assert!((4000..=4096).contains(&pairs), "{pairs}");
}

#[test]
fn a_peer_that_stops_forwarding_is_told_from_a_policy_there() {
    let mut cluster = healthy();
    (cluster.path(1).dialled, cluster.path(1).refuses_dials) = (true, true);
    cluster.stays(State::Ok, |_| {});
    cluster.path(1).ignored.push(Method::RangeBounce);
    let finding = cluster.finds(Cause::PodTrafficBlocked, host(1));
    assert!(finding.summary.contains("forwards nothing"), "{finding:?}");
    cluster.path(1).repair();
    cluster.recovers();
}

#[test]
fn a_peer_that_never_answered_for_its_forwarding_is_a_doubt_until_several_pods_fail() {
    let mut cluster = Cluster::of(2);
    cluster.path(1).ignored.push(Method::RangeBounce);
    cluster.comes_to(State::Ok, |_| {});
    cluster.doubts_while("forwards nothing", |it| {
        it.dials(pod(1), Outcome::Unanswered)
    });
    cluster.comes_to_find(Cause::PodTrafficBlocked, 1, |it| it.loses(1));
}

#[test]
fn a_sysctl_that_closes_a_pods_link_is_named() {
    let set = |cluster: &mut Cluster, forwarding, proxy_arp| {
        cluster.give(Input::LinkSysctls(
            POD_LINK,
            LinkSysctls {
                forwarding,
                proxy_arp,
            },
        ));
    };
    let mut cluster = healthy();
    cluster.start_pod();
    // This plugin gives its pods a fixed neighbor entry.
    set(&mut cluster, true, false);
    cluster.stays(State::Ok, |_| {});
    set(&mut cluster, false, false);
    cluster.finds(Cause::PodLinkBroken, "forwarding on pod links");
    set(&mut cluster, true, true);
    cluster.recovers();
    set(&mut cluster, true, false);
    cluster.finds(Cause::PodLinkBroken, "proxy_arp on pod links");
}

#[test]
fn a_policy_here_excuses_only_the_ranges_that_it_denies() {
    let deny = |cluster: &mut Cluster, node| {
        let syn = Some(DroppedSyn {
            local: pod(0),
            on: DEVICE,
        });
        let remote = Some(pod(node));
        let packet = Packet::Inner {
            device: DEVICE,
            forwarded: true,
            mac: None,
            remote,
            syn,
            datagram: None,
        };
        let dropped = Dropped {
            reason: Reason::NETFILTER,
            count: 1,
            inbound: false,
            packet,
        };
        cluster.give(Input::Dropped(dropped, None));
    };
    let fail = |it: &mut Cluster| (1..=3).for_each(|node| it.dials(pod(node), Outcome::Unanswered));
    let mut cluster = Cluster::of(3);
    cluster.comes_to(State::Ok, |it| {
        fail(it);
        (1..=2).for_each(|node| deny(it, node));
    });
    cluster.comes_to(State::Unknown, |it| {
        fail(it);
        deny(it, 1);
    });
}

#[test]
fn an_answer_in_the_second_of_the_first_failure_does_not_hide_an_outage() {
    let fail = |it: &mut Cluster| {
        it.dials(pod_on(STRANGER, 1), Outcome::Unanswered);
        it.dials(pod_on(STRANGER + 1, 1), Outcome::Unanswered);
    };
    let mut cluster = healthy();
    cluster.tick(|it| {
        fail(it);
        it.dials(pod_on(STRANGER, 2), Outcome::Connected);
    });
    cluster.comes_to(State::Unknown, fail);
    cluster.stays(State::Unknown, fail);
}
