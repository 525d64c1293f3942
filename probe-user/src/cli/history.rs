//! `netvitals history`: what the daemon found while nobody was looking.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;

use super::daemon_client::Daemon;
use super::flags::Format;
use super::stdout;
use crate::output::text::AnyHistoryText;
use crate::report::lenient::AnyEpisode;

#[derive(Args)]
pub struct Flags {
    /// The daemon to ask
    #[arg(
        long,
        env = "NETVITALS_FROM",
        value_name = "URL",
        default_value = "http://127.0.0.1:19480"
    )]
    from: Daemon,

    /// Show only this many of the latest findings
    #[arg(long, env = "NETVITALS_LAST", value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    last: Option<u16>,

    /// The form of the history
    #[arg(long, short, env = "NETVITALS_OUTPUT", default_value = "text")]
    output: Format,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let all: Vec<AnyEpisode> = flags.from.get("/history")?;
    let wanted = flags.last.map_or(all.len(), usize::from);
    let episodes = &all[all.len().saturating_sub(wanted)..];
    match flags.output {
        Format::Text => stdout::print(AnyHistoryText {
            episodes,
            now: Timestamp::now(),
        })?,
        Format::Json => stdout::print_json(&episodes)?,
    }
    Ok(ExitCode::SUCCESS)
}
