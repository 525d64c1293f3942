//! How long `check` watches, and when it asks a daemon on the same node.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::base::clock::{Moment, Stamp};
use crate::checks::setup::rules::KUBELET_RETRY;
use crate::cli::local_daemon::LocalDaemon;
use crate::cli::monitor::Monitor;
use crate::cli::record::{RecordFlag, Recording};
use crate::cli::stderr;
use crate::cli::verdict::VerdictFlags;
use crate::contract::event::Verb;
use crate::contract::reading::lenient::{AnyReport, Name};
use crate::contract::reading::merge_reports::{DaemonReport, merge};
use crate::contract::report::{Check, Report, State};
use crate::engine::settings::Settings;

/// Long enough to see two of the kubelet's attempts to start each waiting pod.
const LONGEST_WATCH: Duration = Duration::from_secs(35);
/// Two visits to each peer, and the timeout of the second.
const SHORTEST_WATCH: Duration = Duration::from_secs(3);
/// The verdict of the last second is posted just after it ends.
const POSTING_DELAY: Duration = Duration::from_millis(100);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Watching {
    monitor: Monitor,
    recording: Option<Recording>,
    daemon: Option<LocalDaemon>,
    began: Instant,
}

impl Watching {
    pub fn start(settings: Settings, record: &RecordFlag) -> Result<Self> {
        let (monitor, recording) = record.start_monitor(settings)?;
        monitor.wait_until_ready()?;
        Ok(Self {
            monitor,
            recording,
            daemon: None,
            began: Instant::now(),
        })
    }

    pub fn wait(&self, duration: Duration, is_done: fn(&Self) -> bool) {
        stderr::wait(duration + POSTING_DELAY, || {
            (!is_done(self)).then(|| progress(&self.monitor.board.report()))
        });
    }

    /// True if every peer has answered every probe, and no check has a finding or a doubt. A daemon
    /// has seen what takes longer to show, and without one a check must have watched for its hold.
    pub fn is_all_proved(&self) -> bool {
        let routing = self.monitor.routing.try_lock_for(POSTING_DELAY);
        if self.began.elapsed() < SHORTEST_WATCH || !routing.is_some_and(|it| it.is_flawless()) {
            return false;
        }
        let daemon = self.daemon_report();
        let report = self.report(Stamp::of(Moment::now()), daemon.as_ref());
        let has_no_doubt = |it: &AnyReport| {
            let mut details = it.details.values();
            details.all(|it| it.known.doubts().next().is_none())
        };
        let is_vouched_for = daemon.is_some_and(|it| has_no_doubt(&it.report));
        let has_suspicion = (report.details.values()).any(|it| it.known.suspicion.is_some());
        report.findings.is_empty()
            && report.state(Check::Routing) == State::Ok
            && (has_no_doubt(&report) || (is_vouched_for && !has_suspicion))
            && (is_vouched_for || !self.monitor.has_failing_services())
    }

    pub fn find_daemon(&mut self) {
        let answers = |daemon: &LocalDaemon| daemon.report().is_some();
        let known = self.daemon.take().filter(answers);
        self.daemon = known.or_else(|| LocalDaemon::all().into_iter().find(answers));
    }

    /// Keeps watching, for a bounded time, while more time may change the verdict.
    pub fn wait_for_a_verdict(&self, flags: &VerdictFlags) {
        let left = LONGEST_WATCH.saturating_sub(self.began.elapsed());
        let reason = || self.reason_to_go_on(flags).filter(|_| !left.is_zero());
        if let Some(reason) = reason().filter(|_| !stderr::shows_progress()) {
            let seconds = left.as_secs_f64();
            stderr::remark(format!("netvitals: {reason}; up to {seconds:.0} s more"));
        }
        stderr::wait(left, reason);
    }

    pub fn finish(self) -> AnyReport {
        let daemon = self.daemon_report();
        let report = |stamp| self.report(stamp, daemon.as_ref());
        match &self.recording {
            Some(recording) => recording.finish(daemon.clone(), report, WRITE_TIMEOUT),
            None => report(Stamp::of(Moment::now())),
        }
    }

    fn reason_to_go_on(&self, flags: &VerdictFlags) -> Option<String> {
        let daemon = self.daemon_report();
        let report = self.report(Stamp::of(Moment::now()), daemon.as_ref());
        let of_pods = || self.waiting_pods(&report, daemon.as_ref());
        (flags.wants(&Name::Known(Check::Setup)).then(of_pods))
            .flatten()
            .or_else(|| self.open_question(&report, flags))
    }

    fn open_question(&self, report: &AnyReport, flags: &VerdictFlags) -> Option<String> {
        if flags.fails(report) {
            return None;
        }
        let suspicion = |check| report.detail(check).suspicion.clone();
        let is_sweeping = || {
            let routing = self.monitor.routing.try_lock_for(POSTING_DELAY);
            routing.is_none_or(|it| it.is_sweeping())
        };
        if flags.wants(&Name::Known(Check::Routing)) && is_sweeping() {
            return Some("probing the peers that have not been tried yet".into());
        }
        flags.checks(report).iter().find_map(suspicion)
    }

    fn waiting_pods(&self, report: &AnyReport, daemon: Option<&DaemonReport>) -> Option<String> {
        let setup = Name::Known(Check::Setup);
        if report.findings_of(&setup).next().is_some() {
            return None;
        }
        if let Some(waiting) = &report.detail(&setup).waiting_pods {
            return Some(format!("{waiting}; watching the kubelet's next attempt"));
        }
        let calls = self.monitor.board.running_calls();
        if calls.iter().any(|call| call.command == Verb::Add) {
            return Some("a pod is being set up; watching how that ends".into());
        }
        let can_see = daemon.is_some_and(|daemon| daemon.can_see(Check::Setup));
        let daemon = self.daemon.as_ref().filter(|_| can_see);
        let watched = daemon.map_or(Duration::ZERO, LocalDaemon::age);
        (watched.max(self.began.elapsed()) < KUBELET_RETRY && self.monitor.may_have_kubelet())
            .then(|| "watching for pods that wait, which a kubelet tries every 15 s".into())
    }

    fn daemon_report(&self) -> Option<DaemonReport> {
        let daemon = self.daemon.as_ref()?;
        Some(DaemonReport {
            address: daemon.address,
            is_prompt: daemon.hold + KUBELET_RETRY < LONGEST_WATCH,
            report: daemon.report()?,
        })
    }

    fn report(&self, stamp: Stamp, daemon: Option<&DaemonReport>) -> AnyReport {
        let mut report = AnyReport::from(&self.monitor.board.report_at(stamp).0);
        if let Some(daemon) = daemon {
            merge(&mut report, daemon);
        }
        report
    }
}

fn progress(report: &Report) -> String {
    let states = report.checks.iter();
    let states: Vec<_> = states
        .map(|(check, state)| format!("{check} {state}"))
        .collect();
    format!("watching; so far {}", states.join(", "))
}
