//! Compares this node's pods with the range that its Node declares.

use crate::base::clock::{Moment, Span};
use crate::base::text::{plural, some_of};
use crate::checks::routing::explain::fault::{Fault, FindingText};
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::roster::Member;
use crate::contract::report::{Cause, Locus, Subject};
use crate::engine::assessment::{Impact, Key, Symptom};
use crate::roster::Plugin;

/// The Node was recreated with another `podCIDR`, and flannel here still uses the old range. Other
/// plugins may ignore `podCIDR`, and so does a flannel that keeps its leases in etcd.
pub fn symptom(observations: &Observations, now: Moment) -> Option<Symptom> {
    let roster = &observations.roster;
    let (subnet, since) = roster.stale_subnet?;
    let has_flannel = |it: &Member| it.node.plugin == Some(Plugin::Flannel);
    let is_confirmed = roster.is_newer_than(Some(since));
    let pods = observations.pods.iter().map(|pod| pod.address);
    let pods = Vec::from_iter(pods.filter(|it| subnet.contains(it)));
    // A recreated Node has no annotation until flannel here restarts, so any Node's annotation
    // counts.
    if !is_confirmed || pods.is_empty() || !roster.members().iter().any(has_flannel) {
        return None;
    }
    // An earlier network plugin may have left the file and the annotations behind.
    let lease = observations.flannel.as_ref()?;
    if lease.agent.is_none() && !observations.overlays.values().any(|it| lease.is_of(it)) {
        return None;
    }

    let ranges = some_of(roster.own_ranges());
    let text = || {
        FindingText {
        subject: Subject::Range(subnet),
        summary: format!(
            "this node's pods are in {subnet}, but its Node has {ranges}, so other nodes do not route them here"
        ),
        evidence: vec![
            format!("flannel's subnet file has {subnet}, as it does when the Node was deleted and made anew"),
            format!("{} with a link here: {}", plural(pods.len(), "pod"), some_of(&pods)),
        ],
        next: "restart flannel's pod on this node; then drain the node, delete the pods' bridge and the leases in /var/lib/cni/networks, and uncordon it".into(),
    }
    };
    let seen = Span {
        first: since,
        last: now,
    };
    let fault = Fault::new(Cause::PodRangeMismatch, Locus::Local, seen, text);
    Some(fault.symptom(Key::Named("the Node's range".into()), Impact::Failed))
}
