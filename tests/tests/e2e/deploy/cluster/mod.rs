//! The tests that need helm, kubectl or kube-apiserver.

mod api_server;
mod chart;
mod image;
mod kubernetes;
mod node_object;
mod roster;
mod roster_cost;

use std::process::Command;

use netvitals_lab::{Outcome, Process};
use serde_json::Value;

use super::{documents, in_repository};

/// The chart with everything switched on.
const EVERYTHING: &str = "privileged=false,skipControlPlane=true,kubernetes.enabled=true,\
    kubernetes.taint=true,kubernetes.startupTaint=example.com/unproven,monitoring.podMonitor=true,\
    monitoring.prometheusRule=true,monitoring.dashboard=true,monitoring.labels.release=prometheus,\
    witness.networkPolicy=true";

fn helm_template(settings: &str) -> Outcome {
    Process::spawn(
        Command::new("helm")
            .args(["template", "netvitals", "--namespace=kube-system"])
            .args(["--set", settings])
            .arg(in_repository("deploy/chart")),
    )
    .wait()
}

/// The chart's object of that `kind` that belongs to the daemons.
#[track_caller]
fn rendered(kind: &str, settings: &str) -> Value {
    rendered_named(kind, "netvitals", settings)
}

#[track_caller]
fn rendered_named(kind: &str, name: &str, settings: &str) -> Value {
    let outcome = helm_template(settings);
    assert!(outcome.succeeded(), "{}", outcome.stderr);
    documents(&outcome.stdout)
        .into_iter()
        .find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
        .unwrap_or_else(|| panic!("the chart has no {kind} {name}"))
}
