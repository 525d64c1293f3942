//! blackbox_exporter in a node's pod, asked for TCP and DNS probes as Prometheus would ask.

use std::net::SocketAddr;
use std::time::Duration;

use netvitals_lab::{Host, Process, Repeat, http, repeat, wait_until};

use super::daemon::local;

pub const PORT: u16 = 9115;
const MODULES: &str = "modules:
  tcp: {prober: tcp, tcp: {preferred_ip_protocol: ip4}}
  dns: {prober: dns, dns: {preferred_ip_protocol: ip4, query_type: A, query_name: kubernetes.default.svc.cluster.local}}
";

pub fn start(pod: &Host) -> Process {
    pod.write("/run/blackbox.yml", MODULES);
    let process = pod.spawn(&[
        "prometheus-blackbox-exporter",
        "--config.file=/run/blackbox.yml",
    ]);
    wait_until("blackbox_exporter answers", || {
        http::get(pod, local(PORT), "/").is_ok()
    });
    process
}

/// Probes each of `targets` once in every `period`, with the module that goes with it.
#[must_use = "the probes stop when this is dropped"]
pub fn keep_probing(
    pod: &Host,
    targets: Vec<(&'static str, SocketAddr)>,
    period: Duration,
) -> Repeat {
    let pod = pod.clone();
    repeat(period, move || {
        for (module, target) in &targets {
            let path = format!("/probe?module={module}&target={target}");
            let page = http::get(&pod, local(PORT), &path).expect("it answers");
            assert!(page.body.contains("probe_success 1"), "{path} failed");
        }
    })
}
