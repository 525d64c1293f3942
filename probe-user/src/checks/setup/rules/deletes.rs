//! A plugin that fails every DEL. The kubelet makes no new sandbox for a pod until it has stopped
//! the old sandbox, so no ADD shows the fault.

use std::collections::BTreeSet;

use super::hints::{self, Hints};
use super::{View, wording};
use crate::base::clock::Span;
use crate::base::text::{plural, some_of};
use crate::checks::setup::state::FailingPod;
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Impact, Key, Symptom};

/// One pod whose DEL fails may be at fault itself.
const MIN_PODS: usize = 2;

pub fn symptoms(view: &View<'_>) -> Vec<Symptom> {
    let retried = view
        .setup
        .pods
        .log
        .failed_dels()
        .filter(|it| it.was_retried());
    let plugins = BTreeSet::from_iter(retried.clone().map(|it| &it.latest.plugin));
    let of_plugin =
        |plugin: &String| Vec::from_iter(retried.clone().filter(|it| it.latest.plugin == *plugin));
    plugins
        .into_iter()
        .filter_map(|plugin| symptom(view, &of_plugin(plugin)))
        .collect()
}

fn symptom(view: &View<'_>, pods: &[&FailingPod]) -> Option<Symptom> {
    let mut onsets = Vec::from_iter(pods.iter().map(|it| it.first_attempt));
    onsets.sort_unstable();
    let latest = &pods.iter().max_by_key(|it| it.latest.time.last)?.latest;
    let seen = Span {
        first: *onsets.get(MIN_PODS - 1)?,
        last: latest.time.last,
    };
    let hints = Hints::of(pods.iter().copied());
    let blocks_all = hints::blames_node(latest.hint.as_ref().filter(|_| hints.is_shared(latest)))
        && view.start_after(seen.first).is_none();
    let plugin = &latest.plugin;
    let why = latest
        .message
        .clone()
        .unwrap_or_else(|| format!("it {} with no message", latest.exit));
    let attempts = pods
        .iter()
        .map(|it| it.attempts)
        .fold(0, u32::saturating_add);
    let mut evidence = wording::failure(latest, false);
    evidence.push(format!(
        "{} of {} failed, and none has succeeded since: {}",
        plural(attempts, "DEL"),
        plural(pods.len(), "pod"),
        some_of(pods.iter().map(|it| &it.latest.pod))
    ));
    (seen.length() >= view.hold).then(|| Symptom {
        key: Key::Named(plugin.clone()),
        explains: Vec::new(),
        seen,
        impact: if blocks_all {
            Impact::Failed
        } else {
            Impact::Degraded
        },
        cause: Cause::CniFailing,
        subject: plugin.as_str().into(),
        locus: Locus::Local,
        summary: format!(
            "{plugin} fails every DEL, so these pods can neither end nor start again: {why}"
        ),
        evidence,
        next: format!("read {}; {}", wording::AGENT_LOG, wording::TRACE),
        is_one_way: false,
        next_per_peer: None,
    })
}
