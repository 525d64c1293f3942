//! The format of the history in `--state-dir` and at `/history?whole`. Users keep these files, so every later release must
//! read them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::backdrop::{Backdrop, Brief, Stretch};

/// Raised whenever a release writes something that an earlier one cannot read.
const FORMAT: u32 = 1;
pub(crate) const ROUTE: &str = "/history?whole";
pub(crate) const FILE_NAME: &str = "history.json";
pub(crate) const FILES_SET_ASIDE: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Stored {
    /// The format's version, under a name that tells what the file is.
    netvitals_history: u32,
    pub node: String,
    pub saved: Timestamp,
    pub episodes: Vec<Box<RawValue>>,
    #[serde(default)]
    watched: Vec<Stretch>,
    #[serde(default)]
    brief: Vec<Brief>,
}

#[derive(Deserialize)]
struct Version {
    netvitals_history: u64,
}

/// Where a daemon puts the histories that it cannot use.
pub(crate) fn places_aside(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let first = folder.join(FILE_NAME).with_added_extension("unread");
    (0..FILES_SET_ASIDE).map(move |number| match number {
        0 => first.clone(),
        _ => first.with_added_extension(number.to_string()),
    })
}

impl Stored {
    pub(crate) fn new(
        node: &str,
        saved: Timestamp,
        episodes: Vec<Box<RawValue>>,
        Backdrop { watched, brief }: Backdrop,
    ) -> Self {
        Self {
            netvitals_history: FORMAT,
            node: node.into(),
            saved,
            episodes,
            watched,
            brief,
        }
    }

    pub(crate) fn backdrop(&self) -> Backdrop {
        let mut backdrop = Backdrop::default();
        backdrop.add(self.watched.clone(), self.brief.clone());
        backdrop
    }

    pub(crate) fn parse(json: &str) -> Result<Self> {
        let version: Version = serde_json::from_str(json).context("it is damaged")?;
        let format = version.netvitals_history;
        ensure!(
            format <= FORMAT.into(),
            "it has format {format}, and this netvitals reads up to {FORMAT}"
        );
        serde_json::from_str(json).context("it is damaged")
    }

    /// Whether a JSON document is a stored history, of any format.
    pub(crate) fn is_one(json: &str) -> bool {
        json.starts_with('{') && serde_json::from_str::<Version>(json).is_ok()
    }
}
