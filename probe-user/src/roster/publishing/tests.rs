//! A watcher and a daemon in simulated time. The bytes are those of the real documents.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use fastrand::Rng;
use ipnet::IpNet;
use jiff::Timestamp;

use super::documents::{Meaning, Notice, Position, Whole, encode};
use super::publisher::{ENVELOPE_BYTES, Nodes, Publication, Publisher};
use crate::base::clock::Moment;
use crate::roster::pace::{Pace, STEP_BYTES};
use crate::roster::{Node, Plugin};
use crate::sys::kubernetes::watch::WATCH_SECONDS;

/// Of `ENVELOPE_BYTES`, the part outside the notice. The lab checks it on a real API server.
const OBJECT_BYTES: usize = ENVELOPE_BYTES - 300;

struct Simulation {
    random: Rng,
    second: u64,
    cluster: Nodes,
    publisher: Publisher,
    stored: Vec<u8>,
    /// One daemon, which stands for all.
    position: Option<Position>,
    known: Nodes,
    is_complete: bool,
    whole_reads: usize,
    writes: usize,
    /// What the API server sends to all daemons in each second, beside whole lists.
    sent: Vec<usize>,
}

impl Simulation {
    fn of(size: usize) -> Self {
        fastrand::seed(19480);
        let mut simulation = Self {
            random: Rng::with_seed(19480),
            second: 0,
            cluster: Nodes::new(),
            publisher: Publisher::after(None),
            stored: Vec::new(),
            position: None,
            known: Nodes::new(),
            is_complete: false,
            whole_reads: 0,
            writes: 0,
            sent: Vec::new(),
        };
        (0..size).for_each(|_| _ = simulation.join());
        simulation.tick();
        assert_eq!(simulation.known, simulation.cluster);
        simulation
    }

    fn address(&mut self) -> IpAddr {
        Ipv4Addr::from(0x0a00_0000 + self.random.u32(..1 << 24)).into()
    }

    /// Names, addresses and times are random, so that they compress badly.
    fn join(&mut self) -> String {
        let created = Timestamp::from_second(self.random.i64(1_700_000_000..1_730_000_000));
        let (name, created) = (self.random.u64(..1 << 52), created.unwrap());
        let name = format!("prod-general-purpose-{name:013x}");
        let node = Node {
            name: name.clone(),
            addresses: vec![self.address()],
            ranges: vec![IpNet::new(self.address(), 24).unwrap().trunc()],
            created,
            ready_since: Some(created + Duration::from_secs(self.random.u64(20..90))),
            plugin: Some(Plugin::Flannel),
            witness: vec![self.address()],
            ..Node::default()
        };
        self.cluster.insert(name.clone(), node);
        name
    }

    fn publish(&mut self) -> Option<Publication> {
        self.second += 1;
        let now = Moment::BOOT + Duration::from_secs(self.second);
        let next = self
            .publisher
            .next(&self.cluster, now, Timestamp::UNIX_EPOCH);
        let publication = next.unwrap()?;
        self.writes += 1 + usize::from(publication.whole.is_some());
        if let Some(whole) = &publication.whole {
            self.stored = whole.clone();
        }
        Some(publication)
    }

    fn tick(&mut self) {
        let Some(Publication { notice, .. }) = self.publish() else {
            return self.sent.push(0);
        };
        let bytes = notice.len().div_ceil(3) * 4 + OBJECT_BYTES;
        assert!(bytes <= STEP_BYTES, "{bytes}");
        self.sent.push(bytes * self.cluster.len());
        let notice = Notice::decode(&notice).unwrap();
        self.is_complete = notice.is_complete;
        let position = self.position.as_mut();
        match position.map_or(Meaning::Gap, |it| it.advance(notice.version, notice.step)) {
            Meaning::Unchanged | Meaning::Outdated => {}
            Meaning::Changed(changes) => {
                (self.known).extend(changes.nodes.into_iter().map(|it| (it.name.clone(), it)));
                changes
                    .removed
                    .iter()
                    .for_each(|it| _ = self.known.remove(it));
                for (name, witness) in changes.witnesses {
                    self.known.get_mut(&name).unwrap().witness = witness;
                }
            }
            Meaning::Gap => {
                let whole = Whole::decode(&self.stored).unwrap();
                self.position = Some(Position::of(&whole));
                self.known = Publisher::after(Some(whole)).published().clone();
                self.whole_reads += 1;
            }
        }
    }

    fn restart_watcher(&mut self) {
        self.publisher = Publisher::after(Some(Whole::decode(&self.stored).unwrap()));
    }

    /// Returns the seconds that it took.
    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> u64 {
        let began = self.second;
        while !is_done(self) {
            assert!(self.second < began + 1000);
            self.tick();
        }
        self.second - began
    }

    fn has_same_names(&self) -> bool {
        self.known.keys().eq(self.cluster.keys())
    }

    /// Bytes a second, in the busiest minute.
    fn peak_rate(&self) -> usize {
        let minutes = self.sent.windows(60).map(|it| it.iter().sum::<usize>());
        minutes.max().unwrap() / 60
    }
}

#[test]
fn five_thousand_nodes_at_rest_make_two_requests_a_second() {
    let mut simulation = Simulation::of(5000);
    (0..300).for_each(|_| simulation.tick());
    let mean_watch = (WATCH_SECONDS.start + WATCH_SECONDS.end) as f64 / 2.0;
    let requests = 5002.0 / mean_watch + simulation.writes as f64 / 300.0;
    let (rate, whole) = (simulation.peak_rate(), simulation.stored.len());
    println!("{requests:.2} requests and {rate} bytes a second; the list takes {whole} bytes");
    assert!(requests < 2.0 && rate < 300_000);
}

/// Every witness is replaced within 100 s, and Nodes come and go meanwhile.
#[test]
fn a_rollout_of_five_thousand_witnesses_stays_in_budget_and_delays_no_join() {
    let mut simulation = Simulation::of(5000);
    let mut names = Vec::from_iter(simulation.cluster.keys().cloned());
    simulation.random.shuffle(&mut names);
    let (mut slowest, mut ending) = (0, &names[..0]);
    for wave in names.chunks(500).chain([&[][..]]) {
        for name in ending.iter().skip(1) {
            let witness = vec![simulation.address()];
            simulation.cluster.get_mut(name).unwrap().witness = witness;
        }
        for name in wave {
            simulation.cluster.get_mut(name).unwrap().witness.clear();
        }
        ending = wave;
        wave.first().map(|it| simulation.cluster.remove(it));
        simulation.join();
        slowest = slowest.max(simulation.run_until(Simulation::has_same_names));
        assert!(simulation.is_complete);
    }
    simulation.run_until(|it| it.known == it.cluster);
    let (rate, seconds) = (simulation.peak_rate(), simulation.second);
    println!("{rate} bytes a second; joins took {slowest} s, and all witnesses {seconds} s");
    assert!(rate <= 5_000_000 && slowest <= 10 && seconds <= 300);
    assert_eq!(simulation.whole_reads, 1);
}

#[test]
fn five_hundred_nodes_that_join_at_once_are_known_in_ninety_seconds() {
    let mut simulation = Simulation::of(4500);
    (0..500).for_each(|_| _ = simulation.join());
    let first = simulation.run_until(|it| it.known.len() > 4500);
    assert!(!simulation.is_complete);
    let seconds = first + simulation.run_until(Simulation::has_same_names);
    println!("{seconds} s");
    assert!(seconds <= 90 && simulation.is_complete);
}

#[test]
fn a_watcher_that_dies_between_its_two_writes_makes_no_daemon_read_the_list() {
    let mut simulation = Simulation::of(10);
    simulation.join();
    simulation.publish().unwrap();
    simulation.join();
    simulation.restart_watcher();
    simulation.run_until(|it| it.known == it.cluster);
    simulation.restart_watcher();
    (0..20).for_each(|_| simulation.tick());
    assert_eq!(simulation.whole_reads, 1);
}

#[test]
fn a_daemon_that_misses_a_step_reads_the_list_at_the_next_heartbeat() {
    let mut simulation = Simulation::of(10);
    simulation.join();
    simulation.publish().unwrap();
    let seconds = simulation.run_until(|it| it.known == it.cluster);
    assert_eq!(
        (seconds, simulation.whole_reads),
        (Pace::of(10).heartbeat().as_secs(), 2)
    );
}

#[test]
fn a_damaged_list_is_refused() {
    let stored = Simulation::of(3).stored;
    let changes: [fn(&mut Vec<Node>); 2] = [|it| it[2].name += "\x1b[2J", |it| it.reverse()];
    for change in changes {
        let mut whole = Whole::decode(&stored).unwrap();
        change(&mut whole.nodes);
        assert!(Whole::decode(&encode(&whole).unwrap()).is_err());
    }
    for length in 0..stored.len() {
        assert!(Whole::decode(&stored[..length]).is_err(), "{length}");
    }
}
