//! `fleet --watch`. A terminal is redrawn, and anything else gets the fleet again when it has changed.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Flags, Format, read};
use crate::base::text::{clock, printable};
use crate::cli::{stderr, stdout};
use crate::fleet::Overview;
use crate::output::fleet::OverviewText;

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub fn run(flags: &Flags) -> Result<ExitCode> {
    ensure!(
        !matches!(flags.output, Format::Html),
        "--watch prints text or json, not html"
    );
    ensure!(
        flags.from.iter().all(|it| it != "-"),
        "--watch cannot read standard input again"
    );
    let redraws = io::stdout().is_terminal() && matches!(flags.output, Format::Text);
    let mut shown = None;
    while !stdout::reader_has_left() {
        let began = Instant::now();
        let overview = read(flags).and_then(|it| it.overview(flags.node.as_deref()));
        let gist = overview.as_ref().map_or(Value::Null, gist);
        let (is_new, now) = (shown.as_ref() != Some(&gist), Timestamp::now());
        if redraws {
            print!("{CLEAR_SCREEN}");
        }
        match (overview, flags.output) {
            (Err(error), _) if shown.is_none() => return Err(error),
            _ if !is_new && !redraws => {}
            (Err(error), _) => {
                io::Write::flush(&mut io::stdout())?;
                stderr::remark(printable(
                    format!("{}: no verdict: {error:#}", clock(now)),
                    4000,
                ));
            }
            (Ok(overview), Format::Json) => stdout::print(format_args!("{}\n", json!(overview)))?,
            (Ok(overview), _) => {
                let overview = &overview;
                stdout::print(format_args!(
                    "{}\n{}\n",
                    clock(now),
                    OverviewText { overview, now }
                ))?;
            }
        }
        shown = Some(gist);
        // A large fleet takes a while, and its API server gets as long a rest.
        thread::sleep(began.elapsed().max(SHORTEST_PAUSE));
    }
    Ok(ExitCode::SUCCESS)
}

/// All but the times and counts, which change with every round.
fn gist(overview: &Overview) -> Value {
    let incidents = overview.incidents.iter();
    let incidents = incidents.map(|it| json!([it.cause, it.severity, it.nodes, it.seen_by]));
    let nodes = overview.nodes.iter();
    let nodes = nodes.map(|it| json!([it.name, it.standing, it.checks, it.stopped_agent]));
    incidents.chain(nodes).collect()
}
