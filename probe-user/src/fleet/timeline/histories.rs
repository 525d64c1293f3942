//! Merges all the histories of each node into one.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::phases;
use crate::contract::history::backdrop::Backdrop;
use crate::contract::reading::merge_histories::{Period, merge};
use crate::fleet::digest::Finding;
use crate::fleet::member::{STALE_AFTER, is_same_host};
use crate::fleet::{Digest, Gathered};

impl Period for Finding {
    fn name(&self) -> (String, String) {
        (self.class.cause.to_string(), self.subject.to_string())
    }

    fn times(&mut self) -> (&mut Timestamp, &mut Option<Timestamp>) {
        let course = self.course.get_or_insert_default();
        (&mut self.since, &mut course.closed)
    }
}

impl Digest {
    /// Whether it had more findings than are kept of one file.
    pub fn lacks_findings(&self) -> bool {
        self.has_omitted
    }
}

impl Gathered {
    /// A newer report replaces an older one, but a newer history only adds to it.
    pub fn merge_histories(&mut self) {
        let mut by_name = BTreeMap::<String, Vec<Vec<Digest>>>::new();
        self.reports.sort_by_key(|it| it.time);
        for history in self.reports.drain(..) {
            let hosts = by_name.entry(history.node.clone()).or_default();
            let is_its_host =
                |host: &&mut Vec<Digest>| host.iter().all(|it| is_same_host(&history, it));
            match hosts.iter_mut().find(is_its_host) {
                Some(host) => host.push(history),
                None => hosts.push(vec![history]),
            }
        }
        self.reports = by_name.into_values().flatten().filter_map(one_of).collect();
        let newest = self.reports.iter().map(|it| it.time).max();
        for history in &mut self.reports {
            // What was open in an old copy is not known to be open now.
            if newest.is_some_and(|it| it.duration_since(history.time) > STALE_AFTER) {
                for finding in &mut history.findings {
                    finding.times().1.get_or_insert(history.time);
                }
            }
            history.findings = phases::joined(std::mem::take(&mut history.findings), history.time);
        }
    }
}

/// `histories` are one host's, the oldest first.
fn one_of(mut histories: Vec<Digest>) -> Option<Digest> {
    let findings = histories.iter_mut();
    let findings = findings.map(|it| (it.time, std::mem::take(&mut it.findings)));
    let findings = merge(findings.collect());
    let mut backdrop = Backdrop::default();
    (histories.iter_mut()).for_each(|it| backdrop.join(std::mem::take(&mut it.backdrop)));
    let mut newest = histories.pop()?;
    let mut identities = histories.into_iter().map(|it| it.identity);
    if newest.identity.addresses.is_empty()
        && let Some(identity) = identities.rfind(|it| !it.addresses.is_empty())
    {
        newest.identity = identity;
    }
    Some(Digest {
        findings,
        backdrop,
        ..newest
    })
}
