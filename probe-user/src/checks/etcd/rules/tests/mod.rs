//! Tests of the rules on a simulated node. They touch neither the host nor the real clock.

mod members;
mod other_programs;

use proptest::prelude::*;

use super::*;
use crate::base::errno::Errno;
use crate::checks::etcd::state::{
    Activity, Client, Connection, ConnectionEvent, Input, Progress, Sockets,
};
use crate::contract::report::State;
use crate::engine::step::Step;

const HOLD: u64 = 15;
const B: &str = "10.0.0.2:2379";
const C: &str = "10.0.0.3:2379";
const LOCAL: &str = "127.0.0.1:2379";
const OK: ConnectionEvent = ConnectionEvent::Connected;
const REFUSED: ConnectionEvent = ConnectionEvent::Failed(Failure::Reset);
const TIMEOUT: ConnectionEvent = ConnectionEvent::Failed(Failure::Unanswered);
const OPEN: Progress = Progress::Open { last_data: None };
const FLOWING: Progress = Progress::Open {
    last_data: Some(Duration::ZERO),
};
const STALLED: Progress = Progress::Stalled(Stall::Unacknowledged {
    queued: 1,
    tries: 3,
    silence: Duration::ZERO,
});

/// A simulated node: its sockets and manifests, and the check that gets them as inputs.
struct Node {
    step: Step<Etcd>,
    manifests: Vec<Manifest>,
    sockets: Sockets,
    /// The name of the program that connects.
    program: &'static str,
    /// Whether the member reports a leader. `None` if it cannot be asked.
    has_leader: Option<bool>,
    /// How many connections each hang-up stands for.
    hang_ups: u64,
    /// How much the server sends on each connection.
    bytes_received: u64,
    now: Moment,
    state: State,
    findings: Vec<(Cause, String)>,
    /// The text of all findings.
    words: String,
    has_alarmed: bool,
}

impl Node {
    fn new() -> Self {
        Self::holding(HOLD)
    }

    fn holding(seconds: u64) -> Self {
        let hold = Duration::from_secs(seconds);
        Self {
            step: Step::new(hold, Duration::ZERO),
            manifests: Vec::new(),
            sockets: Sockets::default(),
            program: "kube-apiserver",
            has_leader: None,
            hang_ups: 1,
            bytes_received: 0,
            now: Moment::BOOT + Duration::from_secs(1000),
            state: State::Unknown,
            findings: Vec::new(),
            words: String::new(),
            has_alarmed: false,
        }
    }

    /// Lets `seconds` pass, and applies all of `events` in each second.
    fn run(&mut self, seconds: u64, events: &[(&str, ConnectionEvent)]) -> &mut Self {
        for _ in 0..seconds {
            for (index, &(address, event)) in (1..).zip(events) {
                let endpoint: SocketAddr = address.parse().unwrap();
                let activity = Activity {
                    endpoint,
                    is_local: endpoint.ip().is_loopback(),
                    event,
                    count: match event {
                        ConnectionEvent::HungUp => self.hang_ups,
                        _ => 1,
                    },
                    client: Some(Client {
                        pid: 7,
                        name: self.program.into(),
                    }),
                    at: self.now + Duration::from_millis(index),
                    elapsed: Duration::from_millis(1),
                    bytes_received: self.bytes_received,
                };
                self.step.apply(self.now, Input::Activity(activity));
            }
            self.now = self.now + Duration::from_secs(1);
            let sockets = Input::Sockets {
                sockets: self.sockets.clone(),
                held_by_server: Default::default(),
            };
            self.step.apply(self.now, sockets);
            self.step
                .apply(self.now, Input::Manifests(self.manifests.clone()));
            if let Some(has_leader) = self.has_leader {
                self.step.apply(self.now, Input::HasLeader(has_leader));
            }
            let verdict = self.step.assess(self.now);
            self.words = String::from_iter(verdict.findings.iter().map(|it| {
                let Symptom {
                    summary,
                    evidence,
                    next,
                    ..
                } = &it.symptom;
                format!("{summary}\n{}\n{next}\n", evidence.join("\n"))
            }));
            self.state = verdict.state;
            self.findings = verdict
                .findings
                .iter()
                .map(|f| (f.symptom.cause, f.symptom.subject.to_string()))
                .collect();
            self.has_alarmed |= !self.findings.is_empty();
        }
        self
    }

    fn hold(&mut self, events: &[(&str, ConnectionEvent)]) -> &mut Self {
        self.run(HOLD + 1, events)
    }

    fn with(&mut self, connections: &[(&str, Progress)]) -> &mut Self {
        let connection = |(id, &(address, progress)): (u64, &(&str, Progress))| {
            let endpoint: SocketAddr = address.parse().unwrap();
            Connection {
                id,
                inode: 0,
                bytes_sent: 0,
                bytes_received: 0,
                endpoint,
                is_local: endpoint.ip().is_loopback(),
                progress,
                client: None,
            }
        };
        self.sockets.connections = (0..).zip(connections).map(connection).collect();
        self
    }

    fn by(&mut self, program: &'static str) -> &mut Self {
        self.program = program;
        self
    }

    fn listening(&mut self, address: &str) -> &mut Self {
        self.sockets.listeners.insert(address.parse().unwrap());
        self
    }

    fn manifest(&mut self, path: &str, ports: &[u16], is_dangling: bool) -> &mut Self {
        let ports = ports.iter().copied().collect();
        self.manifests.push(Manifest {
            path: path.into(),
            is_dangling,
            ports,
            ..Manifest::default()
        });
        self
    }

    #[track_caller]
    fn is(&mut self, state: State, findings: &[(Cause, &str)]) -> &mut Self {
        let found: Vec<_> = self
            .findings
            .iter()
            .map(|(cause, subject)| (*cause, subject.as_str()))
            .collect();
        assert_eq!((self.state, &found[..]), (state, findings));
        self
    }

    #[track_caller]
    fn says(&mut self, words: &str) -> &mut Self {
        assert!(self.words.contains(words), "{}", self.words);
        self
    }

    #[track_caller]
    fn does_not_say(&mut self, words: &str) -> &mut Self {
        assert!(!self.words.contains(words), "{}", self.words);
        self
    }

    #[track_caller]
    fn was_silent(&mut self) -> &mut Self {
        assert!(!self.has_alarmed);
        self
    }
}

#[test]
fn refusals_open_after_the_hold_and_close_with_a_success() {
    let mut node = Node::new();
    node.run(HOLD, &[(B, REFUSED)]).was_silent();
    node.run(1, &[(B, REFUSED)])
        .is(State::Failed, &[(Cause::EtcdRefused, B)]);
    node.run(1, &[(B, OK)]).is(State::Ok, &[]);
}

#[test]
fn a_finding_outlasts_a_clients_backoff_but_not_its_departure() {
    let mut node = Node::new();
    node.hold(&[(B, REFUSED)])
        .run(144, &[])
        .is(State::Failed, &[(Cause::EtcdRefused, B)]);
    node.run(60, &[]).is(State::Unknown, &[]);
}

#[test]
fn rare_failures_need_a_third() {
    let mut node = Node::new();
    node.run(1, &[(B, REFUSED)])
        .run(100, &[])
        .run(1, &[(B, REFUSED)])
        .run(100, &[])
        .was_silent();
    node.run(1, &[(B, REFUSED)])
        .is(State::Failed, &[(Cause::EtcdRefused, B)]);
}

#[test]
fn a_slow_poller_needs_only_two_failures_however_short_the_hold() {
    Node::holding(3)
        .run(1, &[(B, REFUSED)])
        .run(9, &[])
        .was_silent()
        .run(1, &[(B, REFUSED)])
        .is(State::Failed, &[(Cause::EtcdRefused, B)]);
}

#[test]
fn only_another_working_endpoint_softens_the_state() {
    let lost = [(Cause::EtcdRefused, B)];
    Node::new()
        .run(1, &[(C, OK)])
        .hold(&[(B, REFUSED)])
        .is(State::Degraded, &lost);
    Node::new()
        .run(1, &[("10.0.0.2:2380", OK)])
        .hold(&[(B, REFUSED)])
        .is(State::Failed, &lost);
    Node::new()
        .hold(&[(B, REFUSED), ("10.0.0.2:2381", OK)])
        .is(State::Failed, &lost);
}

#[test]
fn a_dead_host_is_one_finding_for_all_its_ports() {
    let peers = ("10.0.0.2:2380", TIMEOUT);
    Node::new()
        .run(3, &[peers])
        .hold(&[peers, (B, TIMEOUT)])
        .is(State::Failed, &[(Cause::EtcdTimeout, B)]);
}

#[test]
fn the_cause_is_the_most_specific_recent_failure() {
    let no_host = Failure::Unreachable {
        errno: Errno(libc::EHOSTUNREACH),
        after: Duration::from_secs(3),
    };
    let mut node = Node::new();
    node.hold(&[(B, ConnectionEvent::Failed(no_host)), (B, TIMEOUT)])
        .is(State::Failed, &[(Cause::EtcdUnroutable, B)]);
    node.run(8, &[(B, TIMEOUT)])
        .is(State::Failed, &[(Cause::EtcdTimeout, B)]);
}

#[test]
fn a_stall_becomes_a_timeout_without_a_gap() {
    let mut node = Node::new();
    node.with(&[(B, STALLED)])
        .hold(&[])
        .is(State::Failed, &[(Cause::EtcdConnectionStalled, B)]);
    node.with(&[])
        .run(2, &[])
        .is(State::Failed, &[(Cause::EtcdConnectionStalled, B)]);
    for _ in 0..5 {
        assert_eq!(node.run(1, &[(B, TIMEOUT)]).state, State::Failed);
    }
    node.is(State::Failed, &[(Cause::EtcdTimeout, B)]);
}

#[test]
fn an_outage_ends_when_its_stalled_connection_resumes_though_nobody_dials() {
    let mut node = Node::new();
    node.with(&[(B, STALLED)])
        .hold(&[(B, TIMEOUT)])
        .is(State::Failed, &[(Cause::EtcdTimeout, B)]);
    node.with(&[(B, FLOWING)]).run(1, &[]).is(State::Ok, &[]);
}

#[test]
fn a_stall_counts_beside_idle_connections_but_not_beside_flowing_ones() {
    let stalled = [(Cause::EtcdConnectionStalled, B)];
    Node::new()
        .with(&[(B, STALLED), (B, OPEN)])
        .hold(&[])
        .is(State::Failed, &stalled);
    Node::new()
        .with(&[(B, STALLED), (B, FLOWING)])
        .run(60, &[])
        .was_silent();
}

#[test]
fn a_dial_left_over_from_an_outage_does_not_reopen_it() {
    let mut node = Node::new();
    node.with(&[(B, Progress::Dialing { is_overdue: true })])
        .hold(&[])
        .is(State::Failed, &[(Cause::EtcdTimeout, B)]);
    node.run(1, &[(B, OK)]).run(60, &[]).is(State::Ok, &[]);
}

#[test]
fn hang_ups_count_until_one_connection_to_the_address_lasts() {
    let poll = [(B, OK), (B, ConnectionEvent::HungUp)];
    let mut node = Node::new();
    node.with(&[("10.0.0.2:2381", OPEN)])
        .hold(&poll)
        .is(State::Failed, &[(Cause::EtcdClosing, B)]);
    node.run(1, &[(B, OK), (B, ConnectionEvent::Served)])
        .is(State::Failed, &[(Cause::EtcdClosing, B)]);
    node.with(&[("10.0.0.2:2381", OPEN), ("10.0.0.2:2380", OPEN)])
        .hold(&poll)
        .is(State::Ok, &[]);
}

#[test]
fn a_client_that_sometimes_closes_first_does_not_hide_a_flood_of_hang_ups() {
    let mut node = Node::new();
    node.hang_ups = 18;
    let served = (B, ConnectionEvent::Served);
    node.hold(&[(B, OK), served, served, (B, ConnectionEvent::HungUp)])
        .is(State::Failed, &[(Cause::EtcdClosing, B)]);
    node.hold(&[(B, OK), served]).is(State::Ok, &[]);
}

#[test]
fn a_rejected_handshake_counts_whichever_side_closes_first() {
    let served = [(B, OK), (B, ConnectionEvent::Served)];
    let mut node = Node::new();
    node.bytes_received = 812;
    node.run(1, &[(B, OK), (B, ConnectionEvent::HungUp)]);
    node.bytes_received = 810;
    node.hold(&served)
        .run(60, &served)
        .is(State::Failed, &[(Cause::EtcdClosing, B)]);
    node.bytes_received = 980;
    node.hold(&served).is(State::Ok, &[]);
}

#[test]
fn health_polls_are_silent() {
    let health = "127.0.0.1:2381";
    Node::new()
        .run(60, &[(health, OK), (health, ConnectionEvent::HungUp)])
        .was_silent();
    Node::new()
        .run(
            60,
            &[
                (B, OK),
                (B, ConnectionEvent::Served),
                (B, ConnectionEvent::HungUp),
            ],
        )
        .was_silent();
}

#[test]
fn falling_back_to_the_other_family_is_silent() {
    Node::new()
        .run(60, &[("[::1]:2379", REFUSED), (LOCAL, OK)])
        .was_silent();
    Node::new()
        .with(&[(LOCAL, OPEN)])
        .run(60, &[("[::1]:2379", REFUSED)])
        .was_silent();
    Node::new()
        .run(60, &[("[fd00::2]:2379", REFUSED), (B, OK)])
        .was_silent()
        .is(State::Ok, &[]);
}

#[test]
fn a_manifest_explains_local_refusals_until_etcd_listens() {
    let mut node = Node::new();
    node.manifest("etcd.yaml", &[], false)
        .run(60, &[])
        .was_silent();
    node.hold(&[(LOCAL, REFUSED), ("127.0.0.1:2381", REFUSED)]);
    node.is(State::Failed, &[(Cause::EtcdNotStarted, "etcd.yaml")]);
    node.listening("[::]:2379")
        .listening("[::]:2381")
        .run(1, &[])
        .is(State::Unknown, &[]);
}

#[test]
fn of_two_etcds_the_one_that_is_down_is_named() {
    let mut node = Node::new();
    node.manifest("main", &[4001], false)
        .manifest("events", &[4002], false)
        .listening("0.0.0.0:4001");
    node.hold(&[("127.0.0.1:4001", OK)])
        .is(State::Degraded, &[(Cause::EtcdNotStarted, "events")]);
}

#[test]
fn manifests_that_state_no_port_are_told_apart_by_name() {
    let etcds = [
        ("etcd.manifest", "127.0.0.1:4001"),
        ("etcd-events.manifest", "127.0.0.1:4002"),
    ];
    for [(down, closed), (up, open)] in [etcds, [etcds[1], etcds[0]]] {
        for is_dangling in [false, true] {
            Node::new()
                .manifest(down, &[], is_dangling)
                .manifest(up, &[], is_dangling)
                .listening(open)
                .hold(&[(closed, REFUSED), (open, OK)])
                .is(State::Degraded, &[(Cause::EtcdNotStarted, down)]);
        }
    }
}

#[test]
fn an_etcd_that_listens_elsewhere_has_started() {
    let mut node = Node::new();
    node.manifest("etcd.yaml", &[2379], false)
        .manifest("etcd.old", &[], true)
        .listening("10.0.0.1:2379");
    node.run(60, &[])
        .was_silent()
        .hold(&[(LOCAL, REFUSED)])
        .is(State::Failed, &[(Cause::EtcdRefused, LOCAL)]);
}

#[test]
fn a_port_scan_neither_alarms_nor_pushes_out_a_real_fault() {
    let mut node = Node::new();
    node.run(2, &[(B, REFUSED)]);
    for round in 0..HOLD {
        let scanned: Vec<_> = (0..60)
            .map(|host| format!("10.9.{round}.{host}:2379"))
            .collect();
        let mut events: Vec<_> = scanned
            .iter()
            .map(|address| (address.as_str(), REFUSED))
            .collect();
        events.push((B, REFUSED));
        node.run(1, &events);
    }
    assert_eq!(node.findings, [(Cause::EtcdRefused, B.into())]);
    assert!(node.step.model().endpoints.len() <= 256);
}

#[test]
fn quorum_is_lost_with_the_majority_and_a_joining_member_does_not_count() {
    let [b, c, new] = ["10.0.0.2:2380", "10.0.0.3:2380", "10.0.0.4:2380"];
    let mut node = Node::new();
    node.listening("10.0.0.1:2380")
        .with(&[(b, FLOWING), (c, FLOWING)])
        .hold(&[]);
    node.with(&[(b, FLOWING)])
        .hold(&[(c, TIMEOUT), (new, REFUSED)]);
    node.is(
        State::Degraded,
        &[(Cause::EtcdRefused, new), (Cause::EtcdTimeout, c)],
    );
    node.with(&[])
        .hold(&[(b, TIMEOUT), (c, TIMEOUT), (new, OK)]);
    node.is(State::Failed, &[(Cause::EtcdNoQuorum, "quorum")]);

    let mut alone = Node::new();
    alone
        .listening("10.0.0.1:2380")
        .with(&[(LOCAL, FLOWING)])
        .hold(&[(new, REFUSED)]);
    alone.is(State::Degraded, &[(Cause::EtcdRefused, new)]);
}

#[test]
fn member_that_is_down_most_of_the_time_is_one_lasting_finding() {
    let mut node = Node::new();
    for round in 0..8 {
        node.run(12, &[(B, REFUSED), (C, OK)]);
        node.run(2, &[(B, OK), (C, OK)]);
        if round >= 2 {
            node.is(State::Degraded, &[(Cause::EtcdRefused, B)]);
        }
    }
    node.run(3 * HOLD, &[(B, OK), (C, OK)]).is(State::Ok, &[]);
}

proptest! {
    #![proptest_config(crate::base::seeded(64))]

    #[test]
    fn two_outages_shorter_than_the_hold_are_silent_in_any_order(
        outages in prop::collection::vec((0..2usize, 0..4usize, 1..HOLD, 1..20u64), 1..12),
    ) {
        let mut node = Node::new();
        node.run(6, &[(B, OK), (C, OK)]);
        for (count, (member, way, down, up)) in outages.into_iter().enumerate() {
            let up = if count % 2 == 1 { up + 3 * HOLD } else { up };
            let (lost, other) = ([B, C][member], [C, B][member]);
            let event = [REFUSED, TIMEOUT, ConnectionEvent::Cancelled, ConnectionEvent::Retransmitted][way];
            let stall = (event == ConnectionEvent::Retransmitted).then_some((lost, STALLED));
            node.with(stall.as_slice()).run(down, &[(lost, event), (other, OK)]);
            node.with(&[(B, FLOWING), (C, FLOWING)]).run(up, &[(B, OK), (C, OK)]);
        }
        node.was_silent().is(State::Ok, &[]);
    }
}
