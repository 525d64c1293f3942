//! Turns this node's broken pods into symptoms, one for each thing to fix.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::fault::{Fault, FindingText, Gathered};
use super::{local_switch, outvote, pod_links, routed_pods};
use crate::base::clock::{Moment, Span};
use crate::base::text::{plural, some_of};
use crate::checks::routing::state::Observations;
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Impact, Key};

pub struct BrokenPod {
    pub address: IpAddr,
    pub since: Moment,
    pub cause: Cause,
    pub harm: Harm,
    pub text: FindingText,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// Something that all pods need is broken.
    Shared,
    OwnLink,
    /// The pod still reaches other nodes.
    Partial,
}

/// Returns whether any pod is broken.
pub fn judge(
    observations: &Observations,
    gathered: &mut Gathered,
    hold: Duration,
    now: Moment,
) -> bool {
    let broken = (pod_links::broken(observations))
        .chain(routed_pods::broken(observations))
        .chain(local_switch::broken(observations))
        .chain(pod_links::closed(observations));
    let (mut by_subject, mut cut_off) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    for pod in broken {
        // A route or rule may divert only some senders' packets.
        let pods_talk = || {
            pod.harm != Harm::Partial
                && pod.cause != Cause::RouteDiverted
                && outvote::of_pod(&observations.connections, pod.address, pod.since)
        };
        if gathered
            .unless_outvoted(Some(pod.fault(&[], now)), pods_talk)
            .is_some()
        {
            cut_off.extend((pod.harm != Harm::Partial).then_some(pod.address));
            by_subject
                .entry(pod.text.subject.clone())
                .or_default()
                .push(pod);
        }
    }
    let all = || {
        (observations.pods.iter().map(|it| it.address))
            .chain(observations.routed_pods.iter().map(|it| it.address))
            .chain(observations.switch.pods.iter().map(|it| it.address))
    };
    for (subject, alike) in &mut by_subject {
        alike.sort_by_key(|it| (it.harm, it.since, it.address));
        let of_family =
            Vec::from_iter(all().filter(|it| it.is_ipv6() == alike[0].address.is_ipv6()));
        let stops_all = of_family.iter().all(|it| cut_off.contains(it))
            && (of_family.len() > 1 || alike[0].harm == Harm::Shared);
        let impact = if stops_all {
            Impact::Failed
        } else {
            Impact::Degraded
        };
        let symptom = alike[0]
            .fault(alike, now)
            .symptom(Key::Named(format!("pods, by {subject}")), impact);
        // Every pod is briefly broken during setup. As symptoms, those moments would add up to the hold.
        match symptom.seen.length() >= hold {
            true => gathered.symptoms.push(symptom),
            false => gathered.brief.push(symptom),
        }
    }
    !by_subject.is_empty()
}

impl BrokenPod {
    /// It starts when the first of the pods that are broken `alike` was cut off.
    fn fault<'a>(&'a self, alike: &'a [Self], now: Moment) -> Fault<'a> {
        let first = alike
            .iter()
            .map(|it| it.since)
            .fold(self.since, Moment::min);
        Fault::new(
            self.cause,
            Locus::Local,
            Span { first, last: now },
            move || {
                let mut text = self.text.clone();
                text.summary.insert_str(0, "running pods are cut off: ");
                text.evidence
                    .insert(0, listing(alike.iter().map(|it| it.address)));
                text
            },
        )
    }
}

pub fn listing(pods: impl ExactSizeIterator<Item = IpAddr>) -> String {
    format!(
        "{} with a link here: {}",
        plural(pods.len(), "pod"),
        some_of(pods)
    )
}
