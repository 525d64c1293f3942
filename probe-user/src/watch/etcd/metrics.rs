//! The metrics of the `etcd` check.

use std::time::Duration;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::event::ConnectResult;

/// From loopback, through one zone and one continent, to a SYN that had to be sent again.
const BUCKETS: [f64; 6] = [0.0005, 0.002, 0.01, 0.05, 0.25, 1.5];

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Outcome {
    port: u16,
    result: &'static str,
}

pub struct Metrics {
    connects: Family<Outcome, Counter>,
    durations: Family<[(&'static str, u16); 1], Histogram>,
}

impl Metrics {
    pub fn register(registry: &mut Registry, ports: &[u16]) -> Self {
        let metrics = Self {
            connects: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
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

    /// A port's histogram appears with its first connect: most nodes never make one.
    pub fn time(&self, port: u16, took: Duration) {
        self.durations
            .get_or_create(&[("port", port)])
            .observe(took.as_secs_f64());
    }
}
