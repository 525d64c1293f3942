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
    /// A finding's cause, as tunnel_blocked, or a word of some causes, as dns [default: list them all]
    #[arg(value_parser = CauseParser, hide_possible_values = true)]
    cause: Option<Causes>,
}

/// One cause, or all that have a word or a check in common.
#[derive(Clone)]
struct Causes(Vec<Cause>);

/// Gives clap the names of the causes, for shell completion and for suggestions after a typo.
#[derive(Clone)]
struct CauseParser;

impl TypedValueParser for CauseParser {
    type Value = Causes;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<Causes, Error> {
        let typed = (value.to_string_lossy().trim().to_lowercase()).replace(['-', ' '], "_");
        let has_word = |it: &Cause| {
            it.check().to_string() == typed || format!("_{it}_").contains(&format!("_{typed}_"))
        };
        let causes = match typed.parse() {
            Ok(cause) => vec![cause],
            Err(_) => Cause::VARIANTS.iter().copied().filter(has_word).collect(),
        };
        if !causes.is_empty() {
            return Ok(Causes(causes));
        }
        let parser = PossibleValuesParser::new(names()).map(|_| Causes(Vec::new()));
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
    match flags.cause.as_ref().map_or(Cause::VARIANTS, |it| &it.0) {
        [cause] => stdout::print(RunbookEntry(*cause))?,
        causes => stdout::print(CauseList(causes))?,
    }
    Ok(ExitCode::SUCCESS)
}
