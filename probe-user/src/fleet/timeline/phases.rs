//! One fault may go through several causes, as a node that boots answers ping before it has a tunnel.
//! It is named by the cause that it had for longest.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::contract::reading::lenient::Name;
use crate::contract::report::Cause;
use crate::fleet::claim::{Fault, grouped};
use crate::fleet::digest::Finding;

/// A cause that an incident had, until the next phase began.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Phase {
    #[schemars(with = "String")]
    pub cause: Name<Cause>,
    #[schemars(with = "String")]
    pub since: Timestamp,
}

/// Makes one finding of those of a node that took over from each other. They have one key and one
/// `since`, so only their ends tell when each took over.
pub fn joined(findings: Vec<Finding>, now: Timestamp) -> Vec<Finding> {
    let fault = |it: &Finding| {
        let key = it.course.as_ref().map(|it| it.key.clone());
        (it.since, it.class.check.clone(), key)
    };
    let faults = grouped(findings, fault).into_values();
    faults.filter_map(|it| longest(it, now)).collect()
}

fn longest(mut findings: Vec<Finding>, now: Timestamp) -> Option<Finding> {
    findings.sort_by_key(|it| it.closed().unwrap_or(Timestamp::MAX));
    let (mut start, closed) = (findings.first()?.since, findings.last()?.closed());
    let (mut phases, mut lengths) = (Vec::new(), Vec::new());
    for finding in &findings {
        let end = finding.closed().unwrap_or(now).max(start);
        phases.push((finding.class.cause.clone(), start));
        lengths.push(end.duration_since(std::mem::replace(&mut start, end)));
    }
    let total = |cause: &Name<Cause>| {
        let own = phases.iter().zip(&lengths).filter(|(it, _)| it.0 == *cause);
        own.map(|(_, length)| length.as_millis()).sum::<i128>()
    };
    let mut longest =
        (findings.into_iter()).max_by_key(|it| (total(&it.class.cause), it.text.is_some()))?;
    phases.dedup_by(|next, kept| next.0 == kept.0);
    let course = longest.course.get_or_insert_default();
    course.closed = closed;
    if phases.len() > 1 {
        course.phases = phases;
    }
    Some(longest)
}

/// As the node that names the root cause saw them. Empty if there was only one.
pub fn of(fault: &Fault<'_>) -> Vec<Phase> {
    let phases = fault.root.finding.course.iter().flat_map(|it| &it.phases);
    phases
        .cloned()
        .map(|(cause, since)| Phase { cause, since })
        .collect()
}
