//! A flannel-like cluster as one node sees it. A simulated second takes microseconds.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::IpNet;

use crate::base::clock::{Moment, Span};
use crate::base::net::{Ifindex, MacAddress, Vni};
use crate::base::tables::*;
use crate::checks::routing::delivery::*;
use crate::checks::routing::explain::schedule::Schedule;
use crate::checks::routing::explain::witnesses::schedule::Turns;
use crate::checks::routing::explain::{Diagnosis, Policy, diagnose, wants_capture};
use crate::checks::routing::model;
use crate::checks::routing::state::*;
use crate::checks::routing::topology::*;
use crate::contract::report::{Cause, Detail, State};
use crate::engine::assessment::Symptom;
use crate::engine::step::Step;
use crate::engine::tracker::OpenFinding;

pub const HOLD: u64 = 15;
pub const UPLINK: Ifindex = Ifindex(2);
pub const DEVICE: Ifindex = Ifindex(3);
pub const BRIDGE: Ifindex = Ifindex(4);
pub const POD_LINK: Ifindex = Ifindex(50);
pub const PORT: u16 = 8472;

/// A node's number. The node under test is 0.
pub type Node = u16;

pub fn host(node: Node) -> IpAddr {
    Ipv4Addr::from_bits(0xac10_0010 + u32::from(node)).into()
}

pub fn gateway(node: Node) -> IpAddr {
    Ipv4Addr::from_bits(0x0a00_0000 + (u32::from(node) << 8)).into()
}

pub fn pod(node: Node) -> IpAddr {
    Ipv4Addr::from_bits(0x0a00_0009 + (u32::from(node) << 8)).into()
}

pub fn range(node: Node) -> IpNet {
    IpNet::new_assert(gateway(node), 24)
}

pub fn mac(node: Node) -> MacAddress {
    let [high, low] = node.to_be_bytes();
    MacAddress([2, 0, 0, 0, high, low])
}

/// The node that the entries belong to, by their MAC, or else their host, or else their gateway.
fn node_of(entries: Entries) -> Node {
    let bits = |address| match address {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(_) => panic!("the cluster has IPv4 only"),
    };
    match (entries.mac, entries.host) {
        (Some(MacAddress([.., high, low])), _) => Node::from_be_bytes([high, low]),
        (None, Some(address)) => (bits(address) - bits(host(0))) as Node,
        (None, None) => (bits(entries.gateway.unwrap()) >> 8) as Node,
    }
}

pub fn route(to: IpNet, device: Ifindex, gateway: Option<IpAddr>) -> Route {
    Route {
        to,
        table: MAIN_TABLE,
        metric: 0,
        protocol: 0,
        mtu: None,
        action: Action::Forward(Hop {
            device,
            gateway,
            tunnel: None,
        }),
    }
}

pub fn vxlan() -> Vxlan {
    let (source, uplink) = (Some(host(0)), Some(UPLINK));
    Vxlan {
        vni: Vni(1),
        port: PORT,
        source,
        uplink,
        learning: false,
        flow_based: false,
        proxy: false,
        reports_misses: false,
    }
}

pub fn link(name: &str, kind: LinkKind) -> Link {
    Link {
        name: name.into(),
        kind,
        up: true,
        mtu: 1450,
        mac: Some(mac(0)),
        bridged: false,
        master: None,
        far_end: None,
    }
}

pub fn device() -> Link {
    link("overlay0", LinkKind::Vxlan(vxlan()))
}

/// A packet from a node's pod to ours.
pub fn arrival(node: Node) -> Arrival {
    Arrival {
        source_mac: mac(node),
        destination_mac: mac(0),
        source: pod(node),
        destination: pod(0),
        host: Some(host(node)),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Neighbor,
    Fdb,
    Route,
}

pub const TABLES: [Table; 3] = [Table::Neighbor, Table::Fdb, Table::Route];

/// The network between us and a peer, and the traffic that our pods send over it.
#[derive(Clone, Debug, Default)]
pub struct Wire {
    /// The kinds of probe that get no answer.
    pub ignored: Vec<Method>,
    /// The largest inner packet that passes, if there is a limit.
    pub largest: Option<u32>,
    /// Whether our pods connect to the peer's pods each second, and whether the connections fail.
    pub dialled: bool,
    pub refuses_dials: bool,
    /// The share of round trips that are lost at random.
    pub loss: f64,
    /// The flows that a bad ECMP path loses, one bit each.
    pub dead_flows: u16,
}

pub const IP_PROBES: [Method; 2] = [Method::Echo, Method::Tcp];
pub const TUNNEL_PROBES: [Method; 5] = [
    Method::Neighbor,
    Method::Echo,
    Method::Tcp,
    Method::Expiry,
    Method::RangeBounce,
];

impl Wire {
    fn ignores(&self, probe: Probe) -> bool {
        let is_flow = probe.method == Method::Flow;
        let method = match probe.method {
            Method::Flow => Method::Echo,
            Method::OtherAddress => Method::Neighbor,
            method => method,
        };
        self.ignored.contains(&method) || (is_flow && self.dead_flows & 1 << probe.flow != 0)
    }

    pub fn block_tunnel(&mut self) {
        self.ignored.extend(TUNNEL_PROBES);
        self.refuses_dials = true;
    }

    pub fn unplug(&mut self) {
        self.block_tunnel();
        self.ignored.extend([Method::HostEcho, Method::HostTcp]);
    }

    pub fn block_tcp(&mut self) {
        self.ignored.push(Method::Tcp);
        (self.dialled, self.refuses_dials) = (true, true);
    }

    pub fn repair(&mut self) {
        *self = Self {
            dialled: self.dialled,
            ..Self::default()
        };
    }
}

pub struct Cluster {
    pub now: Moment,
    pub active: bool,
    pub state: State,
    pub findings: Vec<OpenFinding>,
    pub detail: Detail,
    /// How many probes the last second had.
    pub probes_sent: usize,
    paths: BTreeMap<Node, Wire>,
    schedule: Schedule,
    pub turns: Turns,
    /// The other nodes' witnesses. One that is absent from this is sound.
    pub witnesses: BTreeMap<Node, super::witnesses::OtherWitness>,
    random: u64,
    step: Step<model::Routing>,
}

impl Cluster {
    /// A cluster with the peers 1 to `peers`, before its first second.
    pub fn of(peers: Node) -> Self {
        let mut cluster = Self::without_overlay();
        cluster.apply(Change::Link(BRIDGE, link("cni0", LinkKind::Bridge)));
        cluster.add_route(route(range(0), BRIDGE, None));
        cluster.make_device(peers);
        cluster
    }

    /// A node that has only its uplink.
    pub fn without_overlay() -> Self {
        Self::without_overlay_with_hold(HOLD)
    }

    pub fn without_overlay_with_hold(seconds: u64) -> Self {
        let mut cluster = Self {
            now: Moment::BOOT + Duration::from_secs(1000),
            active: true,
            state: State::Unknown,
            findings: Vec::new(),
            detail: Detail::default(),
            probes_sent: 0,
            paths: BTreeMap::new(),
            schedule: Schedule::with_seed(1),
            turns: Turns::beginning_at(0),
            witnesses: BTreeMap::new(),
            random: 1,
            step: Step::new(Duration::from_secs(seconds), Duration::ZERO),
        };
        cluster.apply(Change::Link(UPLINK, link("eth0", LinkKind::Other)));
        cluster.apply(Change::Address(UPLINK, host(0).into()));
        cluster.add_route(route(
            "0.0.0.0/0".parse().unwrap(),
            UPLINK,
            "172.16.0.1".parse().ok(),
        ));
        cluster
    }

    /// A cluster that has been healthy for a while.
    pub fn running(peers: Node) -> Self {
        let mut cluster = Self::of(peers);
        cluster.stays_quiet(5);
        cluster
    }

    pub fn with_short_hold(self, hold: Duration) -> Self {
        Self {
            step: self.step.with_short_hold(Some(hold)),
            ..self
        }
    }

    pub fn make_device(&mut self, peers: Node) {
        self.apply(Change::Link(DEVICE, device()));
        self.apply(Change::Address(DEVICE, gateway(0).into()));
        (1..=peers).for_each(|node| self.program(node, &TABLES));
    }

    pub fn is_capturing(&self) -> bool {
        (self.seen().overlays.values()).any(|it| it.capturing_since.is_some())
    }

    fn follow_captures(&mut self) {
        let model = self.step.model();
        let changes = Vec::from_iter(model.observations.overlays.values().filter_map(|overlay| {
            let is_wanted = wants_capture(&model.observations, &model.memory, overlay, self.now);
            (is_wanted != overlay.capturing_since.is_some())
                .then_some(Input::Capturing(overlay.index, is_wanted))
        }));
        changes.into_iter().for_each(|it| self.give(it));
    }

    pub fn seen(&self) -> &Observations {
        &self.step.model().observations
    }

    pub fn give(&mut self, input: Input) {
        self.step.apply(self.now, input);
    }

    pub fn apply(&mut self, change: Change) {
        self.give(Input::Change(change));
    }

    pub fn add_route(&mut self, route: Route) {
        self.apply(Change::Route {
            route,
            replacing: true,
        });
    }

    pub fn program(&mut self, node: Node, tables: &[Table]) {
        for table in tables {
            self.apply(match table {
                Table::Neighbor => Change::Neighbor(
                    DEVICE,
                    gateway(node),
                    Some(Neighbor {
                        mac: mac(node),
                        permanent: true,
                    }),
                ),
                Table::Fdb => Change::Fdb(DEVICE, mac(node), host(node)),
                Table::Route => Change::Route {
                    route: route(range(node), DEVICE, Some(gateway(node))),
                    replacing: true,
                },
            });
        }
    }

    pub fn forget(&mut self, node: Node, tables: &[Table]) {
        for table in tables {
            self.apply(match table {
                Table::Neighbor => Change::Neighbor(DEVICE, gateway(node), None),
                Table::Fdb => Change::FdbGone(DEVICE, mac(node), host(node)),
                Table::Route => Change::RouteGone(route(range(node), DEVICE, Some(gateway(node)))),
            });
        }
    }

    pub fn path(&mut self, node: Node) -> &mut Wire {
        self.paths.entry(node).or_default()
    }

    pub fn set_sysctls(&mut self, change: impl FnOnce(&mut Sysctls)) {
        self.give(Input::Refresh);
        let mut sysctls = self.seen().overlays[&DEVICE].settings.clone();
        change(&mut sysctls);
        self.give(Input::Sysctls(DEVICE, sysctls));
    }

    /// A SYN arrives. Without a capture, only its drop or its unanswered SYN-ACK can show.
    pub fn hears(&mut self, arrival: Arrival) {
        if self.is_capturing() {
            self.give(Input::Arrival(DEVICE, arrival));
        } else if arrival.destination_mac == self.seen().tables.links[&DEVICE].mac.unwrap() {
            self.dials(arrival.source, Outcome::HalfOpen);
        } else {
            let packet = Packet::Inner {
                device: DEVICE,
                forwarded: false,
                mac: Some(arrival.source_mac),
                remote: Some(arrival.source),
                syn: None,
                datagram: None,
            };
            let dropped = Dropped {
                reason: Reason::FOR_ANOTHER_MAC,
                count: 1,
                inbound: true,
                packet,
            };
            self.give(Input::Dropped(dropped, None));
        }
    }

    pub fn sees(&mut self, node: Node, activity: Activity) {
        self.give(Input::Traffic(
            DEVICE,
            Counterpart::Mac(mac(node)),
            activity,
        ));
    }

    /// An ICMP error about our tunnel packets for `node`.
    pub fn is_rejected(&mut self, node: Node, by: IpAddr, port_is_closed: bool) {
        self.give(Input::Rejected {
            host: host(node),
            port: PORT,
            by,
            port_is_closed,
        });
    }

    pub fn drops_outer(&mut self, reason: Reason, host: Option<IpAddr>, vni: u32) {
        let packet = Packet::Outer {
            host,
            port: PORT,
            vni: Vni(vni),
        };
        self.give(Input::Dropped(
            Dropped {
                reason,
                count: 2,
                inbound: true,
                packet,
            },
            None,
        ));
    }

    pub fn drops_inner(
        &mut self,
        reason: Reason,
        node: Node,
        inbound: bool,
        conntrack: Option<Conntrack>,
    ) {
        let packet = Packet::Inner {
            device: DEVICE,
            forwarded: true,
            mac: Some(mac(node)),
            remote: Some(pod(node)),
            syn: None,
            datagram: None,
        };
        self.give(Input::Dropped(
            Dropped {
                reason,
                count: 2,
                inbound,
                packet,
            },
            conntrack,
        ));
    }

    /// Simulates one second. `happen` gives what the kernel programs report in that second.
    pub fn tick(&mut self, happen: impl FnOnce(&mut Self)) {
        self.now = self.now + Duration::from_secs(1);
        self.give(Input::Probing(self.active));
        self.give(Input::Refresh);
        self.follow_captures();
        happen(self);
        for (node, path) in self.paths.clone().into_iter().filter(|(_, it)| it.dialled) {
            let is_routed = self
                .seen()
                .tables
                .routes
                .lookup(pod(node))
                .is_some_and(|it| it.to.prefix_len() > 0);
            let is_answered = is_routed && !path.refuses_dials;
            self.dials(
                pod(node),
                if is_answered {
                    Outcome::Connected
                } else {
                    Outcome::Unanswered
                },
            );
        }
        let verdict = self.step.assess(self.now);
        (self.state, self.findings, self.detail) =
            (verdict.state, verdict.findings.to_vec(), verdict.detail);
        // The comparison triples the cost of a simulated second.
        let is_small = (self.seen().overlays.values()).all(|it| it.paths.len() <= 200);
        if is_small && self.now.since(Moment::BOOT).as_secs().is_multiple_of(5) {
            self.assert_that_no_rule_fits_a_path_at_rest();
        }
        if self.active {
            self.probe();
        }
    }

    /// Skipping the paths at rest only saves time: judging every path gives the same verdicts.
    fn assert_that_no_rule_fits_a_path_at_rest(&self) {
        let policy = Policy {
            hold: Duration::from_secs(HOLD),
            active: self.active,
        };
        let model::Routing {
            observations: seen,
            memory,
            ..
        } = self.step.model();
        let verdicts = |memory| {
            let Diagnosis {
                assessment, peers, ..
            } = diagnose(seen, memory, policy, self.now);
            (
                peers,
                assessment.symptoms,
                assessment.undecided,
                assessment.seen_working,
            )
        };
        assert_eq!(
            verdicts(memory),
            verdicts(&memory.suspecting_every_path(seen))
        );
    }

    /// A random number from 0 to 1. The sequence is the same in every run.
    pub fn chance(&mut self) -> f64 {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.random >> 11) as f64 / (1_u64 << 53) as f64
    }

    fn probe(&mut self) {
        let questions = self.ask_witnesses();
        let (mut answered, mut lost) = (Vec::new(), Vec::new());
        let seen = &self.step.model().observations;
        for (id, probes) in self.schedule.next_round(seen, questions, self.now) {
            let &Path { entries, mtu, .. } = self.seen().peer(id).unwrap().1;
            let node = node_of(entries);
            let path = self.path(node).clone();
            self.give(Input::Visited(id));
            for probe in probes {
                let is_misdirected =
                    probe.method.is_tunnelled() && entries.host.is_some_and(|it| it != host(node));
                let is_lost = is_misdirected
                    || path.ignores(probe)
                    || (probe.method.is_tunnelled() && self.chance() < path.loss)
                    || (probe.size == Size::Full && path.largest.is_some_and(|it| it < mtu));
                if is_lost { &mut lost } else { &mut answered }.push((id, probe));
            }
        }
        self.probes_sent = answered.len() + lost.len() + questions;
        let sent = self.now;
        let waited = |time| Span {
            first: sent,
            last: sent + time,
        };
        for (id, probe) in answered {
            self.give(Input::Answered(id, probe, waited(Duration::from_millis(1))));
        }
        for (id, probe) in lost {
            self.give(Input::Lost(id, probe, waited(PROBE_PATIENCE)));
        }
    }

    pub fn brief(&self) -> Vec<(Cause, String)> {
        self.findings
            .iter()
            .map(|open| (open.symptom.cause, open.symptom.subject.to_string()))
            .collect()
    }

    #[track_caller]
    pub fn stays_quiet(&mut self, seconds: u64) {
        self.stays_quiet_while(seconds, |_| {});
    }

    #[track_caller]
    pub fn stays_quiet_while(&mut self, seconds: u64, mut happen: impl FnMut(&mut Self)) {
        for _ in 0..seconds {
            self.tick(&mut happen);
            assert_eq!(self.brief(), [], "a false alarm");
        }
    }

    #[track_caller]
    pub fn finds(&mut self, cause: Cause, subject: impl ToString) -> Symptom {
        self.finds_while(cause, subject, |_| {})
    }

    /// Asserts that nothing is found within the hold, and that only this finding then opens and
    /// stays. It must open within 5 s of the hold, or up to 3 s later on an idle link.
    #[track_caller]
    pub fn finds_while(
        &mut self,
        cause: Cause,
        subject: impl ToString,
        mut happen: impl FnMut(&mut Self),
    ) -> Symptom {
        let wanted = [(cause, subject.to_string())];
        self.stays_quiet_while(HOLD - 1, &mut happen);
        for _ in 0..9 {
            self.tick(&mut happen);
            assert!(
                self.findings.is_empty() || self.brief() == wanted,
                "{:?}",
                self.brief()
            );
        }
        for _ in 0..2 * HOLD {
            assert_eq!(self.brief(), wanted);
            self.tick(&mut happen);
        }
        self.findings[0].symptom.clone()
    }

    /// Asserts that nothing is found, and that after the hold the check stays `unknown` with a note
    /// that has these words.
    #[track_caller]
    pub fn doubts_while(&mut self, words: &str, mut happen: impl FnMut(&mut Self)) {
        self.stays_quiet_while(HOLD + 8, &mut happen);
        for _ in 0..4 * HOLD {
            self.stays_quiet_while(1, &mut happen);
            assert_eq!(self.state, State::Unknown, "{:?}", self.detail);
            assert!(
                self.detail.notes.concat().contains(words),
                "{:?}",
                self.detail
            );
        }
    }

    /// Starts a routed pod with the address `pod(0)`.
    pub fn start_pod(&mut self) {
        let far_end = Some(FarEnd {
            namespace: 1,
            index: POD_LINK,
        });
        self.apply(Change::Link(
            POD_LINK,
            Link {
                far_end,
                ..link("veth1", LinkKind::Other)
            },
        ));
        self.add_route(route(pod(0).into(), POD_LINK, None));
        self.give(Input::PodAddresses(POD_LINK, vec![pod(0).into()]));
    }

    /// There is one finding throughout, whatever its cause, and it keeps its start.
    #[track_caller]
    pub fn stays_open(&mut self, seconds: u64, since: Moment) {
        for _ in 0..seconds {
            self.tick(|_| {});
            assert_eq!(
                self.findings
                    .iter()
                    .map(|open| open.since)
                    .collect::<Vec<_>>(),
                [since]
            );
        }
    }

    /// No other finding opens on the way.
    #[track_caller]
    pub fn recovers(&mut self) {
        let before = self.brief();
        for _ in 0..HOLD + 5 {
            self.tick(|_| {});
            assert!(
                self.brief().iter().all(|open| before.contains(open)),
                "{before:?} became {:?}",
                self.brief()
            );
        }
        self.stays_quiet(2 * HOLD);
    }
}
