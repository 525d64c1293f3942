//! `netvitals history`: what the daemon found while nobody was looking.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use clap::Args;
use jiff::Timestamp;
use serde_json::Value;
use serde_json::value::RawValue;

use super::daemon_client::Daemon;
use super::flags::Format;
use super::saved::{self, Saved};
use super::window::WindowFlags;
use super::{NO_VERDICT, stderr, stdout};
use crate::base::text::{clock, printable};
use crate::contract::history::backdrop::Backdrop;
use crate::contract::history::stored::{FILE_NAME, ROUTE, Stored, places_aside};
use crate::contract::reading::lenient::{self, AnyEpisode};
use crate::contract::reading::merge_histories::merge;
use crate::output::text::{AnyHistoryText, BackdropText};

#[derive(Args)]
pub struct Flags {
    /// The daemon to ask, or a saved history: a file, or the folder of --state-dir; - is stdin
    #[arg(
        long,
        env = "NETVITALS_FROM",
        value_name = "SOURCE",
        default_value = "http://127.0.0.1:19480"
    )]
    from: PathBuf,

    /// Show only this many of the latest findings
    #[arg(long, env = "NETVITALS_LAST", value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    last: Option<u16>,

    #[command(flatten)]
    window: WindowFlags,

    /// The form of the history
    #[arg(long, short, env = "NETVITALS_OUTPUT", default_value = "text")]
    output: Format,
}

struct Past {
    episodes: Vec<AnyEpisode>,
    backdrop: Backdrop,
    /// When the history was saved or fetched.
    time: Timestamp,
    left_out: Vec<Error>,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let (name, window) = (flags.from.display(), flags.window.window()?);
    let remark = |line: String| stderr::remark(printable(line, 4000));
    let mut past = if let Some(path) = file_of(&flags.from) {
        let mut past = read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let set_aside = places_aside(&flags.from).filter(|it| it.exists());
        past.left_out.extend(set_aside.map(|it| {
            anyhow!(
                "{} was set aside; `netvitals fleet history --from` reads the whole folder",
                it.display()
            )
        }));
        if flags.output == Format::Text {
            remark(format!("as saved at {}", clock(past.time)));
        }
        past
    } else {
        let daemon = flags.from.to_string_lossy().parse::<Daemon>();
        let daemon = daemon.map_err(|form| anyhow!("--from {name} is no file or URL; {form}"))?;
        let history = daemon.get::<Value>(ROUTE)?.to_string();
        parse(&history, Timestamp::now())
            .with_context(|| format!("{daemon} does not answer as netvitals does"))?
    };
    for error in &past.left_out {
        remark(format!("netvitals: some of {name} is left out: {error:#}"));
    }
    (past.episodes).retain(|it| window.overlaps(it.known.finding.since, it.known.closed));
    let all = &past.episodes;
    let wanted = flags.last.map_or(all.len(), usize::from);
    let episodes = &all[all.len().saturating_sub(wanted)..];
    match flags.output {
        Format::Text => {
            let (now, backdrop) = (past.time, &past.backdrop);
            stdout::print(AnyHistoryText { episodes, now })?;
            stdout::print(BackdropText { backdrop, window })?;
        }
        Format::Json => stdout::print_json(&episodes)?,
    }
    Ok(ExitCode::from(if past.left_out.is_empty() {
        0
    } else {
        NO_VERDICT
    }))
}

/// The file that `source` names, or `None` if it can only name a daemon.
fn file_of(source: &Path) -> Option<PathBuf> {
    let in_folder = source.join(FILE_NAME);
    if in_folder.exists() || (source.is_dir() && source.is_absolute()) {
        return Some(in_folder);
    }
    let is_named_as_file = source.as_os_str() == "-"
        || source.is_absolute()
        || source.extension().is_some_and(|it| it == "json");
    (is_named_as_file || (source.exists() && !source.is_dir())).then(|| source.into())
}

/// Reads the histories of `--state-dir` and of `--output json`, alone or joined.
fn read(path: &Path) -> Result<Past> {
    let Saved::Text(text) = saved::read(path)? else {
        bail!(
            "it is gzip data; a recording's findings are listed by `netvitals replay --timeline`"
        );
    };
    let modified = path.metadata().and_then(|it| it.modified()).ok();
    let modified = modified.map_or(Ok(Timestamp::now()), Timestamp::try_from)?;
    parse(&text, modified)
}

/// `time` stands for that of a history that has none.
fn parse(text: &str, time: Timestamp) -> Result<Past> {
    let (mut nodes, mut backdrop) = (BTreeSet::new(), Backdrop::default());
    let documents = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let documents = Vec::from_iter(documents.map(|json| -> Result<(Timestamp, Value)> {
        const DAMAGED: &str = "it is damaged, or not JSON";
        let json = json.context(DAMAGED)?.get();
        if !Stored::is_one(json) {
            return Ok((time, serde_json::from_str(json).context(DAMAGED)?));
        }
        let stored = Stored::parse(json)?;
        backdrop.join(stored.backdrop());
        nodes.insert(stored.node);
        Ok((stored.saved, serde_json::to_value(stored.episodes)?))
    }));
    ensure!(
        nodes.len() <= 1,
        "it joins the histories of {} nodes, which `netvitals fleet history --from` reads",
        nodes.len()
    );

    let (mut histories, mut left_out) = (Vec::new(), Vec::new());
    for document in documents {
        let history = document.and_then(|(time, episodes)| {
            let episodes = lenient::from_untrusted(episodes);
            Ok((time, episodes.context("it is not a history of netvitals")?))
        });
        match history {
            Ok(history) => histories.push(history),
            Err(error) => left_out.push(error),
        }
    }
    let Some(time) = histories.iter().map(|(time, _)| *time).max() else {
        return Err(left_out.pop().unwrap_or_else(|| anyhow!("it is empty")));
    };
    Ok(Past {
        episodes: merge(histories),
        backdrop,
        time,
        left_out,
    })
}
