//! `netvitals explain`: the runbook, offline.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantArray;

use super::stdout;
use crate::diagnosis::Cause;
use crate::output::text::{CauseList, RunbookEntry};

#[derive(Args)]
pub struct Flags {
    /// A finding's cause, as tunnel_blocked [default: list them all]
    #[arg(value_parser = causes(), hide_possible_values = true)]
    cause: Option<Cause>,
}

/// With the names known to clap, shells complete them and a misspelt one gets a suggestion.
fn causes() -> impl TypedValueParser<Value = Cause> {
    let names = Cause::VARIANTS.iter().map(<&str>::from);
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Cause>())
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    match flags.cause {
        Some(cause) => stdout::print(RunbookEntry(cause))?,
        None => stdout::print(CauseList)?,
    }
    Ok(ExitCode::SUCCESS)
}
