//! Members that join, or cannot.

use super::*;
use crate::checks::etcd::state::{ListedMember, Membership, PeerUrl};

const OWN: &str = "10.0.0.1:2380";
const SECOND: &str = "10.0.0.2:2380";
const THIRD: &str = "10.0.0.3:2380";
const WRONG: &str = "10.0.7.7:2380";
const LOOPBACK: &str = "127.0.0.1:2380";
const CONNECTS_TO_US: ConnectionEvent = ConnectionEvent::Accepted;
const NO_QUORUM: [(Cause, &str); 1] = [(Cause::EtcdNoQuorum, "quorum")];
const NOT_STARTED: (Cause, &str) = (Cause::EtcdNotStarted, "etcd.yaml");

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn url(text: &str) -> PeerUrl {
    PeerUrl {
        is_tls: true,
        host: address(text).ip().to_string(),
        port: address(text).port(),
    }
}

/// A node whose manifest advertises `OWN` and lists `members`. Its etcd does not run yet.
fn member_of(members: &[&str]) -> Node {
    let listed = |(number, it): (u32, &&str)| ListedMember {
        name: format!("m{number}"),
        url: url(it),
    };
    let mut node = Node::new();
    node.by("etcd").manifest("etcd.yaml", &[2379, 2380], false);
    node.manifests[0].membership = Membership {
        members: (1..).zip(members).map(listed).collect(),
        advertised: vec![url(OWN)],
        listening: vec![url(OWN)],
        joins_a_cluster: members.len() > 1,
        ..Membership::default()
    };
    node
}

impl Node {
    fn has_leader(&mut self, has_leader: bool) -> &mut Self {
        self.has_leader = Some(has_leader);
        self
    }

    fn connected_from(&mut self, peers: &[&str]) -> &mut Self {
        self.sockets.inbound_peers = peers.iter().map(|it| address(it).ip()).collect();
        self
    }

    fn leaving_from(&mut self, source: &str) -> &mut Self {
        let sources = [(address(SECOND).ip(), source.parse().unwrap())];
        self.step.apply(self.now, Input::Sources(sources.into()));
        self
    }
}

#[test]
fn an_absent_second_member_fails_the_first_only_if_that_has_no_leader() {
    let mut node = member_of(&[OWN]);
    node.listening(OWN).with(&[(LOCAL, FLOWING)]);
    node.hold(&[(WRONG, TIMEOUT)])
        .is(State::Degraded, &[(Cause::EtcdTimeout, WRONG)])
        .says("unless it is a learner");
    node.has_leader(false)
        .hold(&[(WRONG, TIMEOUT)])
        .is(State::Failed, &NO_QUORUM)
        .says("has no leader, and has lost 10.0.7.7:2380")
        .says("--initial-cluster has only m1=https://10.0.0.1:2380")
        .says("--force-new-cluster");
    node.has_leader(true)
        .with(&[])
        .hold(&[(WRONG, TIMEOUT)])
        .is(State::Degraded, &[(Cause::EtcdTimeout, WRONG)])
        .does_not_say("learner");
    // The absent member is removed.
    node.with(&[(LOCAL, FLOWING)]).hold(&[]).is(State::Ok, &[]);
}

#[test]
fn a_learner_that_was_reached_and_is_lost_costs_no_quorum() {
    let mut node = member_of(&[OWN]);
    node.listening(OWN).has_leader(true);
    node.with(&[(SECOND, FLOWING)]).hold(&[]).with(&[]);
    node.hold(&[(SECOND, REFUSED)])
        .is(State::Degraded, &[(Cause::EtcdRefused, SECOND)]);
}

#[test]
fn no_leader_fails_with_no_peer_in_sight_but_an_election_is_silent() {
    let mut node = member_of(&[OWN]);
    node.listening(OWN).with(&[(LOCAL, FLOWING)]);
    node.has_leader(false).run(4, &[]);
    node.has_leader(true).hold(&[]).was_silent();
    node.has_leader(false)
        .hold(&[])
        .is(State::Failed, &NO_QUORUM);
    node.has_leader(true).run(1, &[]).is(State::Ok, &[]);
}

#[test]
fn an_old_answer_does_not_outweigh_a_lost_majority() {
    let mut node = member_of(&[OWN, SECOND, THIRD]);
    node.listening(OWN).has_leader(true).run(1, &[]);
    node.has_leader = None;
    node.hold(&[(SECOND, TIMEOUT), (THIRD, TIMEOUT)])
        .is(State::Failed, &NO_QUORUM);
}

#[test]
fn a_peer_that_connects_from_another_address_than_is_dialled_is_named() {
    let mut node = member_of(&[OWN, SECOND]);
    node.listening(OWN)
        .connected_from(&[SECOND])
        .with(&[(SECOND, FLOWING)]);
    node.has_leader(true)
        .hold(&[(WRONG, TIMEOUT)])
        .does_not_say("instead");
    node.run(1, &[(WRONG, TIMEOUT), (THIRD, CONNECTS_TO_US)])
        .is(State::Degraded, &[(Cause::EtcdTimeout, WRONG)])
        .says("a peer connects from 10.0.0.3 instead")
        .says("etcdctl member update ID --peer-urls=https://10.0.0.3:2380");
}

#[test]
fn the_second_address_of_a_working_member_is_not_taken_for_a_dead_one() {
    let mut node = member_of(&[OWN, SECOND, THIRD]);
    node.listening(OWN)
        .connected_from(&["10.1.0.2:2380", "10.1.0.3:2380"]);
    node.with(&[(SECOND, FLOWING), (THIRD, FLOWING)])
        .hold(&[])
        .was_silent();
    node.with(&[(SECOND, FLOWING)])
        .connected_from(&["10.1.0.2:2380"]);
    node.hold(&[(THIRD, REFUSED)])
        .is(State::Degraded, &[(Cause::EtcdRefused, THIRD)])
        .does_not_say("member update");
}

#[test]
fn a_peer_that_connects_and_refuses_listens_elsewhere_or_has_ended() {
    let mut node = member_of(&[OWN]);
    node.listening(OWN)
        .has_leader(true)
        .hold(&[(SECOND, REFUSED)]);
    node.says("its --initial-cluster must have https://10.0.0.1:2380");
    node.run(1, &[(SECOND, CONNECTS_TO_US)])
        .says("connects here, and then ends");
    node.connected_from(&[SECOND])
        .run(1, &[(SECOND, REFUSED)])
        .says("on 10.0.0.2: put https://10.0.0.2:2380 in --listen-peer-urls");
}

#[test]
fn a_joiner_that_listens_for_a_moment_before_it_exits_is_still_heard() {
    let mut node = member_of(&[OWN]);
    node.listening(OWN).has_leader(true);
    node.run(1, &[(THIRD, CONNECTS_TO_US), (SECOND, OK)])
        .run(2, &[]);
    node.hold(&[(SECOND, REFUSED)])
        .says("add 10.0.0.3 to the peer certificate of the member at 10.0.0.2");
}

#[test]
fn a_member_that_listens_on_loopback_refuses_its_peers_unless_a_proxy_brings_them() {
    let mut node = member_of(&[OWN, SECOND]);
    node.listening(LOOPBACK).with(&[(SECOND, FLOWING)]);
    node.hold(&[])
        .is(State::Degraded, &[(Cause::EtcdRefused, OWN)])
        .says("only on 127.0.0.1:2380, but advertises 10.0.0.1:2380");
    node.connected_from(&[LOOPBACK])
        .run(1, &[])
        .is(State::Ok, &[]);

    let mut alone = member_of(&[LOOPBACK]);
    alone.listening(LOOPBACK).run(60, &[]).was_silent();
}

#[test]
fn a_joiner_that_exits_says_what_must_agree() {
    member_of(&[OWN, SECOND])
        .hold(&[(SECOND, OK)])
        .is(State::Degraded, &[NOT_STARTED])
        .says("it reached 10.0.0.2:2380, but no member has connected to https://10.0.0.1:2380");
    member_of(&[OWN, WRONG])
        .hold(&[(WRONG, TIMEOUT)])
        .says("10.0.7.7:2380 was never seen to answer; --initial-cluster lists it as m2");
    member_of(&[WRONG, SECOND])
        .hold(&[])
        .is(State::Failed, &[NOT_STARTED])
        .says("it advertises 10.0.0.1:2380, which its --initial-cluster lacks");
}

#[test]
fn a_member_that_is_turned_away_compares_its_source_with_what_it_advertises() {
    let rejected = [(SECOND, OK), (SECOND, ConnectionEvent::HungUp)];
    let mut node = member_of(&[OWN, SECOND]);
    node.listening(OWN)
        .has_leader(true)
        .leaving_from("10.0.0.1");
    node.hold(&rejected).says("which NAT may change");
    node.leaving_from("10.1.0.1")
        .run(1, &rejected)
        .is(State::Degraded, &[(Cause::EtcdClosing, SECOND)])
        .says("this member connects from 10.1.0.1, but advertises 10.0.0.1");

    node.manifests[0].membership.absent_addresses = [address(OWN).ip()].into();
    node.run(1, &rejected)
        .says("advertises 10.0.0.1:2380, which no link of this host has")
        .says("--peer-urls=https://10.1.0.1:2380");
}
