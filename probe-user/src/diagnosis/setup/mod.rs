//! The rules of the `setup` check: why pods cannot start on this node.
//!
//! [`runtime`], [`files`] and [`pool`] have the causes that the node shows, even while no plugin
//! runs. [`calls`] has those that only calls show. A cause in the node hides all others.

mod calls;
mod files;
mod impact;
mod messages;
mod pool;
mod runtime;
mod trouble;
mod wording;

use std::time::Duration;

use super::{Assessment, Cause, Impact, Key, Symptom};
use crate::clock::{Moment, Span};
use crate::observe::setup::{Config, Setup, Start};
use crate::report::{Locus, WAITING_FOR_A_NETWORK};
use crate::text::{plural, roughly, some_of};
use trouble::Trouble;

const FILES: &str = "the node's files";

/// What every rule looks at.
struct View<'a> {
    setup: &'a Setup,
    /// The failing pods and the stalled calls, the best explained first.
    troubles: Vec<Trouble<'a>>,
    hold: Duration,
    now: Moment,
}

/// Something that keeps every pod from starting.
struct NodeFault {
    cause: Cause,
    seen: Span,
    subject: String,
    summary: String,
    evidence: Vec<String>,
    next: String,
}

pub fn assess(setup: &Setup, hold: Duration, now: Moment) -> Assessment {
    let Setup {
        pods, installation, ..
    } = setup;
    let view = View {
        setup,
        troubles: trouble::all(setup, hold, now),
        hold,
        now,
    };
    let mut symptoms = calls::symptoms(&view);
    // Each hides those before it, and waits out a hold of its own.
    let in_files = files::fault(&view);
    let unloaded = runtime::network_not_ready(&view).filter(|_| in_files.is_none());
    for (key, fault) in [
        ("the node's pool", pool::leaked_dry(&view)),
        ("the runtime's network", unloaded),
        (FILES, in_files),
        ("the runtime", runtime::runtime_down(&view)),
    ] {
        if let Some(fault) = fault {
            symptoms = vec![fault.symptom(&view, key, symptoms)];
        }
    }
    // A repair of the files is no all-clear until the runtime has loaded them.
    if let Some(unloaded) = symptoms
        .iter_mut()
        .find(|it| it.cause == Cause::NetworkNotReady)
    {
        unloaded.explains.push(Key::Named(FILES.into()));
    }
    let is_doubted = pods
        .doubted_since
        .is_some_and(|since| now.since(since) >= hold);
    let mut blind = Vec::from_iter(installation.blind.clone());
    if let Some(Config::Unreadable(reason)) = installation.config.as_ref().map(|it| &it.state) {
        blind.push(reason.clone());
    }
    let from_watch = setup
        .blind
        .iter()
        .filter(|it| installation.blind.as_ref() != Some(it));
    blind.extend(from_watch.cloned());
    Assessment {
        undecided: Vec::new(),
        summary: summary(&view, !symptoms.is_empty()),
        symptoms,
        seen_working: pods.last_start.is_some() && !is_doubted && !view.has_lost_kubelet(),
        notes: Vec::from_iter(files::note(&view).into_iter().chain(runtime::note(&view))),
        blind,
        grace_from: setup.node_since,
    }
}

impl<'a> View<'a> {
    fn start_after(&self, moment: Moment) -> Option<&'a Start> {
        let start = self.setup.pods.last_start.as_ref();
        start.filter(|start| start.time.first >= moment)
    }

    fn until_now(&self, first: Moment) -> Span {
        Span {
            first,
            last: self.now,
        }
    }

    /// A host that starts no pods needs none of the files.
    fn starts_pods(&self) -> bool {
        let failing = self.troubles.iter();
        let failing = failing.filter(|it| it.failing().is_some() && !it.is_outlived);
        self.setup.installation.kubelet.is_some()
            || trouble::persists(&failing.collect::<Vec<_>>(), self.hold)
    }

    fn has_lost_kubelet(&self) -> bool {
        let ended = self.setup.installation.kubelet_ended;
        ended
            .is_some_and(|ended| self.now >= ended + self.hold && self.start_after(ended).is_none())
    }

    fn queue_moves(&self) -> bool {
        trouble::queue_moves(self.setup, self.hold, self.now)
    }
}

impl NodeFault {
    fn symptom(mut self, view: &View<'_>, key: &str, hidden: Vec<Symptom>) -> Symptom {
        let troubles: Vec<_> = view.troubles.iter().collect();
        if let Some(lead) = troubles.first() {
            self.evidence
                .extend(wording::evidence(view, lead, &troubles));
        }
        let explained = troubles.iter().filter(|it| it.cause == self.cause);
        let first = explained.fold(self.seen.first, |first, it| first.min(it.seen.first));
        // Without its kubelet the node may be down on purpose: a finding stays, and none opens.
        let installation = &view.setup.installation;
        let ended = installation.kubelet_ended;
        let ended = ended.filter(|_| installation.kubelet.is_some());
        let last = ended.map_or(self.seen.last, |ended| ended.min(self.seen.last));
        let keys = |symptom: Symptom| symptom.explains.into_iter().chain([symptom.key]);
        Symptom {
            key: Key::Named(key.into()),
            explains: hidden.into_iter().flat_map(keys).collect(),
            seen: Span { first, last },
            impact: Impact::Failed,
            cause: self.cause,
            subject: self.subject,
            locus: Locus::Local,
            summary: self.summary,
            evidence: self.evidence,
            next: self.next,
        }
    }
}

fn summary(view: &View<'_>, has_symptom: bool) -> String {
    let Setup {
        pods, installation, ..
    } = view.setup;
    let mut parts = Vec::new();
    if let Some(ended) = installation
        .kubelet_ended
        .filter(|_| view.has_lost_kubelet())
    {
        let ago = roughly(view.now.since(ended));
        parts.push(format!("the kubelet ended {ago} ago"));
    }
    let blocked = trouble::waiting_pods(&view.troubles);
    if !blocked.is_empty() {
        parts.push(format!(
            "{} {WAITING_FOR_A_NETWORK} ({})",
            plural(blocked.len(), "pod"),
            some_of(&blocked)
        ));
    } else if let Some(since) = pods.doubted_since {
        parts.push(format!(
            "a call failed {} ago, and no pod has started since",
            roughly(view.now.since(since))
        ));
    }
    let queued = view.setup.calls.adding().count();
    if queued > 1 && view.queue_moves() {
        parts.push(format!("{queued} calls wait in a queue that moves"));
    }
    if let Some(start) = &pods.last_start {
        let (ago, slowest) = (
            roughly(view.now.since(start.time.last)),
            roughly(pods.slowest),
        );
        parts.push(format!(
            "{} started, the last {ago} ago, slowest {slowest}",
            plural(pods.started, "pod")
        ));
    }
    if !parts.is_empty() {
        return parts.join("; ");
    }
    match (installation.network(), &installation.kubelet) {
        (Some(network), Some(_)) if !has_symptom => {
            format!(
                "no pod was seen starting; {} and its plugins are in place",
                network.file.display()
            )
        }
        (_, None) if !has_symptom => "no kubelet runs here, and no pod was seen starting".into(),
        _ => "no pod was seen starting".into(),
    }
}

#[cfg(test)]
mod tests;
