//! The rules of the `setup` check: why pods cannot start on this node.
//!
//! [`files`] has the causes that the node's files show, even while no plugin runs. [`calls`] has
//! those that only calls show. A cause in the files hides all others.

mod calls;
mod files;
mod messages;
mod trouble;
mod wording;

use std::time::Duration;

use super::Assessment;
use crate::clock::Moment;
use crate::observe::setup::{Config, Setup};
use crate::text::{plural, roughly, some_of};
use trouble::Trouble;

/// What every rule looks at.
struct View<'a> {
    setup: &'a Setup,
    /// The failing pods and the stalled calls, the best explained first.
    troubles: Vec<Trouble<'a>>,
    hold: Duration,
    now: Moment,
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
    if let Some(mut root) = files::symptom(&view) {
        root.explains = symptoms.into_iter().map(|symptom| symptom.key).collect();
        symptoms = vec![root];
    }
    let is_doubted = pods
        .doubted_since
        .is_some_and(|since| now.since(since) >= hold);
    let mut blind = Vec::from_iter(installation.blind.clone());
    if let Some(Config::Unreadable(reason)) = installation.config.as_ref().map(|it| &it.state) {
        blind.push(reason.clone());
    }
    Assessment {
        undecided: Vec::new(),
        summary: summary(&view, !symptoms.is_empty()),
        symptoms,
        seen_working: pods.last_start.is_some() && !is_doubted,
        notes: files::note(&view).into_iter().collect(),
        blind,
        grace_from: installation.kubelet.as_ref().map(|kubelet| kubelet.started),
    }
}

fn summary(view: &View<'_>, has_symptom: bool) -> String {
    let Setup {
        pods, installation, ..
    } = view.setup;
    let mut parts = Vec::new();
    let blocked = trouble::pods(&view.troubles);
    if !blocked.is_empty() {
        parts.push(format!(
            "{} waiting for a network ({})",
            plural(blocked.len(), "pod"),
            some_of(&blocked)
        ));
    } else if let Some(since) = pods.doubted_since {
        parts.push(format!(
            "a call failed {} ago, and no pod has started since",
            roughly(view.now.since(since))
        ));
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
