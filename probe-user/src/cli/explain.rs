//! `netvitals explain`: the runbook, offline.

use std::ffi::OsStr;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::error::ContextKind;
use clap::{Arg, Args, Command, Error};
use strum::VariantArray;

use super::stdout;
use crate::contract::report::Cause;
use crate::output::text::{CauseList, RunbookEntry};

#[derive(Args)]
pub struct Flags {
    /// A finding's cause, as tunnel_blocked [default: list them all]
    #[arg(value_parser = CauseParser, hide_possible_values = true)]
    cause: Option<Cause>,
}

/// Gives clap the names of the causes, for shell completion and for suggestions after a typo.
#[derive(Clone)]
struct CauseParser;

impl TypedValueParser for CauseParser {
    type Value = Cause;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<Cause, Error> {
        let parser = PossibleValuesParser::new(names()).try_map(|name| name.parse::<Cause>());
        parser.parse_ref(command, arg, value).map_err(|mut error| {
            // The whole list would bury the suggestion.
            error.remove(ContextKind::ValidValue);
            error
        })
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(names().map(PossibleValue::new)))
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    Cause::VARIANTS.iter().map(Into::into)
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    match flags.cause {
        Some(cause) => stdout::print(RunbookEntry(cause))?,
        None => stdout::print(CauseList)?,
    }
    Ok(ExitCode::SUCCESS)
}
