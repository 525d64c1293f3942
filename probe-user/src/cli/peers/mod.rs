//! `netvitals peers`: a table of all peers, or a step-by-step test of the path to one peer. The
//! verdicts on peers come from the `routing` check, not from this folder.

mod nodes;

use std::net::IpAddr;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use clap::Args;

use self::nodes::{addresses_of, explain_absence, host_among, print_finding, unrouted_nodes};
use super::flags::{DiagnosisFlags, Format, positive_duration};
use super::monitor::Monitor;
use super::{NO_VERDICT, stderr, stdout};
use crate::base::clock::Moment;
use crate::base::object_name::ObjectName;
use crate::checks::routing::collect::probes::answers_ping;
use crate::contract::peers::{Health, PathTest, PeerRow, PodTest, Step, StepOutcome};
use crate::engine::settings::Purpose;
use crate::output::text::{PathText, PeerTable, peer_totals};
use crate::why::destination::Destination;

pub const EXAMPLES: &str = "\
Examples:
  netvitals peers                  one row for each peer, the worst first
  netvitals peers 10.0.0.7         test the way to that host
  netvitals peers w2 --roster      test the way to that node
  netvitals peers 10.244.7.12      test the way to that pod, here or on another node

Exit status: 0 no peer is lost, 1 one is, 2 could not look, or the pod gave no answer.";

const TABLE_DURATION: Duration = Duration::from_secs(6);
/// The first probes have been answered or have timed out, and a verdict has taken them in.
const SHORTEST_TABLE: Duration = Duration::from_millis(1500);
const PATH_LIMIT: Duration = Duration::from_secs(15);
const ASK_WHY: &str = "give an IP address alone; for a port, a pod's name or a Service: netvitals why NAMESPACE/POD DESTINATION:PORT";
const GIVE_AN_ADDRESS: &str = "give an IP address, as `kubectl get nodes,pods -o wide` shows them";

#[derive(Args)]
pub struct Flags {
    /// A host's or a pod's address, or with --roster a node's name: test the way there now
    #[arg(value_name = "ADDRESS", value_parser = target)]
    target: Option<Target>,

    /// How long to probe [default: until done, but at most 6s, or 15s with an address]
    #[arg(long, env = "NETVITALS_DURATION", value_name = "TIME", value_parser = positive_duration)]
    duration: Option<Duration>,

    /// The form of the result
    #[arg(long, short, env = "NETVITALS_OUTPUT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    diagnosis: DiagnosisFlags,
}

#[derive(Clone)]
enum Target {
    Address(IpAddr),
    Node(String),
}

fn target(text: &str) -> Result<Target, &'static str> {
    let is_of_a_name = |it: char| it.is_ascii_alphanumeric() || "-.".contains(it);
    // Text with only digits and dots is a mistyped address, not a name.
    let is_name = text.chars().all(is_of_a_name) && text.contains(|it: char| it.is_alphabetic());
    match text.parse::<IpAddr>() {
        Ok(address) => Ok(Target::Address(address.to_canonical())),
        Err(_) if is_name => Ok(Target::Node(text.to_ascii_lowercase())),
        Err(_) if text.parse::<Destination>().is_ok() || text.parse::<ObjectName>().is_ok() => {
            Err(ASK_WHY)
        }
        Err(_) => Err(GIVE_AN_ADDRESS),
    }
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let usual_hold = Some(TABLE_DURATION / 2);
    let settings = flags.diagnosis.settings(Purpose::Check, usual_hold)?;
    let (may_ping, hold) = (settings.active, settings.hold);
    let addresses = match &flags.target {
        Some(Target::Node(name)) => addresses_of(name, &settings)?,
        Some(Target::Address(address)) => vec![*address],
        None => Vec::new(),
    };
    let monitor = Monitor::start(settings, None)?;
    monitor.wait_until_ready()?;
    let name = match &flags.target {
        Some(Target::Node(name)) => Some(name),
        _ => None,
    };
    let address = match name {
        None => addresses.first().copied(),
        Some(name) => match host_among(&monitor, &addresses) {
            None => return explain_absence(&monitor, name, &addresses, hold),
            host => host,
        },
    };
    let mut unrouted = Vec::new();
    let (rows, is_untested) = match address {
        None => {
            let rows = list(&monitor, flags.duration, flags.output)?;
            unrouted = unrouted_nodes(&monitor);
            (rows, false)
        }
        Some(address) => {
            let local = monitor.routing.lock().local_pod(address);
            let is_local = local.is_some();
            let mut paths = local.map_or_else(
                || test(&monitor, address, flags.duration),
                |it| Ok(vec![it]),
            )?;
            for path in paths
                .iter_mut()
                .filter(|it| ![it.peer.host, it.peer.gateway].contains(&Some(address)))
            {
                test_pod(path, address, is_local, may_ping);
            }
            for path in &mut paths {
                path.peer.node = name.cloned().or(path.peer.node.take());
            }
            match flags.output {
                Format::Text => stdout::print(
                    Vec::from_iter(paths.iter().map(|it| PathText(it).to_string())).join("\n"),
                )?,
                Format::Json => stdout::print_json(&paths)?,
            }
            let is_unproven = |it: &PathTest| {
                it.peer.verdict == Health::Unknown || it.pod.is_some_and(|pod| !pod.answers)
            };
            let is_untested = paths.iter().any(is_unproven);
            (paths.into_iter().map(|it| it.peer).collect(), is_untested)
        }
    };

    let routing = monitor.board.report().details.routing;
    for remark in routing.blind.iter().chain(&routing.notes) {
        stderr::remark(remark);
    }
    unrouted.iter().for_each(print_finding);
    let is_any = |verdict| rows.iter().any(|row| row.verdict == verdict);
    Ok(ExitCode::from(
        if is_any(Health::Lost) || !unrouted.is_empty() {
            1
        } else if is_untested || !routing.blind.is_empty() {
            NO_VERDICT
        } else {
            0
        },
    ))
}

fn list(monitor: &Monitor, duration: Option<Duration>, format: Format) -> Result<Vec<PeerRow>> {
    let rows = || monitor.routing.lock().peers();
    // Building thousands of rows is costly, so skip it when no terminal shows the progress.
    let totals = || stderr::shows_progress().then(|| peer_totals(&rows()));
    let began = Instant::now();
    stderr::wait(duration.unwrap_or(TABLE_DURATION), || {
        let routing = monitor.routing.lock();
        let may_end = duration.is_none() && began.elapsed() >= SHORTEST_TABLE;
        let goes_on = routing.has_peers() && !(may_end && routing.is_flawless());
        drop(routing);
        goes_on.then(|| format!("probing; so far {}", totals().unwrap_or_default()))
    });
    let rows = rows();
    match format {
        Format::Text => stdout::print(PeerTable(&rows))?,
        Format::Json => stdout::print_json(&rows)?,
    }
    Ok(rows)
}

fn test(monitor: &Monitor, address: IpAddr, limit: Option<Duration>) -> Result<Vec<PathTest>> {
    let focused = monitor.routing.lock().focus(address);
    focused.map_err(|error| {
        let rows = monitor.routing.lock().peers();
        let hostless = rows.iter().find(|row| row.host.is_none());
        match hostless.and_then(|row| row.cause.zip(row.gateway)) {
            Some((cause, gateway)) => anyhow!(
                "no peer is known at {address}, but one has lost the entry that names its host \
                 ({cause}); try: netvitals peers {gateway}"
            ),
            None => error,
        }
    })?;
    let paths = || monitor.routing.lock().paths();
    let mut settled = None;
    stderr::wait(limit.unwrap_or(PATH_LIMIT), || {
        let is_done = paths().iter().all(is_settled) && {
            // The steps update at once, but the peer's verdict only once a second, so wait for it.
            let settled = *settled.get_or_insert_with(Moment::now);
            monitor.board.last_evaluation() > Some(settled)
        };
        (!is_done).then(|| format!("testing the way to {address}"))
    });
    let paths = paths();
    ensure!(
        !paths.is_empty(),
        "the peer at {address} left the kernel's tables during the test"
    );
    Ok(paths)
}

/// Pings the pod, since the other probes end at the peer's host.
fn test_pod(path: &mut PathTest, address: IpAddr, is_local: bool, may_ping: bool) {
    let is_worth_asking = may_ping && path.peer.verdict != Health::Lost;
    let (outcome, detail) = match is_worth_asking.then(|| answers_ping(address)) {
        Some(Ok(true)) => (StepOutcome::Passed, "answers ping".into()),
        Some(Ok(false)) => (
            StepOutcome::Unanswered,
            "it may be gone, or a network policy may drop ping".into(),
        ),
        Some(Err(error)) => (
            StepOutcome::Skipped,
            format!("no ping can be sent: {error}"),
        ),
        None => (StepOutcome::Skipped, "no ping was sent".into()),
    };
    let answers = outcome == StepOutcome::Passed;
    path.steps.push(Step {
        name: "the pod itself".into(),
        outcome,
        detail,
    });
    path.pod = Some(PodTest {
        address,
        is_local,
        answers,
    });
}

/// A step can fail a moment before the rules have enough evidence to name the cause.
fn is_settled(path: &PathTest) -> bool {
    let has_failed = path
        .steps
        .iter()
        .any(|it| it.outcome == StepOutcome::Failed);
    path.complete && (path.peer.cause.is_some() || !has_failed)
}
