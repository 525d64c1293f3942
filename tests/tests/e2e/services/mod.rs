//! The `services` check: each cause once, on real rules and real conntrack.

mod conntrack;
mod dns;
mod guest;
mod healthy;
mod incidents;
mod proxy;
mod way_out;

use netvitals_lab::services::{Backend, ServiceLab};
use netvitals_lab::{Cause, Check, Daemon, Node, Repeat, State, Subject};

/// A daemon that has only the pod's own traffic to go by.
fn busy(lab: &ServiceLab, node: &Node) -> (Daemon, Vec<Repeat>) {
    let (errands, probe) = (lab.errands(node), node.serve());
    probe.expect_state(Check::Services, State::Ok);
    (probe, errands)
}

/// A daemon on a node whose only pod is the witness.
fn idle(lab: &ServiceLab) -> (Daemon, Vec<netvitals_lab::Process>) {
    let (witnesses, probe) = (
        lab.lab.start_witnesses(),
        lab.client().serve_with_witnesses(),
    );
    probe.expect_state(Check::Services, State::Ok);
    (probe, witnesses)
}

/// The endpoints are read rightly, and the loss of all rules fails the node.
fn expect_rules_to_be_read(lab: &ServiceLab) {
    let (probe, _errands) = busy(lab, lab.client());
    probe.expect_metric("netvitals_dns_endpoints", 2.0..=2.0);
    lab.backend.flush(lab.client());
    probe.expect_only(Cause::ServiceRulesMissing, "kube-proxy");
    probe.expect_state(Check::Services, State::Failed);
    lab.sync(lab.client());
    probe.expect_clear();
}

fn expect_no_endpoints_to_be_named(lab: &mut ServiceLab) {
    let (probe, _witnesses) = idle(lab);
    let endpoints = std::mem::take(&mut lab.dns.endpoints);
    lab.sync_all();
    probe.expect_only(Cause::DnsNoEndpoints, Subject::Any);
    probe.expect_state(Check::Services, State::Degraded);
    lab.dns.endpoints = endpoints;
    lab.sync_all();
    probe.expect_clear();
}
