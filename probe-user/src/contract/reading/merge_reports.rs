//! Merges the report of a short `check` with that of the node's daemon.

use std::net::SocketAddr;

use serde::{Deserialize, Deserializer, Serialize};

use super::lenient::{self, AnyReport, Name};
use crate::contract::report::{Cause, Check, State};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DaemonReport {
    pub address: SocketAddr,
    /// Whether its hold is short enough for it to show a new fault before the watch ends.
    pub is_prompt: bool,
    #[serde(deserialize_with = "untrusted")]
    pub report: AnyReport,
}

/// How much a report knows about one check, the least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Knowledge {
    CannotSee,
    NoEvidence,
    Works,
    PodsWait,
    Suspects,
    Degraded,
    Failed,
}

impl DaemonReport {
    pub(crate) fn can_see(&self, check: Check) -> bool {
        can_see(&self.report, &Name::Known(check))
    }
}

fn untrusted<'de, D: Deserializer<'de>>(from: D) -> Result<AnyReport, D::Error> {
    lenient::from_untrusted(Deserialize::deserialize(from)?).map_err(serde::de::Error::custom)
}

/// Takes each check from the daemon where that knows more. It has watched for longer, but its
/// longer hold may not have let a new fault through yet.
pub(crate) fn merge(own: &mut AnyReport, daemon: &DaemonReport) {
    let theirs = &daemon.report;
    for (check, state) in &theirs.checks {
        let knows_more = match (knowledge(theirs, check), knowledge(own, check)) {
            _ if *check == Check::Setup && daemon.is_prompt && is_bad_pod(own, theirs) => true,
            (theirs, ours) if theirs == ours => theirs >= Knowledge::Degraded,
            (theirs, ours) => theirs > ours,
        };
        if !knows_more {
            continue;
        }
        let mut detail = theirs.details.get(check).cloned().unwrap_or_default();
        let note = format!("as the daemon on {} sees it", daemon.address);
        detail.known.notes.push(note);
        own.details.insert(check.clone(), detail);
        own.checks.insert(check.clone(), state.clone());
        own.retain_findings(|other| other != check);
        for finding in theirs.findings_of(check) {
            let omitted = theirs.omitted.get(&finding.cause);
            own.omitted
                .extend(omitted.map(|&count| (finding.cause.clone(), count)));
            own.findings.push(finding.clone());
        }
    }
    own.findings.sort_by(|a, b| a.check.cmp(&b.check));
}

/// Whether the fault is one pod's own: `check` saw it fail and none start, but the daemon has seen
/// other pods start.
fn is_bad_pod(own: &AnyReport, daemon: &AnyReport) -> bool {
    let setup = Name::Known(Check::Setup);
    own.state(Check::Setup) == State::Degraded
        && own
            .findings_of(&setup)
            .all(|it| it.cause == Cause::CniFailing)
        && daemon.state(Check::Setup) == State::Ok
        && daemon.detail(&setup).waiting_pods.is_some()
}

fn knowledge(report: &AnyReport, check: &Name<Check>) -> Knowledge {
    match report.checks.get(check) {
        None => Knowledge::CannotSee,
        Some(Name::Known(State::Failed)) => Knowledge::Failed,
        _ if report.findings_of(check).next().is_some() => Knowledge::Degraded,
        _ if report.detail(check).suspicion.is_some() => Knowledge::Suspects,
        _ if report.detail(check).waiting_pods.is_some() => Knowledge::PodsWait,
        Some(Name::Known(State::Ok)) => Knowledge::Works,
        _ if can_see(report, check) => Knowledge::NoEvidence,
        _ => Knowledge::CannotSee,
    }
}

fn can_see(report: &AnyReport, check: &Name<Check>) -> bool {
    let detail = report.detail(check);
    detail.blind.is_empty() && !detail.in_boot_grace
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::report::{Facts, Finding, Locus, Report, WaitingPods, samples};

    /// Each finding comes with its check's state.
    fn report(who: &str, findings: &[(Cause, State)]) -> Report {
        let mut report = samples::healthy();
        for &(cause, state) in findings {
            report.checks[cause.check()] = state;
            report.findings.push(Finding {
                check: cause.check(),
                cause,
                subject: who.into(),
                locus: Locus::Local,
                since: report.time,
                summary: String::new(),
                evidence: Vec::new(),
                next: String::new(),
                facts: Facts::default(),
            });
        }
        report
    }

    fn merged(own: &Report, daemon: &Report) -> AnyReport {
        let mut own = own.into();
        let daemon = DaemonReport {
            address: ([127, 0, 0, 1], 19480).into(),
            is_prompt: true,
            report: daemon.into(),
        };
        merge(&mut own, &daemon);
        own
    }

    fn findings(own: &Report, daemon: &Report) -> Vec<String> {
        let findings = merged(own, daemon).findings.into_iter();
        findings
            .map(|it| format!("{} {}", it.cause, it.subject))
            .collect()
    }

    #[test]
    fn each_check_comes_from_the_side_that_has_a_finding() {
        let own = report("own", &[(Cause::CniStalled, State::Degraded)]);
        let daemon = report("daemon", &[(Cause::FdbMissing, State::Degraded)]);
        let wanted = ["fdb_missing daemon", "cni_stalled own"];
        assert_eq!(findings(&own, &daemon), wanted);
    }

    #[test]
    fn the_worse_finding_wins_and_of_equals_the_daemons() {
        let daemon = report("daemon", &[(Cause::CniFailing, State::Degraded)]);
        for (state, winner) in [(State::Failed, "own"), (State::Degraded, "daemon")] {
            let own = report("own", &[(Cause::CniFailing, state)]);
            assert_eq!(findings(&own, &daemon), [format!("cni_failing {winner}")]);
        }
    }

    #[test]
    fn a_pod_that_fails_alone_is_no_finding_where_the_daemon_saw_others_start() {
        let own = report("own", &[(Cause::CniFailing, State::Degraded)]);
        let mut daemon = report("daemon", &[]);
        assert_eq!(findings(&own, &daemon), ["cni_failing own"]);
        daemon.details.setup.waiting_pods = WaitingPods::of(["a/b"]);
        assert!(findings(&own, &daemon).is_empty());
    }

    #[test]
    fn neither_sides_ok_outranks_the_others_suspicion() {
        let (healthy, mut suspecting) = (report("a", &[]), report("b", &[]));
        suspecting.checks.routing = State::Unknown;
        suspecting.details.routing.suspicion = Some("1 peer lost just now".into());
        for report in [merged(&healthy, &suspecting), merged(&suspecting, &healthy)] {
            assert!(
                report
                    .detail(&Name::Known(Check::Routing))
                    .suspicion
                    .is_some()
            );
        }
    }

    #[test]
    fn a_blind_daemon_takes_nothing_from_what_check_saw() {
        let (own, mut daemon) = (report("own", &[]), report("daemon", &[]));
        daemon.details.etcd.blind.push("no hook".into());
        assert_eq!(merged(&own, &daemon), AnyReport::from(&own));
    }
}
