//! `netvitals schema`: the JSON Schema of each JSON output. docs/schema holds the same.

use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use schemars::Schema;
use schemars::generate::SchemaSettings;

use super::stdout;
use crate::contract::event::Event;
use crate::contract::history::Episode;
use crate::contract::identity::ServedReport;
use crate::contract::peers::{PathTest, PeerRow};
use crate::contract::why::Explanation;
use crate::fleet::{Overview, Timeline};

#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    /// /findings, and `check --output json`
    Report,
    /// Each line of `trace --output json`
    Event,
    /// /history, and `history --output json`
    History,
    /// `peers --output json`
    Peers,
    /// `peers ADDRESS --output json`
    Paths,
    /// `fleet --output json`
    Fleet,
    /// `fleet history --output json`
    FleetHistory,
    /// `why --output json`
    Why,
}

impl Document {
    fn schema(self) -> Schema {
        let generator = SchemaSettings::draft2020_12().for_serialize();
        let generator = generator.into_generator();
        match self {
            Self::Report => generator.into_root_schema_for::<ServedReport>(),
            Self::Event => generator.into_root_schema_for::<Event>(),
            Self::History => generator.into_root_schema_for::<Vec<Episode>>(),
            Self::Peers => generator.into_root_schema_for::<Vec<PeerRow>>(),
            Self::Paths => generator.into_root_schema_for::<Vec<PathTest>>(),
            Self::Fleet => generator.into_root_schema_for::<Overview>(),
            Self::FleetHistory => generator.into_root_schema_for::<Timeline>(),
            Self::Why => generator.into_root_schema_for::<Explanation>(),
        }
    }
}

pub fn print(document: Document) -> Result<ExitCode> {
    stdout::print_json(&document.schema())?;
    Ok(ExitCode::SUCCESS)
}
