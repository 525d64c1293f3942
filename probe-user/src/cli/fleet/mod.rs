//! `netvitals fleet`: every node's report, merged into one incident for each fault.
//!
//! This folder gathers the reports, from files, daemons or the API server. It judges nothing: that is
//! the job of `crate::fleet`.

#[cfg_attr(not(feature = "kubernetes"), path = "no_cluster.rs")]
pub(super) mod cluster;
mod daemons;
mod files;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand, ValueEnum};
use jiff::Timestamp;

use self::cluster::ClusterFlags;
use self::daemons::{Limits, Question};
use super::flags::positive_duration;
use super::verdict::FailOn;
use super::window::WindowFlags;
use super::{NO_VERDICT, stdout};
use crate::contract::report::Check;
use crate::fleet::{Fleet, Gathered, Overview, Severity, Timeline, Wanted};
use crate::output::fleet::{OverviewText, TimelineText, overview_page, timeline_page};

pub const EXAMPLES: &str = "\
Examples:
  netvitals fleet                       what is broken in the current kubectl context?
  netvitals fleet --watch               the same, as it changes
  netvitals fleet worker-7              one node, and what the others say of it
  netvitals fleet history --since 8h    what went wrong before you arrived
  netvitals fleet -o html               one page for the post-mortem
  netvitals fleet --from 10.0.0.{1..9}  the nodes themselves, when the API server is down

Exit status: 0 no incident, 1 incidents, 2 no incident but some node has no verdict.";

const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
#[command(disable_help_subcommand = true)]
pub struct Flags {
    /// Show only what concerns this node, given by name or address
    node: Option<String>,

    #[command(subcommand)]
    view: Option<View>,

    /// Read these, not the API server: daemons' URLs, saved reports, histories, recordings, folders of them, a list of Nodes; - is stdin
    #[arg(long, global = true, env = "NETVITALS_FROM", value_name = "SOURCE", num_args = 1..)]
    from: Vec<OsString>,

    /// What makes the exit status 1
    #[arg(long, env = "NETVITALS_FAIL_ON", default_value = "degraded")]
    fail_on: FailOn,

    /// Judge and list incidents by these checks alone
    #[arg(
        long,
        global = true,
        env = "NETVITALS_ONLY",
        value_name = "CHECKS",
        value_delimiter = ','
    )]
    only: Vec<Check>,

    /// The form of the result
    #[arg(
        long,
        short,
        global = true,
        env = "NETVITALS_OUTPUT",
        default_value = "text"
    )]
    output: Format,

    /// Ask again every few seconds until interrupted, and show what changes
    #[arg(long, short, env = "NETVITALS_WATCH")]
    watch: bool,

    /// Stop asking after this long, and give each node up to 10 s of it [default: 1m, and 2.5 s for a node that is far slower than the rest]
    #[arg(long, global = true, env = "NETVITALS_TIMEOUT", value_name = "TIME", value_parser = positive_duration)]
    timeout: Option<Duration>,

    /// How many nodes to ask at once
    #[arg(long, global = true, env = "NETVITALS_CONCURRENCY", value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1000), default_value_t = 128)]
    concurrency: u16,

    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Subcommand)]
enum View {
    /// Merge the daemons' histories into one timeline
    History {
        /// Show only this many of the latest incidents
        #[arg(long, env = "NETVITALS_LAST", value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
        last: Option<u16>,

        #[command(flatten)]
        window: WindowFlags,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let node = flags.node.as_deref();
    match &flags.view {
        None if flags.watch => watch::run(&flags),
        None => print_overview(&read(&flags)?.overview(node)?, &flags),
        Some(View::History { last, window }) => {
            ensure!(
                !flags.watch,
                "--watch is for the present, not for the history"
            );
            let window = window.window()?;
            print_timeline(
                read(&flags)?.timeline(node)?.within(window),
                *last,
                flags.output,
            )
        }
    }
}

fn read(flags: &Flags) -> Result<Fleet> {
    let question = Question {
        wanted: Wanted {
            checks: flags.only.clone(),
            node: flags.node.clone().filter(|_| flags.view.is_none()),
        },
        is_about_the_past: flags.view.is_some(),
    };
    let mut gathered = gather(flags, &question)?;
    if question.is_about_the_past {
        gathered.merge_histories();
    }
    if gathered.reports.is_empty() && gathered.silent.is_empty() {
        match &gathered.skipped[..] {
            [] => bail!("--from holds no report"),
            [first, ..] => bail!(
                "no report could be read; {}: {}",
                first.source,
                first.reason
            ),
        }
    }
    Ok(Fleet::new(gathered, Timestamp::now()))
}

fn gather(flags: &Flags, question: &Question) -> Result<Gathered> {
    let limits = Limits {
        time: flags.timeout.unwrap_or(USUAL_TIMEOUT),
        is_patient: flags.timeout.is_some(),
        at_once: flags.concurrency.into(),
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let gathered = if flags.from.is_empty() {
        runtime.block_on(flags.cluster.gather(question, limits))
    } else {
        let is_url = |it: &&OsString| it.to_str().is_some_and(daemons::is_url);
        let (urls, paths): (Vec<_>, Vec<_>) = flags.from.iter().partition(is_url);
        let mut gathered = files::read(&paths, question);
        runtime.block_on(daemons::ask_urls(&urls, question, limits, &mut gathered));
        Ok(gathered)
    };
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    // The merge needs a few large blocks, which cannot reuse the connections' small buffers.
    #[cfg(target_os = "linux")]
    crate::sys::memory::release_freed();
    gathered
}

fn print_overview(overview: &Overview, flags: &Flags) -> Result<ExitCode> {
    match flags.output {
        Format::Text => stdout::print(OverviewText {
            overview,
            now: Timestamp::now(),
        })?,
        Format::Json => stdout::print_json(overview)?,
        Format::Html => stdout::print(overview_page(overview))?,
    }
    let counts = |severity| flags.fail_on == FailOn::Degraded || severity == Severity::Failed;
    Ok(ExitCode::from(
        if overview.incidents.iter().any(|it| counts(it.severity)) {
            1
        } else if overview.is_complete() {
            0
        } else {
            NO_VERDICT
        },
    ))
}

fn print_timeline(mut timeline: Timeline, last: Option<u16>, output: Format) -> Result<ExitCode> {
    let earlier = last.map_or(0, |last| {
        timeline.incidents.len().saturating_sub(last.into())
    });
    if earlier > 0 {
        timeline.incidents.drain(..earlier);
        timeline.notes.push(format!(
            "earlier incidents that --last leaves out: {earlier}"
        ));
    }
    match output {
        Format::Text => stdout::print(TimelineText(&timeline))?,
        Format::Json => stdout::print_json(&timeline)?,
        Format::Html => stdout::print(timeline_page(&timeline))?,
    }
    Ok(ExitCode::from(if timeline.is_whole() {
        0
    } else {
        NO_VERDICT
    }))
}
