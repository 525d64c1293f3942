//! The metrics of the routing check. None has a series for each peer.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use strum::VariantArray;

use super::probes::Outcome;
use crate::base::net::Ifindex;
use crate::base::tables::{MAIN_TABLE, Route};
use crate::base::text::printable;
use crate::checks::routing::delivery::{self, Directions, Method, Reason, Volume};
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::{Observations, Question, WitnessChange};
use crate::checks::routing::topology::{Overlay, Transport};
use crate::contract::event::{Direction, Layer};
use crate::contract::peers::Health;
use crate::engine::settings::Settings;

const RTT_BUCKETS: [f64; 5] = [0.0005, 0.002, 0.01, 0.05, 0.25];
/// Devices past this many share one label. Overlays are named first.
const MAX_NAMED_DEVICES: usize = 8;
const OTHER_DEVICES: &str = "other";
const MAX_ADDRESSES: usize = 8;
const PEER_STATES: [Health; 3] = [Health::Ok, Health::Lost, Health::Unknown];

type Labels<const N: usize> = [(&'static str, String); N];
type Fixed<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    node: String,
    /// `device_labels` has the VXLAN devices, and `overlay_labels` the overlays of every transport.
    device_labels: BTreeMap<Ifindex, String>,
    overlay_labels: BTreeMap<Ifindex, String>,
    pub addresses: BTreeSet<IpAddr>,
    address_info: Family<Labels<2>, Gauge>,
    peers: Family<Labels<2>, Gauge>,
    packets: Family<Labels<2>, Counter>,
    bytes: Family<Labels<2>, Counter>,
    misses: Family<Labels<2>, Counter>,
    drops: Family<Fixed<1>, Counter>,
    connections: Family<Fixed<1>, Counter>,
    probes: Family<Fixed<2>, Counter>,
    rtts: Family<Fixed<1>, Histogram>,
    at_rest: Gauge,
    witness_up: Gauge,
    witnesses: Family<Fixed<1>, Gauge>,
}

fn labels(device: &str, name: &'static str, value: impl Into<&'static str>) -> Labels<2> {
    [("device", device.into()), (name, value.into().into())]
}

fn labels_of<'a>(
    devices: impl IntoIterator<Item = (Ifindex, &'a str)>,
) -> BTreeMap<Ifindex, String> {
    let mut labels = Vec::from_iter(devices);
    let past_the_limit = labels.iter_mut().skip(MAX_NAMED_DEVICES);
    past_the_limit.for_each(|it| it.1 = OTHER_DEVICES);
    labels.into_iter().map(|it| (it.0, it.1.into())).collect()
}

impl Metrics {
    pub fn register(registry: &mut Registry, settings: &Settings) -> Self {
        fn added<M: Metric + Clone>(
            registry: &mut Registry,
            name: &str,
            help: &str,
            metric: M,
        ) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut counters = |name, help| added(registry, name, help, Family::default());
        let packets = counters("vxlan_packets", "Inner frames on VXLAN devices");
        let bytes = counters(
            "vxlan_bytes",
            "Bytes of inner frames, as the device counts them",
        );
        let misses = counters(
            "misses",
            "Failed unicast resolutions (l3), and packets with no FDB entry (l2)",
        );
        let mut counters = |name, help| added(registry, name, help, Family::default());
        let drops = counters("drops", "Overlay packets that the kernel dropped");
        let connections = counters(
            "pod_connections",
            "TCP connections of this node's pods, by outcome",
        );
        let mut gauges = |name, help| added(registry, name, help, Family::default());
        let address_info = gauges(
            "node_address_info",
            "An address under which other nodes know this one",
        );
        let peers = gauges(
            "peers",
            "Peers on each device that carries pod traffic, by state",
        );
        let rtts: Family<_, _> = Family::new_with_constructor(|| Histogram::new(RTT_BUCKETS));
        let not_capturing = "1 while no packet program runs, as at rest";
        let metrics = Self {
            node: printable(&settings.node_name, 253),
            device_labels: BTreeMap::new(),
            overlay_labels: BTreeMap::new(),
            addresses: BTreeSet::new(),
            address_info,
            peers,
            packets,
            bytes,
            misses,
            drops,
            connections,
            probes: added(
                registry,
                "probes",
                "Probes sent to peers, by outcome",
                Family::default(),
            ),
            rtts: added(
                registry,
                "probe_rtt_seconds",
                "Round-trip times of probes",
                rtts,
            ),
            witness_up: added(
                registry,
                "witness_up",
                "1 while this node's witness runs and is used",
                Gauge::default(),
            ),
            witnesses: added(
                registry,
                "witnesses",
                "Other nodes' witnesses, by state",
                Family::default(),
            ),
            at_rest: added(registry, "packets_skimmed", not_capturing, Gauge::default()),
        };
        for reason in [
            Reason::NETFILTER,
            Reason::NO_FDB_ENTRY,
            Reason::REVERSE_PATH,
            Reason::CHECKSUM,
            Reason::UNKNOWN_VNI,
        ] {
            metrics.dropped(reason, 0);
        }
        for method in Method::VARIANTS {
            for result in ["ok", "lost"] {
                let _ = metrics
                    .probes
                    .get_or_create(&[("kind", method.into()), ("result", result)]);
            }
        }
        metrics
    }

    /// Starts the series of new devices at 0, and removes the series of devices that are gone.
    pub fn follow(&mut self, observations: &Observations) {
        let overlays = &observations.overlays;
        let mut devices =
            Vec::from_iter(observations.tables.vxlans().map(|it| (it.0, &*it.1.name)));
        devices.sort_by_key(|(index, _)| (!overlays.contains_key(index), *index));
        let before = std::mem::replace(&mut self.device_labels, labels_of(devices));
        let before = BTreeSet::from_iter(before.values());
        let now = BTreeSet::from_iter(self.device_labels.values());
        for &device in before.symmetric_difference(&now) {
            let by_direction = Direction::VARIANTS.iter().flat_map(|way| {
                [&self.packets, &self.bytes]
                    .map(|family| (family, labels(device, "direction", way)))
            });
            let by_layer = Layer::VARIANTS
                .iter()
                .map(|layer| (&self.misses, labels(device, "layer", layer)));
            for (family, labels) in by_direction.chain(by_layer) {
                if now.contains(device) {
                    let _ = family.get_or_create(&labels);
                } else {
                    family.remove(&labels);
                }
            }
        }

        let named = labels_of(overlays.values().map(|it| (it.index, it.name())));
        let before = std::mem::replace(&mut self.overlay_labels, named);
        let is_gone = |it: &&String| !self.overlay_labels.values().any(|kept| kept == *it);
        for device in before.values().filter(is_gone) {
            for state in PEER_STATES {
                self.peers.remove(&labels(device, "state", state));
            }
        }
        self.follow_addresses(observations);
        let is_at_rest = overlays.values().all(|it| it.capturing_since.is_none())
            && observations.pod_drops.capturing_since.is_none();
        self.at_rest.set(is_at_rest.into());
    }

    fn follow_addresses(&mut self, observations: &Observations) {
        let (tables, overlays) = (&observations.tables, observations.overlays.values());
        let uplink = |it: &Overlay| match it.transport {
            Transport::Direct => Some(it.index),
            tunnel => tunnel.uplink(),
        };
        let is_default = |it: &&Route| it.to.prefix_len() == 0 && it.table == MAIN_TABLE;
        let defaults = tables.routes.iter().filter(is_default);
        let mut uplinks = BTreeSet::from_iter(defaults.filter_map(Route::device));
        uplinks.extend(overlays.clone().filter_map(uplink));
        let on_uplinks = uplinks.into_iter().flat_map(|it| tables.addresses_on(it));
        let sources = overlays.filter_map(|it| it.transport.source());
        let addresses = sources.chain(on_uplinks.map(|it| it.addr()));
        let addresses = addresses.take(MAX_ADDRESSES).collect();

        let labels = |address: &IpAddr| {
            [
                ("node", self.node.clone()),
                ("address", address.to_string()),
            ]
        };
        for old in self.addresses.difference(&addresses) {
            self.address_info.remove(&labels(old));
        }
        for address in &addresses {
            self.address_info.get_or_create(&labels(address)).set(1);
        }
        self.addresses = addresses;
    }

    pub fn count_peers(&self, routing: &Routing) {
        self.witness_up
            .set(routing.observations.witnesses.own.is_some().into());
        for state in PEER_STATES {
            let count = routing.witnesses.iter().filter(|it| it.0 == state).count();
            self.witnesses
                .get_or_create(&[("state", state.into())])
                .set(count as i64);
        }
        for (device, state) in
            (self.overlay_labels.values()).flat_map(|it| PEER_STATES.map(|state| (it, state)))
        {
            let same_label = self.overlay_labels.iter().filter(|(_, it)| *it == device);
            let nodes = same_label.filter_map(|(index, _)| routing.nodes.get(index));
            let count = nodes.flatten().filter(|it| **it == state).count();
            (self.peers.get_or_create(&labels(device, "state", state))).set(count as i64);
        }
    }

    pub fn carried(&self, device: Ifindex, traffic: Directions<Volume>) {
        let Some(device) = self.device_labels.get(&device) else {
            return;
        };
        for (direction, volume) in [
            (Direction::Tx, traffic.outbound),
            (Direction::Rx, traffic.inbound),
        ] {
            let labels = labels(device, "direction", direction);
            self.packets.get_or_create(&labels).inc_by(volume.packets);
            self.bytes.get_or_create(&labels).inc_by(volume.bytes);
        }
    }

    pub fn missed(&self, device: Ifindex, layer: Layer, count: u64) {
        if let Some(device) = self.device_labels.get(&device) {
            self.misses
                .get_or_create(&labels(device, "layer", layer))
                .inc_by(count);
        }
    }

    pub fn connected(&self, outcome: delivery::Outcome, count: u64) {
        self.connections
            .get_or_create(&[("outcome", outcome.into())])
            .inc_by(count);
    }

    pub fn dropped(&self, reason: Reason, count: u64) {
        self.drops
            .get_or_create(&[("reason", reason.0)])
            .inc_by(count);
    }

    pub fn asked_witness(&self, change: &WitnessChange) {
        let (question, rtt) = match *change {
            WitnessChange::Answered(_, question, waited) => (question, Some(waited.length())),
            WitnessChange::Lost(_, question, _) => (question, None),
            _ => return,
        };
        match question {
            Question::Tcp => self.count_probe("witness_tcp", rtt),
            Question::Host => self.count_probe(Method::HostTcp.into(), rtt),
            Question::Udp(_) | Question::OneWay | Question::ForLoss => {
                self.count_probe("witness_udp", rtt)
            }
            Question::Daemon => {}
        }
    }

    pub fn probed(&self, Outcome { method, rtt }: Outcome) {
        self.count_probe(method.into(), rtt);
    }

    fn count_probe(&self, kind: &'static str, rtt: Option<Duration>) {
        let kind = ("kind", kind);
        self.probes
            .get_or_create(&[kind, ("result", if rtt.is_some() { "ok" } else { "lost" })])
            .inc();
        if let Some(rtt) = rtt {
            self.rtts.get_or_create(&[kind]).observe(rtt.as_secs_f64());
        }
    }
}
