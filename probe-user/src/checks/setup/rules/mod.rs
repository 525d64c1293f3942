//! The rules of the `setup` check: why pods cannot start on this node. They only read the state, do
//! no I/O, and may not import `collect`.
//!
//! [`runtime`], [`files`] and [`pool`] have the causes that the node shows, even while no plugin
//! runs. [`calls`] has the causes that only calls show. A cause in the node hides all others.

mod agent_pool;
mod blocked;
mod calls;
mod deletes;
mod files;
mod hints;
mod impact;
mod pool;
mod runtime;
mod wording;

use std::cmp::Reverse;
use std::time::Duration;

use self::blocked::BlockedPod;
use super::state::{Config, Setup, Start};
use crate::base::clock::{Moment, Span};
use crate::base::text::{plural, roughly, some_of};
use crate::contract::report::{Cause, Locus, WaitingPods};
use crate::engine::assessment::{Assessment, Impact, Key, Symptom};

/// A kubelet retries each waiting pod within this time.
pub const KUBELET_RETRY: Duration = Duration::from_secs(17);
const FILES: &str = "the node's files";

/// What every rule looks at.
struct View<'a> {
    setup: &'a Setup,
    /// The failing pods and the stalled calls, the best explained first.
    blocked: Vec<BlockedPod<'a>>,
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
        blocked: blocked::all(setup, hold, now),
        hold,
        now,
    };
    let (mut symptoms, mut brief) = calls::symptoms(&view);
    for symptom in deletes::symptoms(&view) {
        if symptoms.iter().all(|it| it.key != symptom.key) {
            symptoms.push(symptom);
        }
    }
    let in_files = files::fault(&view);
    let unloaded = runtime::network_not_ready(&view).filter(|_| in_files.is_none());
    let node_faults = [
        ("the runtime", runtime::runtime_down(&view)),
        (FILES, in_files),
        ("the runtime's network", unloaded),
        ("the node's pool", pool::exhausted_by_leaks(&view)),
    ];
    let mut node_faults = Vec::from_iter(
        node_faults
            .into_iter()
            .filter_map(|(key, fault)| Some(fault?.symptom(&view, key))),
    );
    // Each node fault hides the symptoms of lower precedence, and has its own hold.
    node_faults.sort_by_key(|it| Reverse(it.cause.precedence()));
    for mut root in node_faults {
        root.absorb_explained(&mut symptoms);
        brief.clear();
        symptoms.push(root);
    }
    for symptom in symptoms
        .iter_mut()
        .filter(|it| it.cause == Cause::IpamExhausted)
    {
        pool::name_first_cause(&view, symptom);
    }
    // After a repair of the files, keep their finding open until the runtime has loaded them.
    if let Some(unloaded) = symptoms
        .iter_mut()
        .find(|it| it.cause == Cause::NetworkNotReady)
    {
        unloaded.explains.push(Key::Named(FILES.into()));
    }
    let has_unresolved_failure = pods
        .unresolved_failure_since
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
    let waiting_pods = WaitingPods::of(blocked::waiting_pods(&view.blocked));
    Assessment {
        certain: Vec::new(),
        undecided: Vec::new(),
        doubt: (view.is_every_sandbox_torn_down() && pods.teardowns.stuck_pods().next().is_some())
            .then(|| "pods get their network, and none starts".into()),
        time_to_look: view.time_to_look(),
        summary: summary(&view, waiting_pods.as_ref(), !symptoms.is_empty()),
        peers: None,
        waiting_pods,
        symptoms,
        brief,
        still_working: Vec::new(),
        seen_working: (pods.last_start.is_some() || view.setup.witness_started.is_some())
            && !has_unresolved_failure
            && !view.has_lost_kubelet()
            && !view.is_every_sandbox_torn_down(),
        notes: Vec::from_iter(files::note(&view).into_iter().chain(runtime::note(&view))),
        blind,
        grace_from: setup.node_since,
        stopped_agent: None,
        round_trip: None,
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

    /// Whether this host tries to start pods. If not, it needs no CNI files.
    fn starts_pods(&self) -> bool {
        let failing = self.blocked.iter();
        let failing = failing.filter(|it| it.failing().is_some() && !it.another_has_started);
        self.setup.installation.kubelet.is_some()
            || blocked::persists(&failing.collect::<Vec<_>>(), self.hold)
    }

    /// How long to watch before trusting a quiet node. A stuck pod shows only at its next attempt,
    /// and has failed for the hold only some attempts later.
    fn time_to_look(&self) -> Duration {
        if self.setup.pods.last_start.is_some() {
            Duration::ZERO
        } else if !self.blocked.is_empty() {
            2 * KUBELET_RETRY + self.hold
        } else if self.setup.installation.kubelet.is_some() {
            KUBELET_RETRY
        } else {
            Duration::ZERO
        }
    }

    fn has_lost_kubelet(&self) -> bool {
        let ended = self.setup.installation.kubelet_ended;
        ended
            .is_some_and(|ended| self.now >= ended + self.hold && self.start_after(ended).is_none())
    }

    /// A single pod whose sandboxes are torn down is at fault itself, unless no other pod was seen.
    fn is_every_sandbox_torn_down(&self) -> bool {
        let pods = &self.setup.pods;
        let stuck = pods.teardowns.stuck_since_last_start();
        stuck > 1 || (stuck == 1 && pods.started == 1)
    }

    fn queue_moves(&self) -> bool {
        blocked::queue_moves(self.setup, self.hold, self.now)
    }
}

impl NodeFault {
    fn symptom(mut self, view: &View<'_>, key: &str) -> Symptom {
        let blocked: Vec<_> = view.blocked.iter().collect();
        if let Some(lead) = blocked.first() {
            self.evidence
                .extend(wording::evidence(view, lead, &blocked));
        }
        let explained = blocked.iter().filter(|it| it.cause == self.cause);
        let first = explained.fold(self.seen.first, |first, it| first.min(it.seen.first));
        // Without its kubelet, the node may be down on purpose. Keep open findings, but open no
        // more.
        let installation = &view.setup.installation;
        let ended = installation.kubelet_ended;
        let ended = ended.filter(|_| installation.kubelet.is_some());
        let last = ended.map_or(self.seen.last, |ended| ended.min(self.seen.last));
        Symptom {
            key: Key::Named(key.into()),
            explains: Vec::new(),
            seen: Span { first, last },
            impact: Impact::Failed,
            cause: self.cause,
            subject: self.subject.into(),
            locus: Locus::Local,
            summary: self.summary,
            evidence: self.evidence,
            next: self.next,
            is_one_way: false,
            next_per_peer: None,
        }
    }
}

fn summary(view: &View<'_>, waiting: Option<&WaitingPods>, has_symptom: bool) -> String {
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
    if let Some(waiting) = waiting {
        parts.push(waiting.to_string());
    } else if let Some(since) = pods.unresolved_failure_since {
        parts.push(format!(
            "a call failed {} ago, and no pod has started since",
            roughly(view.now.since(since))
        ));
    }
    let torn_down = Vec::from_iter(pods.teardowns.stuck_pods());
    if !torn_down.is_empty() {
        parts.push(format!(
            "{} cannot start ({}): each ADD works, and the runtime then takes the sandbox down; `kubectl describe pod` says why",
            plural(torn_down.len(), "pod"),
            some_of(&torn_down)
        ));
    }
    let queued = view.setup.calls.adding().count();
    if queued > 1 && view.queue_moves() {
        parts.push(format!("{queued} calls wait in a queue that moves"));
    }
    // The last start may be a sandbox that was torn down.
    if let Some(start) = pods.last_start.as_ref().filter(|_| torn_down.is_empty()) {
        let (ago, slowest) = (
            roughly(view.now.since(start.time.last)),
            roughly(pods.slowest),
        );
        parts.push(format!(
            "{} started, the last {ago} ago, slowest {slowest}",
            plural(pods.started, "pod")
        ));
    }
    if let Some(began) = view
        .setup
        .witness_started
        .filter(|_| pods.last_start.is_none())
    {
        parts.push(format!(
            "the witness's pod started {} ago",
            roughly(view.now.since(began))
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
