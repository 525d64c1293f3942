//! `netvitals trace`: events as they happen. It sends no probes, and gives no verdict.

mod capture_file;
mod filter;
mod summary;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;

use self::capture_file::CaptureFile;
use self::filter::Filter;
use self::summary::Summary;
use super::exec_session::{ExecSession, LONGEST_SESSION};
use super::flags::{Format, NodeFlags, positive_duration};
use super::interrupt::Interrupt;
use super::monitor::Monitor;
use super::{stderr, stdout};
use crate::base::clock::Moment;
use crate::contract::event::{Event, Kind, What};
use crate::engine::settings::Purpose;
use crate::output::text::{CallTrees, EventLine};
use crate::why::collect::DropEvents;

pub const EXAMPLES: &str = "\
Examples:
  netvitals trace --kind miss,drop          what is lost, and why
  netvitals trace --peer 10.0.0.7           all about one other host
  netvitals trace --pod shop/web            a pod's CNI calls, as trees
  netvitals trace --kind syscall            each setup syscall of the plugins
  netvitals trace --pcap drops.pcapng       then: tcpdump -nr drops.pcapng";

/// Room for one second of traffic events from 5,000 peers. Events that do not fit count as lost.
const QUEUE: usize = 16 * 1024;
/// How often to check for a signal, or for a closed stdout.
const TICK: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Flags {
    /// Stop after this long [default: at Ctrl-C; under kubectl exec, after 1h at most]
    #[arg(long, env = "NETVITALS_DURATION", value_name = "TIME", value_parser = positive_duration)]
    duration: Option<Duration>,

    /// Aligned lines, or one object a line
    #[arg(long, short, env = "NETVITALS_OUTPUT", default_value = "text")]
    output: Format,

    /// Also write the headers of dropped overlay packets to this file, as pcapng; - is stdout
    #[arg(long, env = "NETVITALS_PCAP", value_name = "FILE")]
    pcap: Option<PathBuf>,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    node: NodeFlags,
}

struct Trace {
    format: Format,
    filter: Filter,
    capture: Option<CaptureFile>,
    /// `None` if no drop is to be shown.
    drops: Option<DropEvents>,
    calls: CallTrees,
    summary: Summary,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let interrupt = Interrupt::catch()?;
    if let Some(session) = ExecSession::find() {
        session.end_with_client(flags.duration.is_none().then_some(LONGEST_SESSION))?;
    }
    let (sender, events) = sync_channel(QUEUE);
    let settings = flags.node.settings(Purpose::Trace)?;
    let (root, disabled_hooks) = (settings.host_root.clone(), settings.disabled_hooks.clone());
    let monitor = Monitor::start(settings, Some(sender))?;
    let mut drops = None;
    if flags.filter.allows(Kind::Drop) {
        let drops = drops.insert(DropEvents::new(&root)?);
        if let Err(error) = drops.watch_pods(&disabled_hooks) {
            stderr::remark(format!(
                "some events will be missing: drops between this node's pods are not seen: {error:#}"
            ));
        }
    }
    let mut trace = Trace {
        format: flags.output,
        filter: flags.filter,
        capture: flags.pcap.map(CaptureFile::create).transpose()?,
        drops,
        calls: CallTrees::default(),
        summary: Summary::default(),
    };
    monitor.wait_until_ready()?;
    let report = monitor.board.report();
    for reason in report.details.iter().flat_map(|(_, detail)| &detail.blind) {
        stderr::remark(format!("some events will be missing: {reason}"));
    }
    stderr::remark(format!(
        "tracing {}; times are UTC; Ctrl-C ends",
        report.node
    ));

    let began = monitor.board.last_evaluation().unwrap_or_else(Moment::now);
    let mut end = flags.duration.map(|duration| began + duration);
    // The kernel's sums and losses are read once a second, so wait for a reading after the end.
    while end.is_none() || monitor.board.last_evaluation() < end {
        if interrupt.has_come() {
            let now = Moment::now();
            end = Some(end.map_or(now, |end| end.min(now)));
        }
        if stdout::reader_has_left() {
            return Ok(ExitCode::SUCCESS);
        }
        let first = events.recv_timeout(TICK).ok();
        trace.show(first, &events)?;
        if let Some(error) = monitor.board.liveness_error() {
            anyhow::bail!(error);
        }
    }
    trace.show(None, &events)?;
    trace.finish(Moment::now().since(began), monitor.losses.total())?;
    Ok(ExitCode::SUCCESS)
}

impl Trace {
    /// Prints `first` and the events queued behind it, in one write.
    fn show(&mut self, first: Option<Event>, waiting: &Receiver<Event>) -> Result<()> {
        let mut batch: Vec<_> = first.into_iter().collect();
        batch.extend(waiting.try_iter().take(QUEUE));
        if let Some(drops) = &mut self.drops {
            drops.complete(&mut batch);
        }
        let mut text = String::new();
        for event in &batch {
            text += &self.take(event)?;
        }
        if self.captures_to_stdout() {
            return Ok(());
        }
        stdout::print(text + &self.calls.overdue(Timestamp::now()))
    }

    fn captures_to_stdout(&self) -> bool {
        self.capture.as_ref().is_some_and(CaptureFile::is_stdout)
    }

    fn take(&mut self, event: &Event) -> Result<String> {
        let (kind, filter) = (event.what.kind(), &self.filter);
        let is_concerned = filter.concerns(&event.what);
        let has_trees = self.format == Format::Text && filter.allows(Kind::Cni);
        let tree = (is_concerned && has_trees).then(|| self.calls.add(event));
        if !(is_concerned && filter.allows(kind)) {
            self.summary.filtered += 1;
            return Ok(String::new());
        }
        if let (What::Drop(dropped), Some(capture)) = (&event.what, &mut self.capture) {
            capture.add(event.time, dropped)?;
        }
        let text = match (self.format, kind) {
            (Format::Json, _) => serde_json::to_string(event)? + "\n",
            (Format::Text, Kind::Syscall) if !filter.names(kind) => return Ok(String::new()),
            (Format::Text, Kind::Cni) => tree.flatten().unwrap_or_default(),
            (Format::Text, _) => EventLine(event).to_string(),
        };
        self.summary.count(&event.what);
        Ok(text)
    }

    fn finish(mut self, duration: Duration, lost: u64) -> Result<()> {
        let lost = lost + self.drops.as_ref().map_or(0, DropEvents::lost);
        (self.summary.duration, self.summary.lost) = (duration, lost);
        let mut ending = self.summary.to_string();
        ending.extend(self.capture.iter().map(CaptureFile::summary));
        if self.format == Format::Json || self.captures_to_stdout() {
            stderr::remark(ending.trim());
            return Ok(());
        }
        stdout::print(self.calls.unfinished(Timestamp::now()) + &ending)
    }
}
