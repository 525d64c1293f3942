//! The metrics of the `etcd` check.

use std::collections::BTreeMap;
use std::time::Duration;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::checks::etcd::state::Certificate;
use crate::contract::event::ConnectResult;

/// The buckets separate the same zone, the same region, another region, and a retransmitted SYN.
/// Each bucket costs a series for each port, and a node's budget is 300 series.
const BUCKETS: [f64; 4] = [0.001, 0.01, 0.2, 1.5];

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Outcome {
    port: u16,
    result: &'static str,
}

pub struct Metrics {
    connects: Family<Outcome, Counter>,
    durations: Family<[(&'static str, u16); 1], Histogram>,
    expiries: Family<[(&'static str, &'static str); 1], Gauge>,
}

impl Metrics {
    pub fn register(registry: &mut Registry, ports: &[u16]) -> Self {
        let metrics = Self {
            connects: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
            expiries: Family::default(),
        };
        registry.register(
            "etcd_connects",
            "Connects to etcd's ports, by outcome",
            metrics.connects.clone(),
        );
        let help = "Time that successful connects to etcd's ports took";
        registry.register(
            "etcd_connect_duration_seconds",
            help,
            metrics.durations.clone(),
        );
        registry.register(
            "etcd_certificate_remaining_seconds",
            "Time until a certificate of etcd or of its API server expires; negative once it has",
            metrics.expiries.clone(),
        );
        for &port in ports {
            ConnectResult::VARIANTS
                .iter()
                .for_each(|&result| metrics.count(port, result, 0));
        }
        metrics
    }

    pub fn count(&self, port: u16, result: ConnectResult, connects: u64) {
        self.connects
            .get_or_create(&Outcome {
                port,
                result: result.into(),
            })
            .inc_by(connects);
    }

    /// If several certificates have the same role, the earliest expiry is reported.
    pub fn set_expiries(&self, certificates: &[Certificate]) {
        let now = jiff::Timestamp::now();
        let mut least = BTreeMap::new();
        for certificate in certificates {
            let left = certificate.expires.duration_since(now).as_secs();
            let known = least.entry(certificate.role).or_insert(left);
            *known = left.min(*known);
        }
        self.expiries.clear();
        for (role, left) in least {
            self.expiries
                .get_or_create(&[("certificate", role.into())])
                .set(left);
        }
    }

    /// A port's histogram is created at its first connect, since most nodes never connect to etcd.
    pub fn time(&self, port: u16, took: Duration) {
        self.durations
            .get_or_create(&[("port", port)])
            .observe(took.as_secs_f64());
    }
}
