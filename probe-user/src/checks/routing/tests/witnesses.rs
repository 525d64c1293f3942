//! What witnesses prove and name on a network that no rule knows, and that they only add.

use std::net::IpAddr;
use std::time::Duration;

use super::cluster::*;
use crate::base::clock::Span;
use crate::base::net::address_at;
use crate::checks::routing::delivery::{Outcome, PROBE_PATIENCE, Size};
use crate::checks::routing::explain::witnesses::schedule::Turns;
use crate::checks::routing::state::{Input, OwnWitness, Question, WitnessChange};
use crate::contract::report::{Cause, Locus, State};
use crate::witness::list::Listed;
use crate::witness::wire::Status;

const MTU: u32 = 1500;

/// Another node's witness and daemon, and the way there.
#[derive(Clone, Copy, Default)]
pub struct OtherWitness {
    drops_tcp: bool,
    drops_udp: bool,
    largest_there: Option<u32>,
    largest_back: Option<u32>,
    loss: f64,
    has_crashed: bool,
    moved_to: Option<IpAddr>,
    is_filtered: bool,
    /// No witness at all answers it.
    is_cut_off: bool,
    has_no_daemon: bool,
    is_off: bool,
}

const BLOCKED: OtherWitness = OtherWitness {
    drops_tcp: true,
    drops_udp: true,
    largest_there: None,
    largest_back: None,
    loss: 0.0,
    has_crashed: false,
    moved_to: None,
    is_filtered: false,
    is_cut_off: false,
    has_no_daemon: false,
    is_off: false,
};

fn witness(node: Node) -> IpAddr {
    address_at(range(node), 30).unwrap()
}

impl Cluster {
    fn with_witnesses(mut self, peers: Node) -> Self {
        let listed = |node| Listed {
            node: format!("worker-{node}"),
            host: host(node),
            address: witness(node),
        };
        let own = OwnWitness {
            addresses: vec![witness(0)],
            mtu: MTU,
        };
        self.give(Input::Witness(WitnessChange::Listed(
            vec![witness(0)],
            (1..=peers).map(listed).collect(),
        )));
        self.give(Input::Witness(WitnessChange::Own(Ok(own))));
        self
    }

    /// Returns how many questions there were.
    pub(super) fn ask_witnesses(&mut self) -> usize {
        let (now, mut turns) = (
            self.now,
            std::mem::replace(&mut self.turns, Turns::beginning_at(0)),
        );
        let visits = turns.next_round(&self.seen().witnesses, Duration::from_secs(HOLD), now);
        self.turns = turns;
        let (mut answered, mut lost) = (Vec::new(), Vec::new());
        for (peer, questions) in visits {
            self.give(Input::Witness(WitnessChange::Visited(peer)));
            for question in questions {
                let waited = |time| Span {
                    first: now,
                    last: now + time,
                };
                match self.answer(peer, question) {
                    Some(Some(status)) => answered.push(WitnessChange::Told(peer, status)),
                    Some(None) => answered.push(WitnessChange::Answered(
                        peer,
                        question,
                        waited(Duration::from_millis(1)),
                    )),
                    None => lost.push(WitnessChange::Lost(peer, question, waited(PROBE_PATIENCE))),
                }
            }
        }
        let changes = [answered, lost].concat();
        let count = changes.len();
        changes
            .into_iter()
            .for_each(|it| self.give(Input::Witness(it)));
        count
    }

    /// `None` if the question is lost. A daemon's answer has its status.
    fn answer(&mut self, peer: IpAddr, question: Question) -> Option<Option<Option<Status>>> {
        let IpAddr::V4(address) = peer else {
            panic!("the cluster has IPv4 only")
        };
        let other = self
            .witnesses
            .get(&((address.to_bits() >> 8) as Node))
            .copied()
            .unwrap_or_default();
        let address = other.moved_to.unwrap_or(peer);
        let arrives =
            self.seen().witnesses.peer(peer)?.address() == address && self.chance() >= other.loss;
        let takes_udp = arrives && !other.drops_udp && !other.has_crashed;
        let is_answered = match question {
            Question::Tcp => arrives && !other.drops_tcp,
            Question::Udp(Size::Full) => {
                takes_udp && other.largest_there.or(other.largest_back).is_none()
            }
            Question::OneWay => takes_udp && other.largest_there.is_none(),
            Question::Udp(_) | Question::ForLoss => takes_udp,
            Question::Host => true,
            Question::Daemon => !other.has_no_daemon,
        };
        let answer_age = Some(Duration::ZERO).filter(|_| !other.is_cut_off);
        let status = Status {
            address,
            mtu: MTU as u16,
            running_for: Duration::from_secs(3600),
            has_heard_asker: false,
            is_filtered: other.is_filtered,
            udp_answer_age: answer_age,
            tcp_answer_age: answer_age,
        };
        (is_answered && !other.is_off)
            .then(|| (question == Question::Daemon).then(|| (!other.has_crashed).then_some(status)))
    }

    fn strike(&mut self, nodes: impl IntoIterator<Item = Node>, fault: OtherWitness) {
        self.witnesses
            .extend(nodes.into_iter().map(|it| (it, fault)));
    }
}

fn unknown_network(peers: Node) -> Cluster {
    let mut cluster = Cluster::without_overlay().with_witnesses(peers);
    cluster.stays_quiet(HOLD);
    assert_eq!(cluster.state, State::Ok);
    cluster
}

fn faults() -> [(OtherWitness, Cause, &'static str); 6] {
    let sound = OtherWitness::default();
    [
        (BLOCKED, Cause::PodTrafficBlocked, "neither TCP nor UDP"),
        (
            OtherWitness {
                drops_udp: true,
                ..sound
            },
            Cause::PodTrafficBlocked,
            "no UDP",
        ),
        (
            OtherWitness {
                drops_tcp: true,
                ..sound
            },
            Cause::PodTrafficBlocked,
            "no TCP",
        ),
        (
            OtherWitness {
                largest_there: Some(1400),
                ..sound
            },
            Cause::MtuBlackhole,
            "on the way to",
        ),
        (
            OtherWitness {
                largest_back: Some(1400),
                ..sound
            },
            Cause::MtuBlackhole,
            "on the way back",
        ),
        (
            OtherWitness {
                is_off: true,
                ..sound
            },
            Cause::PeerUnreachable,
            "nor its pods",
        ),
    ]
}

#[test]
fn a_silence_that_a_repaired_fault_explained_is_named_only_if_it_goes_on() {
    type Change = fn(&mut Cluster);
    let faults: [(Change, Change); 2] = [
        (
            |it| it.forget(1, &[Table::Fdb]),
            |it| it.program(1, &[Table::Fdb]),
        ),
        (
            |it| it.set_sysctls(|it| it.forwarding_off = Some("net.ipv4.ip_forward".into())),
            |it| it.set_sysctls(|it| it.forwarding_off = None),
        ),
    ];
    for ((fault, repair), goes_on) in faults.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut cluster = Cluster::running(2).with_witnesses(2);
        cluster.stays_quiet(HOLD);
        fault(&mut cluster);
        cluster.strike([1], BLOCKED);
        (0..2 * HOLD).for_each(|_| cluster.tick(|_| {}));
        assert_eq!(cluster.findings.len(), 1);
        repair(&mut cluster);
        if goes_on {
            for _ in 0..4 {
                cluster.tick(|_| {});
                assert_ne!(cluster.state, State::Ok);
            }
            assert_eq!(
                cluster.brief(),
                [(Cause::PodTrafficBlocked, host(1).to_string())]
            );
        } else {
            cluster.witnesses.clear();
            cluster.recovers();
        }
    }
}

#[test]
fn a_silence_that_could_not_be_judged_is_no_finding_when_the_news_of_its_repair_comes_first() {
    let reasons: [fn(&mut OtherWitness); 2] =
        [|it| it.is_cut_off = true, |it| it.is_filtered = true];
    for (reason, seconds) in reasons
        .into_iter()
        .flat_map(|it| (0..4).map(move |at| (it, at)))
    {
        let (mut cluster, mut fault) = (unknown_network(2), BLOCKED);
        reason(&mut fault);
        cluster.strike(1..=2, fault);
        cluster.stays_quiet(2 * HOLD + seconds);
        cluster.strike([1], BLOCKED);
        cluster.stays_quiet(1);
        cluster.witnesses.clear();
        cluster.stays_quiet(HOLD);
        assert_eq!(cluster.state, State::Ok);
    }
}

#[test]
fn each_fault_towards_one_node_is_named_with_the_node_and_clears() {
    for (fault, cause, words) in faults() {
        let mut cluster = unknown_network(3);
        cluster.strike([2], fault);
        let summary = cluster.finds(cause, host(2)).summary;
        assert!(
            summary.contains(words) && summary.contains("worker-2"),
            "{summary}"
        );
        assert_eq!(cluster.state, State::Degraded);
        cluster.witnesses.clear();
        cluster.recovers();
        assert_eq!(cluster.state, State::Ok);
    }
}

#[test]
fn a_fault_towards_every_node_is_one_finding_about_this_one() {
    for peers in [3, 500] {
        for (fault, cause, _) in &faults()[..5] {
            let mut cluster = unknown_network(peers);
            cluster.strike(1..=peers, *fault);
            assert_eq!(cluster.finds(*cause, "pod network").locus, Locus::Local);
            assert_eq!(
                cluster.state == State::Failed,
                fault.drops_tcp && fault.drops_udp
            );
            cluster.witnesses.clear();
            cluster.recovers();
        }
    }
}

#[test]
fn a_share_of_loss_is_measured_and_a_small_one_is_no_finding() {
    let mut cluster = unknown_network(3);
    cluster.strike(
        [1],
        OtherWitness {
            loss: 0.02,
            ..OtherWitness::default()
        },
    );
    cluster.stays_quiet(600);
    cluster.strike(
        [1],
        OtherWitness {
            loss: 0.3,
            ..OtherWitness::default()
        },
    );
    (0..60).for_each(|_| cluster.tick(|_| {}));
    assert_eq!(cluster.brief(), [(Cause::PacketLoss, host(1).to_string())]);
    let percent: u32 = cluster.findings[0]
        .symptom
        .summary
        .split('%')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!((15..=40).contains(&percent), "{percent}");
}

#[test]
fn a_witness_that_is_gone_moved_or_denied_is_no_fault() {
    let sound = OtherWitness::default();
    for (witness, note) in [
        (
            OtherWitness {
                has_crashed: true,
                ..sound
            },
            "does not run",
        ),
        (
            OtherWitness {
                has_crashed: true,
                ..BLOCKED
            },
            "does not run",
        ),
        (
            OtherWitness {
                has_no_daemon: true,
                ..BLOCKED
            },
            "its daemon does not say",
        ),
        (
            OtherWitness {
                is_filtered: true,
                ..BLOCKED
            },
            "a network policy",
        ),
        (
            OtherWitness {
                moved_to: Some(pod(2)),
                ..BLOCKED
            },
            "not yet listed",
        ),
        (
            OtherWitness {
                moved_to: Some(pod(2)),
                ..sound
            },
            "",
        ),
    ] {
        for mut cluster in [unknown_network(3), Cluster::running(3).with_witnesses(3)] {
            cluster.strike([2], witness);
            cluster.comes_to(State::Ok, |_| {});
            assert!(
                cluster.detail.notes.concat().contains(note),
                "{:?}",
                cluster.detail
            );
            cluster.witnesses.clear();
            cluster.stays(State::Ok, |_| {});
        }
    }
}

#[test]
fn a_node_that_has_never_answered_leaves_no_ok() {
    let mut cluster = Cluster::without_overlay().with_witnesses(3);
    cluster.strike(
        [2],
        OtherWitness {
            is_off: true,
            ..BLOCKED
        },
    );
    cluster.doubts_while("not even the host: worker-2", |_| {});
    cluster.witnesses.clear();
    cluster.comes_to(State::Ok, |_| {});
}

#[test]
fn witnesses_that_all_fail_may_be_denied_unless_other_pods_settle_it() {
    let mut cluster = Cluster::running(3).with_witnesses(3);
    cluster.strike(
        1..=3,
        OtherWitness {
            is_cut_off: true,
            ..BLOCKED
        },
    );
    cluster.doubts_while("a network policy that denies them", |_| {});
    cluster.comes_to(State::Ok, |it| it.dials(pod(1), Outcome::Connected));
}

#[test]
fn without_its_own_witness_a_node_has_the_verdicts_that_it_had() {
    let mut cluster = Cluster::running(3).with_witnesses(3);
    cluster.give(Input::Witness(WitnessChange::Own(Err(
        "it has just ended".into()
    ))));
    cluster.comes_to(State::Ok, |_| {});
    assert!(cluster.detail.notes.concat().contains("has no witness"));
    cluster.path(1).block_tunnel();
    cluster.finds(Cause::TunnelBlocked, host(1));
}

#[test]
fn a_rule_about_the_path_names_the_cause_and_the_witness_adds_its_evidence() {
    let mut cluster = Cluster::running(3).with_witnesses(3);
    cluster.stays_quiet(2 * HOLD);
    cluster.path(1).block_tunnel();
    cluster.strike([1], BLOCKED);
    let finding = cluster.finds(Cause::TunnelBlocked, host(1));
    assert!(finding.summary.contains("worker-1"), "{finding:?}");
    assert!(
        finding.evidence.concat().contains("this node's witness"),
        "{finding:?}"
    );
}

/// Returns how many seconds pass until the first finding. No second has more than 50 probes.
fn seconds_to_name(cluster: &mut Cluster, node: Node) -> u64 {
    cluster.strike([node], BLOCKED);
    let opens = |_: &u64| {
        cluster.tick(|it| assert!(it.probes_sent <= 50));
        !cluster.findings.is_empty()
    };
    let seconds = (1..700).find(opens).expect("a finding");
    assert_eq!(
        cluster.brief(),
        [(Cause::PodTrafficBlocked, host(node).to_string())]
    );
    seconds
}

#[test]
fn under_a_hundred_nodes_any_broken_pair_is_named_within_the_hold_and_15_s() {
    for node in [1, 25, 50, 75, 98] {
        let mut cluster = Cluster::running(98).with_witnesses(98);
        cluster.stays_quiet(30);
        let seconds = seconds_to_name(&mut cluster, node);
        assert!(seconds <= HOLD + 15, "{seconds}");
    }
}

/// Every second ten nodes come to each witness, so the first to name it is one whose turn is next.
#[test]
fn among_5000_nodes_the_next_in_turn_takes_the_hold_and_5_s_and_the_last_10_minutes() {
    let mut cluster = Cluster::without_overlay().with_witnesses(4999);
    cluster.active = false;
    cluster.tick(|_| {});
    // The first round of turns also asks each host, and is run without its verdicts.
    while cluster
        .seen()
        .witnesses
        .peers
        .iter()
        .rev()
        .take(1)
        .any(|it| it.evidence.visits.count == 0)
    {
        cluster.now = cluster.now + Duration::from_secs(1);
        cluster.ask_witnesses();
    }
    cluster.active = true;
    cluster.turns = Turns::beginning_at(100);
    assert!(seconds_to_name(&mut cluster, 105) <= HOLD + 5);

    cluster.witnesses.clear();
    let start = cluster.now;
    while cluster
        .seen()
        .witnesses
        .peers
        .iter()
        .any(|it| it.evidence.visits.last < Some(start))
    {
        cluster.now = cluster.now + Duration::from_secs(1);
        cluster.ask_witnesses();
    }
    assert!(cluster.now.since(start).as_secs() + HOLD + 5 <= 600);
}
