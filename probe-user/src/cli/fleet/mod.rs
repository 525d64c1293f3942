//! `netvitals fleet`: every node's report, merged into one incident for each fault.
//!
//! This folder gathers the reports, from files, daemons or the API server. It judges nothing: that is
//! the job of `crate::fleet`.

#[cfg_attr(not(feature = "kubernetes"), path = "no_cluster.rs")]
pub(super) mod cluster;
mod daemons;
mod files;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand, ValueEnum};
use jiff::Timestamp;

use self::cluster::ClusterFlags;
use self::daemons::{Limits, Question};
use super::flags::positive_duration;
use super::verdict::FailOn;
use super::{NO_VERDICT, stdout};
use crate::contract::report::Check;
use crate::fleet::{Fleet, Gathered, Overview, Severity, Timeline, Wanted};
use crate::output::fleet::{OverviewText, TimelineText, overview_page, timeline_page};

pub const EXAMPLES: &str = "\
Examples:
  netvitals fleet                    what is broken in the current kubectl context?
  netvitals fleet worker-7           one node, and what the others say of it
  netvitals fleet history            what went wrong before you arrived
  netvitals fleet -o html            one page for the post-mortem
  netvitals fleet --from reports/    saved reports, when the API server is down

Exit status: 0 no incident, 1 incidents, 2 no incident but some node has no verdict.";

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

    /// Stop asking after this long; one node gets at most 10 s of it
    #[arg(long, global = true, env = "NETVITALS_TIMEOUT", value_name = "TIME", value_parser = positive_duration, default_value = "1m")]
    timeout: Duration,

    /// How many nodes to ask at once
    #[arg(long, global = true, env = "NETVITALS_CONCURRENCY", value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1000), default_value_t = 64)]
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
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let question = Question {
        wanted: Wanted {
            checks: flags.only.clone(),
            node: flags.node.clone().filter(|_| flags.view.is_none()),
        },
        is_about_the_past: flags.view.is_some(),
    };
    let mut gathered = gather(&flags, &question)?;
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
    let fleet = Fleet::new(gathered, Timestamp::now());
    match flags.view {
        None => print_overview(&fleet.overview(flags.node.as_deref())?, &flags),
        Some(View::History { last }) => {
            print_timeline(fleet.timeline(flags.node.as_deref())?, last, flags.output)
        }
    }
}

fn gather(flags: &Flags, question: &Question) -> Result<Gathered> {
    let limits = Limits {
        time: flags.timeout,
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
