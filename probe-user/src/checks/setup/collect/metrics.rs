//! The metrics of the `setup` check.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::checks::setup::state::{FailedSyscall, Pool};
use crate::contract::event::{CniResult, Verb};

/// The buckets separate a local plugin, a plugin that asks an agent or the API server, and a
/// timeout.
const BUCKETS: [f64; 4] = [0.1, 0.5, 2.5, 15.0];
/// Plugins past this many share the label [`OTHER`].
const MAX_PLUGINS: usize = 12;
/// Each histogram is seven series, so only this many pairs of plugin and command get their own.
const MAX_HISTOGRAMS: usize = 6;
const MAX_LABEL: usize = 48;
const MAX_SYSCALL_ERRORS: usize = 48;
const OTHER: &str = "other";

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct DurationLabels {
    plugin: String,
    command: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct CallLabels {
    plugin: String,
    command: &'static str,
    result: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct SyscallError {
    syscall: &'static str,
    errno: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct PoolName {
    network: String,
    family: &'static str,
}

pub struct Metrics {
    free_addresses: Family<PoolName, Gauge<f64, AtomicU64>>,
    pools: Vec<PoolName>,
    calls: Family<CallLabels, Counter>,
    durations: Family<DurationLabels, Histogram>,
    oldest_call: Gauge<f64, AtomicU64>,
    syscall_errors: Family<SyscallError, Counter>,
    plugins: HashSet<String>,
    timed: HashSet<DurationLabels>,
    errors: HashSet<SyscallError>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            free_addresses: Family::default(),
            pools: Vec::new(),
            calls: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
            oldest_call: Gauge::default(),
            syscall_errors: Family::default(),
            plugins: HashSet::new(),
            timed: HashSet::new(),
            errors: HashSet::new(),
        };
        let help = "Calls of CNI plugins by the runtime, by outcome";
        registry.register("cni_calls", help, metrics.calls.clone());
        let help = "Time that ADD, DEL and CHECK calls took";
        registry.register("cni_call_duration_seconds", help, metrics.durations.clone());
        let help = "Age of the oldest CNI call that still runs, or 0";
        registry.register(
            "cni_oldest_call_age_seconds",
            help,
            metrics.oldest_call.clone(),
        );
        let help = "Failed syscalls that explain failed CNI calls";
        registry.register("cni_syscall_errors", help, metrics.syscall_errors.clone());
        let help = "Addresses that host-local can still give to pods";
        registry.register("ipam_free_addresses", help, metrics.free_addresses.clone());
        metrics
    }

    /// A pod needs an address from every pool. So for each family, the pool with the fewest free
    /// addresses is reported.
    pub fn set_free_addresses(&mut self, pools: &[Pool]) {
        let mut fewest_free_first: Vec<_> = pools.iter().collect();
        fewest_free_first.sort_by_key(|pool| pool.free);
        let earlier = std::mem::take(&mut self.pools);
        for pool in fewest_free_first {
            let is_ipv4 = pool.ranges.iter().any(|range| range.first.is_ipv4());
            let name = PoolName {
                network: label(&pool.network),
                family: if is_ipv4 { "ipv4" } else { "ipv6" },
            };
            if !self.pools.contains(&name) {
                let gauge = self.free_addresses.get_or_create_owned(&name);
                gauge.set(pool.free as f64);
                self.pools.push(name);
            }
        }
        for gone in earlier.iter().filter(|name| !self.pools.contains(name)) {
            self.free_addresses.remove(gone);
        }
    }

    /// Starts a plugin's counters at 0 if it is new, and returns its label.
    pub fn register_plugin(&mut self, plugin: &str) -> String {
        let label = label(plugin);
        if self.plugins.contains(&label) {
            return label;
        }
        if self.plugins.len() == MAX_PLUGINS {
            return OTHER.into();
        }
        self.plugins.insert(label.clone());
        for verb in [Verb::Add, Verb::Del] {
            for &result in CniResult::VARIANTS {
                self.add(label.clone(), verb, result, 0);
            }
        }
        label
    }

    pub fn count_call(&mut self, plugin: &str, verb: Verb, result: CniResult, took: Duration) {
        let plugin = self.register_plugin(plugin);
        // Histograms for STATUS and the other commands would double the number of series.
        if matches!(verb, Verb::Add | Verb::Del | Verb::Check) {
            let mut labels = DurationLabels {
                plugin: plugin.clone(),
                command: verb.into(),
            };
            if !admit(&mut self.timed, &labels, MAX_HISTOGRAMS) {
                labels.plugin = OTHER.into();
            }
            self.durations
                .get_or_create(&labels)
                .observe(took.as_secs_f64());
        }
        self.add(plugin, verb, result, 1);
    }

    pub fn count_syscall(&mut self, failed: &FailedSyscall) {
        let mut error = SyscallError {
            syscall: failed.name.into(),
            errno: failed.errno.to_string(),
        };
        if !admit(&mut self.errors, &error, MAX_SYSCALL_ERRORS) {
            error.errno = OTHER.into();
        }
        self.syscall_errors.get_or_create(&error).inc();
    }

    pub fn set_oldest_call(&self, age: Duration) {
        self.oldest_call.set(age.as_secs_f64());
    }

    fn add(&self, plugin: String, verb: Verb, result: CniResult, calls: u64) {
        let outcome = CallLabels {
            plugin,
            command: verb.into(),
            result: result.into(),
        };
        self.calls.get_or_create(&outcome).inc_by(calls);
    }
}

fn label(name: &str) -> String {
    let plain = |it: char| {
        if it.is_ascii_alphanumeric() || "-.".contains(it) {
            it
        } else {
            '_'
        }
    };
    name.chars().take(MAX_LABEL).map(plain).collect()
}

/// Remembers up to `limit` sets of labels. Returns whether `labels` are among them.
fn admit<T: Clone + Eq + Hash>(seen: &mut HashSet<T>, labels: &T, limit: usize) -> bool {
    seen.contains(labels) || (seen.len() < limit && seen.insert(labels.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::metrics::render;

    #[test]
    fn plugin_names_are_plain_and_capped() {
        let mut registry = Registry::default();
        let mut metrics = Metrics::register(&mut registry);
        for number in 0..1000 {
            metrics.count_call(
                &format!("a\"}}\\{number}"),
                Verb::Add,
                CniResult::Ok,
                Duration::ZERO,
            );
        }
        let page = render(&registry).unwrap();
        assert_eq!(page.matches("_seconds_count").count(), MAX_HISTOGRAMS + 1);
        assert!(
            page.contains(r#"{plugin="a___0",command="ADD",result="ok"} 1"#),
            "{page}"
        );
        assert!(
            page.contains(r#"{plugin="other",command="ADD",result="ok"} 988"#),
            "{page}"
        );
    }
}
