//! The rules and the schedule, on a simulated node with the default hold.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use proptest::prelude::*;

use super::rules::schedule::{self, From, Probe};
use super::state::*;
use crate::base::clock::{Moment, Span};
use crate::contract::report::{Cause, State};
use crate::engine::assessment::Trouble;
use crate::engine::step::Step;

const HOLD: u64 = 15;
const SECOND: Duration = Duration::from_secs(1);

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn pod(number: u8) -> IpAddr {
    [10, 244, 3, number].into()
}

fn dns() -> Target {
    Target::dns([10, 96, 0, 10].into())
}

fn web() -> Target {
    Target::tcp(address("10.96.7.7:80"))
}

struct Node {
    step: Step<Services>,
    now: Moment,
    round: u64,
    /// What the rules lead to.
    services: Vec<(Target, Vec<SocketAddr>)>,
    dead: Vec<IpAddr>,
    /// The pods, and the witness, that a policy denies everything.
    denied: Vec<IpAddr>,
    /// Each connects to `web` and asks DNS every second.
    pods: Vec<IpAddr>,
    probes_sent: usize,
    readings: usize,
    state: State,
    causes: Vec<Cause>,
}

impl Node {
    const WITNESS: u8 = 200;

    fn new(probing: Probing, pods: u8) -> Self {
        let both = |port| {
            vec![
                address(&format!("10.244.1.4:{port}")),
                address(&format!("10.244.2.4:{port}")),
            ]
        };
        let mut node = Self {
            step: Step::new(HOLD as u32 * SECOND, Duration::ZERO),
            now: Moment::BOOT + 1000 * SECOND,
            round: 0,
            services: vec![(dns(), both(53)), (web(), both(8080))],
            dead: Vec::new(),
            denied: Vec::new(),
            pods: (1..=pods).map(pod).collect(),
            probes_sent: 0,
            readings: 0,
            state: State::Unknown,
            causes: Vec::new(),
        };
        node.apply(Input::Kubelet(Kubelet {
            dns: vec![dns().address.ip()],
            ..Kubelet::default()
        }));
        node.apply(Input::Proxy(Proxy::Running));
        node.apply(Input::Probing(probing));
        node.read_rules();
        node.stays_quiet(10);
        node
    }

    fn apply(&mut self, input: Input) {
        self.step.apply(self.now, input);
    }

    fn endpoints(&self, target: Target) -> Option<&[SocketAddr]> {
        self.services
            .iter()
            .find(|it| it.0 == target)
            .map(|it| &it.1[..])
    }

    fn read_rules(&mut self) {
        let rules = |target| {
            let lead = match self.endpoints(target) {
                None => Lead::Nowhere,
                Some([]) => Lead::NoEndpoints,
                Some(all) => Lead::Endpoints(all.into()),
            };
            (
                target,
                Rules {
                    service: None,
                    lead,
                    forward_drop: None,
                },
            )
        };
        let set = RuleSet {
            name: "nftables".into(),
            is_reached: true,
        };
        self.apply(Input::Rules(Reading {
            rule_sets: Vec::from_iter((!self.services.is_empty()).then_some(set)),
            targets: schedule::targets_to_read(self.step.model())
                .into_iter()
                .map(rules)
                .collect(),
            ..Reading::default()
        }));
    }

    fn send(
        &mut self,
        sender: Sender,
        target: Target,
        straight: Option<SocketAddr>,
        choice: usize,
    ) {
        let chosen = self
            .endpoints(target)
            .and_then(|all| all.get(choice % all.len().max(1)).copied());
        let is_denied = sender.address().is_some_and(|it| self.denied.contains(&it));
        let way = match (straight, chosen) {
            (Some(endpoint), _) => Way::StraightTo(endpoint),
            (None, Some(endpoint)) if sender != Sender::Host => Way::Endpoint(endpoint),
            _ => Way::Unlisted,
        };
        let answers = !is_denied
            && straight
                .or(chosen)
                .is_some_and(|it| !self.dead.contains(&it.ip()));
        let reply = match (answers, sender) {
            (false, _) => Reply::Timeout,
            (true, Sender::Witness(_) | Sender::Host) if target.is_dns() => Reply::Resolved,
            (true, _) => Reply::Answered,
        };
        self.apply(Input::Attempt(Attempt {
            sender,
            target,
            way,
            reply,
            time: Span::at(self.now),
        }));
    }

    fn tick(&mut self) {
        (self.now, self.round) = (self.now + SECOND, self.round + 1);
        let round = self.round as usize;
        for (at, client) in self.pods.clone().into_iter().enumerate() {
            [web(), dns()]
                .into_iter()
                .for_each(|it| self.send(Sender::Pod(client), it, None, round + at));
        }
        for Probe {
            from,
            target,
            endpoint,
        } in schedule::probes(self.step.model(), self.round)
        {
            let sender = if from == From::Host {
                Sender::Host
            } else {
                Sender::Witness(pod(Self::WITNESS))
            };
            self.probes_sent += 1;
            self.send(sender, target, endpoint, round);
        }
        if schedule::needs_rules(self.step.model(), self.now) {
            self.readings += 1;
            self.read_rules();
        }
        let verdict = self.step.assess(self.now);
        (self.state, self.causes) = (
            verdict.state,
            verdict.findings.iter().map(|it| it.symptom.cause).collect(),
        );
    }

    #[track_caller]
    fn stays_quiet(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.tick();
            assert_eq!(self.causes, [], "in round {}", self.round);
        }
    }

    #[track_caller]
    fn names_in_time(&mut self, causes: &[Cause]) {
        (0..HOLD + 5).for_each(|_| self.tick());
        assert_eq!(self.causes, causes);
    }
}

#[test]
fn at_rest_a_node_sends_a_probe_a_second_and_reads_no_rules() {
    let mut node = Node::new(Probing::FromBoth, 3);
    (node.probes_sent, node.readings) = (0, 0);
    node.stays_quiet(60);
    assert_eq!(
        (node.state, node.probes_sent, node.readings),
        (State::Ok, 60, 0)
    );
}

#[test]
fn the_hosts_answers_prove_nothing() {
    let mut node = Node::new(Probing::FromTheHost, 0);
    node.stays_quiet(60);
    assert_eq!(node.state, State::Unknown);
}

#[test]
fn faults_are_named_within_the_hold_and_five_seconds_at_any_phase() {
    for (probing, pods) in [
        (Probing::FromBoth, 0),
        (Probing::FromTheHost, 1),
        (Probing::Off, 2),
    ] {
        for phase in 0..schedule::REST_ROUNDS {
            let start = || {
                let mut node = Node::new(probing, pods);
                node.stays_quiet(phase);
                node
            };
            let mut node = start();
            node.services.clear();
            node.names_in_time(&[Cause::ServiceRulesMissing]);
            assert_eq!(node.state, State::Failed);

            let mut node = start();
            node.services[0].1.clear();
            node.names_in_time(&[Cause::DnsNoEndpoints]);

            let mut node = start();
            node.services[0].1[0] = address("10.244.9.9:53");
            node.read_rules();
            node.dead.push(node.services[0].1[0].ip());
            node.names_in_time(&[Cause::DnsServerFailing]);
            node.dead.clear();
            node.names_in_time(&[]);
        }
    }
}

#[test]
fn a_denied_pod_beside_others_costs_no_reading_and_leaves_the_node_ok() {
    let mut node = Node::new(Probing::FromBoth, 2);
    node.denied = vec![pod(1), pod(Node::WITNESS)];
    node.readings = 0;
    node.stays_quiet(120);
    assert_eq!((node.state, node.readings), (State::Ok, 0));
}

#[test]
fn a_policy_that_denies_every_pod_is_unknown() {
    let mut node = Node::new(Probing::FromBoth, 2);
    node.denied = vec![pod(1), pod(2), pod(Node::WITNESS)];
    node.stays_quiet(120);
    assert_eq!(node.state, State::Unknown);
}

#[test]
fn a_service_that_was_deleted_is_a_fault_only_of_a_stopped_proxy() {
    let mut node = Node::new(Probing::FromBoth, 2);
    node.services.pop();
    node.stays_quiet(60);
    node.apply(Input::Proxy(Proxy::Absent));
    node.names_in_time(&[Cause::ServiceProxyStopped]);
}

#[test]
fn the_only_endpoint_of_an_application_may_be_silent() {
    let mut node = Node::new(Probing::FromBoth, 2);
    node.services[1].1 = vec![address("10.244.9.9:80")];
    node.dead.push(node.services[1].1[0].ip());
    node.stays_quiet(120);
}

#[test]
fn what_routing_explains_is_no_finding_nor_becomes_one_when_it_ends() {
    let mut node = Node::new(Probing::FromBoth, 2);
    node.dead.push([10, 244, 2, 4].into());
    node.stays_quiet(4);
    let ranges = vec!["10.244.2.0/24".parse().unwrap()];
    node.apply(Input::Trouble(Trouble {
        ranges,
        ..Trouble::default()
    }));
    node.stays_quiet(60);
    node.dead.clear();
    node.apply(Input::Trouble(Trouble::default()));
    node.stays_quiet(60);
    assert_eq!(node.state, State::Ok);
}

#[test]
fn a_scan_of_many_addresses_does_not_push_out_what_the_cluster_needs() {
    let mut node = Node::new(Probing::FromBoth, 1);
    for port in 0..5000 {
        node.send(
            Sender::Pod(pod(1)),
            Target::tcp(([192, 0, 2, 1], port).into()),
            None,
            0,
        );
    }
    let destinations = &node.step.model().destinations;
    assert_eq!(
        (destinations.len(), destinations[&dns()].endpoints.len()),
        (256, 2)
    );
}

proptest! {
    #![proptest_config(crate::base::seeded(64))]

    #[test]
    fn rollouts_whose_rules_lag_by_less_than_the_hold_raise_nothing(
        steps in prop::collection::vec((0..2usize, 0..2usize, 0..HOLD - 4, 0..20u64), 1..12),
        pods in 0..4u8,
    ) {
        let mut node = Node::new(Probing::FromBoth, pods);
        node.services[1].1 = vec![address("10.244.1.5:80"), address("10.244.2.5:80")];
        for ((service, replica, lag, pause), number) in steps.into_iter().zip(10..) {
            node.dead.push(node.services[service].1[replica].ip());
            node.stays_quiet(lag);
            node.services[service].1[replica].set_ip([10, 244, 5, number].into());
            node.stays_quiet(pause);
        }
        node.stays_quiet(40);
        prop_assert_eq!(node.state, State::Ok);
    }
}

#[test]
fn healthy_flows_leave_room_for_one_to_another_endpoint() {
    let (mut signs, client) = (Signs::default(), |port| SocketAddr::new(pod(1), port));
    let (current, gone) = (address("10.244.1.4:53"), address("10.244.9.9:53"));
    for port in 0..1000 {
        let endpoint = if port == 500 { gone } else { current };
        signs.note_flow((dns(), client(port)), endpoint, Moment::BOOT);
    }
    assert_eq!(signs.lasting_flows.len(), MAX_LASTING_FLOWS);
    assert_eq!(signs.lasting_flows[&(dns(), client(500))].endpoint, gone);
}
