//! A running `netvitals serve`, and what tests expect of it.

use std::fmt::Debug;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;
use std::{env, thread};

use rustix::process::Signal;

use crate::{
    Cause, Check, Finding, Host, Metrics, Node, PATIENCE, Process, Report, State, Subject,
    eventually, http,
};

/// The `--hold` of a daemon in the lab, unless the test sets another.
pub const HOLD: Duration = Duration::from_secs(3);

/// Long enough for a second finding to follow the first, were there one.
const SETTLE: Duration = Duration::from_millis(1500);

/// A daemon, killed when this is dropped. A failing test prints its log.
#[must_use = "the daemon is killed when this is dropped"]
pub struct Daemon {
    process: Process,
    address: SocketAddr,
    host: Host,
}

impl Node {
    /// Starts the daemon with a short [`HOLD`], and waits until it is ready.
    #[track_caller]
    pub fn serve(&self) -> Daemon {
        self.serve_with(&[])
    }

    /// Like [`Self::serve`]; `flags` override the lab's settings.
    #[track_caller]
    pub fn serve_with(&self, flags: &[&str]) -> Daemon {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
        let mut address: SocketAddr = match flags.iter().position(|flag| *flag == "--listen") {
            Some(at) => flags[at + 1]
                .parse()
                .expect("--listen takes an address and a port"),
            None => (
                Ipv4Addr::LOCALHOST,
                NEXT_PORT.fetch_add(1, Ordering::Relaxed),
            )
                .into(),
        };
        let process = Process::spawn(
            self.netvitals(&["serve"])
                .args(flags)
                .env("NETVITALS_LISTEN", address.to_string())
                .env("NETVITALS_HOLD", format!("{}s", HOLD.as_secs()))
                .env("NETVITALS_NODE_NAME", self.name())
                .envs(recording(address).map(|file| ("NETVITALS_RECORD", file))),
        );
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Daemon::adopt(process, self, address)
    }

    /// Starts the daemon with its default flags, except that it has no boot grace.
    #[track_caller]
    pub fn serve_with_default_hold(&self) -> Daemon {
        let process = Process::spawn(&mut self.netvitals(&["serve"]));
        Daemon::adopt(process, self, (Ipv4Addr::LOCALHOST, 19480).into())
    }
}

/// With `NETVITALS_RECORDINGS` set to a folder, each daemon records there under its test's name.
fn recording(address: SocketAddr) -> Option<PathBuf> {
    let folder = PathBuf::from(env::var_os("NETVITALS_RECORDINGS")?);
    let test = thread::current().name()?.replace("::", ".");
    Some(folder.join(format!("{test}.{}.rec", address.port())))
}

impl Daemon {
    /// Takes over a daemon that was started some other way, and waits until it is ready.
    #[track_caller]
    pub fn adopt(process: Process, host: &Host, address: SocketAddr) -> Self {
        let daemon = Self {
            process,
            address,
            host: host.clone(),
        };
        let ready = || http::get(host, address, "/readyz").is_ok_and(|page| page.status == 200);
        eventually(2 * PATIENCE, || !daemon.process.is_running() || ready());
        assert!(ready(), "the daemon did not become ready");
        daemon
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Pauses the daemon during `action`, so that it sees all of the changes at once.
    pub fn while_stopped(&self, action: impl FnOnce()) {
        self.process.signal(Signal::STOP);
        action();
        self.process.signal(Signal::CONT);
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> http::Response {
        match http::get(&self.host, self.address, path) {
            Ok(response) => response,
            Err(error) => panic!("GET {path}: {error}"),
        }
    }

    #[track_caller]
    pub fn report(&self) -> Report {
        let page = self.get("/findings");
        serde_json::from_str(&page.body).unwrap_or_else(|error| panic!("{error} in {page:#?}"))
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let page = self.get("/metrics");
        assert_eq!(page.status, 200, "{page:#?}");
        Metrics(page.body)
    }

    /// The sum of the samples that match, as in `netvitals_peers{state="ok"}`.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> f64 {
        self.metrics().sum(selector)
    }

    /// Waits until [`Self::metric`] lies in `range`.
    #[track_caller]
    pub fn expect_metric(&self, selector: &str, range: impl RangeBounds<f64> + Debug) {
        let mut value = 0.0;
        let reached = eventually(PATIENCE, || {
            value = self.metric(selector);
            range.contains(&value)
        });
        assert!(reached, "{selector} is {value}, not in {range:?}");
    }

    /// Waits for a report that is `wanted`, which `what` describes.
    #[track_caller]
    pub fn expect_report(&self, what: &str, wanted: impl Fn(&Report) -> bool) -> Report {
        let mut report = self.report();
        let arrived = eventually(PATIENCE, || {
            report = self.report();
            wanted(&report)
        });
        assert!(arrived, "expected {what}, but the report is {report:#?}");
        report
    }

    /// Waits for a finding, whatever else is reported.
    #[track_caller]
    pub fn expect(&self, cause: Cause, subject: impl Into<Subject>) -> Finding {
        let subject = subject.into();
        let fits = |finding: &Finding| finding.cause == cause && subject.matches(&finding.subject);
        let what = format!("{cause} about {subject:?}");
        let report = self.expect_report(&what, |report| report.findings.iter().any(fits));
        let finding = report
            .findings
            .into_iter()
            .find(fits)
            .expect("the report has it");
        assert!(
            !(finding.summary.is_empty() || finding.evidence.is_empty() || finding.next.is_empty()),
            "a finding needs a summary, evidence and a next step: {finding:#?}"
        );
        finding
    }

    /// Waits for a finding, and requires that it stays, alone, and shows in the metrics.
    #[track_caller]
    pub fn expect_only(&self, cause: Cause, subject: impl Into<Subject>) -> Finding {
        self.expect(cause, subject);
        thread::sleep(SETTLE);
        let mut report = self.report();
        assert_eq!(
            report.causes(),
            [cause],
            "one fault gives one finding: {report:#?}"
        );
        let finding = report.findings.remove(0);
        let state = report.checks[&finding.check];
        assert!(
            matches!(state, State::Degraded | State::Failed),
            "{state} despite {finding:#?}"
        );
        self.expect_metric(
            &format!("netvitals_finding{{cause=\"{cause}\"}}"),
            1.0..=1.0,
        );
        finding
    }

    #[track_caller]
    pub fn expect_state(&self, check: Check, state: State) {
        self.expect_report(&format!("{check} {state}"), |report| {
            report.checks[&check] == state
        });
        let series = format!("netvitals_status{{check=\"{check}\",state=\"{state}\"}}");
        self.expect_metric(&series, 1.0..=1.0);
    }

    /// Waits until every finding has closed.
    #[track_caller]
    pub fn expect_clear(&self) {
        self.expect_report("no finding", |report| report.findings.is_empty());
        self.expect_metric("netvitals_finding", 0.0..=0.0);
    }

    /// Requires that this is the one finding for all of `time`.
    #[track_caller]
    pub fn stays_open(&self, cause: Cause, time: Duration) {
        self.keeps_causes(&[cause], time);
    }

    /// Requires that no finding opens within the hold and 6 s more.
    #[track_caller]
    pub fn stays_quiet(&self) {
        self.stays_quiet_for(HOLD + Duration::from_secs(6));
    }

    #[track_caller]
    pub fn stays_quiet_for(&self, time: Duration) {
        self.keeps_causes(&[], time);
    }

    #[track_caller]
    fn keeps_causes(&self, causes: &[Cause], time: Duration) {
        let mut report = self.report();
        let changed = eventually(time, || {
            report = self.report();
            report.causes() != causes
        });
        assert!(
            !changed,
            "expected {causes:?} throughout, but got {report:#?}"
        );
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("log of the daemon at {}:\n{}", self.address, self.log());
        } else if recording(self.address).is_some() && self.process.is_running() {
            // A daemon that is killed would leave its recording cut short.
            self.process.signal(Signal::TERM);
            eventually(PATIENCE, || !self.process.is_running());
        }
    }
}
