//! How long `check` watches, and what it takes from a daemon on the same node.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cli::local_daemon::LocalDaemon;
use crate::cli::stderr;
use crate::diagnosis::Cause;
use crate::event::Verb;
use crate::monitor::Monitor;
use crate::report::{Check, Report, State};
use crate::settings::Settings;

/// A kubelet tries each waiting pod again within this.
const KUBELET_RETRY: Duration = Duration::from_secs(17);
/// Time to see two attempts of each.
const LONGEST: Duration = Duration::from_secs(35);
/// The verdict of the last second is posted just after it ends.
const POSTING: Duration = Duration::from_millis(100);

pub struct Watching {
    monitor: Monitor,
    began: Instant,
}

impl Watching {
    pub fn start(settings: Settings) -> Result<Self> {
        let monitor = Monitor::start(settings, None)?;
        monitor.wait_until_ready()?;
        Ok(Self {
            monitor,
            began: Instant::now(),
        })
    }

    pub fn for_exactly(&self, duration: Duration) -> Report {
        let board = &self.monitor.board;
        stderr::wait(duration + POSTING, || Some(progress(&board.report())));
        board.report()
    }

    /// Watches on while pods may be waiting, if `checks` hold `setup`.
    pub fn for_at_least(&self, duration: Duration, checks: &[Check]) -> Report {
        self.for_exactly(duration);
        let mut daemons = LocalDaemon::all();
        daemons.retain(|daemon| daemon.report().is_some());
        let daemon = daemons.first();
        let left = LONGEST.saturating_sub(self.began.elapsed());
        let reason = || {
            let is_wanted = checks.contains(&Check::Setup) && !left.is_zero();
            self.reason_to_go_on(daemon).filter(|_| is_wanted)
        };
        if let Some(reason) = reason().filter(|_| !stderr::shows_progress()) {
            let seconds = left.as_secs_f64();
            stderr::remark(format!("netvitals: {reason}; up to {seconds:.0} s more"));
        }
        stderr::wait(left, reason);
        self.report(daemon)
    }

    fn reason_to_go_on(&self, daemon: Option<&LocalDaemon>) -> Option<String> {
        let report = self.report(daemon);
        if report.findings.iter().any(|it| it.check == Check::Setup) {
            return None;
        }
        if let Some(waiting) = report.details.setup.waiting_pods() {
            return Some(format!("{waiting}; watching the kubelet's next attempt"));
        }
        let calls = self.monitor.board.running_calls();
        if calls.iter().any(|call| call.command == Verb::Add) {
            return Some("a pod is being set up; watching how that ends".into());
        }
        let sighted = daemon.filter(|it| it.report().is_some_and(|it| can_see(&it, Check::Setup)));
        let watched = sighted.map_or(Duration::ZERO, LocalDaemon::age);
        (watched.max(self.began.elapsed()) < KUBELET_RETRY && self.monitor.may_have_kubelet())
            .then(|| "watching for pods that wait, which a kubelet tries every 15 s".into())
    }

    fn report(&self, daemon: Option<&LocalDaemon>) -> Report {
        let mut report = self.monitor.board.report();
        if let Some(daemon) = daemon
            && let Some(theirs) = daemon.report()
        {
            // A daemon with a longer hold could not show a finding before we stop.
            if daemon.hold + KUBELET_RETRY < LONGEST {
                excuse_bad_pod(&mut report, &theirs);
            }
            let note = format!("as the daemon on {} sees it", daemon.address);
            merge(&mut report, &theirs, &note);
        }
        report
    }
}

/// A short watch sees a pod fail, and none start. The daemon may have seen others start.
fn excuse_bad_pod(own: &mut Report, daemon: &Report) {
    let is_only_a_pod = own.checks.setup == State::Degraded
        && (own.findings.iter())
            .all(|it| it.check != Check::Setup || it.cause == Cause::CniFailing);
    if is_only_a_pod
        && daemon.checks.setup == State::Ok
        && daemon.details.setup.waiting_pods().is_some()
    {
        own.findings.retain(|it| it.check != Check::Setup);
        (own.checks.setup, own.details.setup) = Default::default();
    }
}

/// Takes each check from the daemon where that knows more. It has watched for longer, but its
/// longer hold may not have let a new fault through yet.
fn merge(own: &mut Report, daemon: &Report, note: &str) {
    for (check, &state) in daemon.checks.iter() {
        let knows_more = match (knowledge(daemon, check), knowledge(own, check)) {
            (theirs, ours) if theirs == ours => theirs >= Knowledge::Degraded,
            (theirs, ours) => theirs > ours,
        };
        if !knows_more {
            continue;
        }
        (own.checks[check], own.details[check]) = (state, daemon.details[check].clone());
        own.details[check].notes.push(note.into());
        own.findings.retain(|finding| finding.check != check);
        let findings = daemon.findings.iter().filter(|it| it.check == check);
        own.findings.extend(findings.cloned());
        own.omitted.retain(|cause, _| cause.check() != check);
        let omitted = daemon.omitted.iter();
        own.omitted
            .extend(omitted.filter(|(cause, _)| cause.check() == check));
    }
    own.findings.sort_by_key(|finding| finding.check);
}

/// How much a report has to tell of one check, the least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Knowledge {
    CannotSee,
    NoEvidence,
    Works,
    PodsWait,
    Degraded,
    Failed,
}

fn knowledge(report: &Report, check: Check) -> Knowledge {
    match report.checks[check] {
        State::Failed => Knowledge::Failed,
        State::Degraded => Knowledge::Degraded,
        _ if report.details[check].waiting_pods().is_some() => Knowledge::PodsWait,
        State::Ok => Knowledge::Works,
        State::Unknown if can_see(report, check) => Knowledge::NoEvidence,
        State::Unknown => Knowledge::CannotSee,
    }
}

fn can_see(report: &Report, check: Check) -> bool {
    let detail = &report.details[check];
    detail.blind.is_empty() && !detail.in_boot_grace
}

fn progress(report: &Report) -> String {
    let states = report.checks.iter();
    let states: Vec<_> = states
        .map(|(check, state)| format!("{check} {state}"))
        .collect();
    format!("watching; so far {}", states.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::board::Board;
    use crate::report::{Finding, Locus};

    /// `findings` are of routing or setup, each with its check's state.
    fn report(who: &str, findings: &[(Cause, State)]) -> Report {
        let mut report = Board::new(who).report();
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
            });
        }
        report
    }

    fn merged(mut own: Report, daemon: &Report) -> Vec<(Cause, String)> {
        merge(&mut own, daemon, "");
        let findings = own.findings.into_iter();
        findings.map(|it| (it.cause, it.subject)).collect()
    }

    #[test]
    fn each_check_comes_from_the_side_that_has_a_finding() {
        let own = report("own", &[(Cause::CniStalled, State::Degraded)]);
        let mut daemon = report("daemon", &[(Cause::FdbMissing, State::Degraded)]);
        daemon.checks.setup = State::Ok;
        let wanted = [
            (Cause::FdbMissing, "daemon".into()),
            (Cause::CniStalled, "own".into()),
        ];
        assert_eq!(merged(own, &daemon), wanted);
    }

    #[test]
    fn the_worse_finding_wins_and_of_equals_the_daemons() {
        let daemon = report("daemon", &[(Cause::CniFailing, State::Degraded)]);
        for (state, winner) in [(State::Failed, "own"), (State::Degraded, "daemon")] {
            let own = report("own", &[(Cause::CniFailing, state)]);
            assert_eq!(merged(own, &daemon), [(Cause::CniFailing, winner.into())]);
        }
    }

    #[test]
    fn a_pod_that_fails_alone_is_no_finding_where_the_daemon_saw_others_start() {
        let mut own = report("own", &[(Cause::CniFailing, State::Degraded)]);
        let mut daemon = report("daemon", &[]);
        daemon.checks.setup = State::Ok;
        excuse_bad_pod(&mut own, &daemon);
        assert_eq!(own.findings.len(), 1);
        daemon.details.setup.summary = "1 pod waiting for a network (a/b); 9 pods started".into();
        excuse_bad_pod(&mut own, &daemon);
        assert_eq!(merged(own, &daemon), []);
    }

    #[test]
    fn a_blind_daemon_takes_nothing_from_what_check_saw() {
        let (mut own, mut daemon) = (report("own", &[]), report("daemon", &[]));
        daemon.details.setup.blind.push("no hook".into());
        let before = own.clone();
        merge(&mut own, &daemon, "");
        assert_eq!(own, before);
    }
}
