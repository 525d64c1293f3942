//! The contents of the two ConfigMaps: compressed JSON.
//!
//! In an upgrade, daemons and a watcher of different releases meet. So fields may be added, and a
//! change of any other kind needs a new key in the ConfigMaps.

use std::io::{BufReader, BufWriter, Read};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::roster::pace::Pace;
use crate::roster::{Changes, MAX_NODES, Node};

/// After decompression. 5,000 Nodes take over 1 MiB.
const MAX_TEXT_BYTES: u64 = 16 << 20;
const LONGEST_NAME: usize = 253;

/// Names one state of the list. It is random, so that none comes twice after etcd is restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(u64);

impl Version {
    pub fn random() -> Self {
        Self(fastrand::u64(..))
    }
}

/// How a version differs from the one before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub previous: Version,
    pub changes: Changes,
}

/// The whole list. Nobody watches it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Whole {
    pub version: Version,
    /// Lets a watcher that starts announce a version that the one before it could not.
    pub step: Option<Step>,
    /// Sorted by name.
    pub nodes: Vec<Node>,
}

/// What every daemon watches. It is written after the whole list.
#[derive(Debug, Serialize, Deserialize)]
pub struct Notice {
    pub version: Version,
    /// `None` in a heartbeat, and for the first version.
    pub step: Option<Step>,
    /// On the API server's clock.
    pub written: Timestamp,
    /// False while changes of Nodes wait for their turn.
    pub is_complete: bool,
    pub pace: Pace,
}

/// The version that a daemon has.
#[derive(Clone, Copy)]
pub struct Position {
    version: Version,
    previous: Option<Version>,
}

/// What a notice means to a daemon.
pub enum Meaning {
    Unchanged,
    Changed(Changes),
    /// The daemon read the whole list just before this notice was due to be replaced.
    Outdated,
    /// The daemon has missed a step, and must read the whole list.
    Gap,
}

impl Position {
    pub fn of(whole: &Whole) -> Self {
        Self {
            version: whole.version,
            previous: whole.step.as_ref().map(|it| it.previous),
        }
    }

    pub fn advance(&mut self, version: Version, step: Option<Step>) -> Meaning {
        match step {
            _ if version == self.version => Meaning::Unchanged,
            Some(Step { previous, changes }) if previous == self.version => {
                (self.version, self.previous) = (version, Some(previous));
                Meaning::Changed(changes)
            }
            _ if Some(version) == self.previous => Meaning::Outdated,
            _ => Meaning::Gap,
        }
    }
}

impl Whole {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let whole: Self = decode(bytes)?;
        ensure!(whole.nodes.is_sorted_by(|a, b| a.name < b.name), DAMAGED);
        check(&whole.nodes)?;
        Ok(whole)
    }
}

impl Notice {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let notice: Self = decode(bytes)?;
        check(notice.step.as_ref().map_or(&[], |it| &it.changes.nodes))?;
        Ok(notice)
    }
}

const DAMAGED: &str = "it holds something that no watcher has written";

/// Names are printed as they are, so each must be one that Kubernetes could have given.
fn check(nodes: &[Node]) -> Result<()> {
    let is_plain = |it: &Node| {
        it.name.len() <= LONGEST_NAME && it.name.bytes().all(|it| it.is_ascii_graphic())
    };
    ensure!(
        nodes.len() <= MAX_NODES && nodes.iter().all(is_plain),
        DAMAGED
    );
    Ok(())
}

/// Decompresses while parsing, so that the whole text is never in memory.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let text = BufReader::new(GzDecoder::new(bytes).take(MAX_TEXT_BYTES));
    serde_json::from_reader(text).ok().context(DAMAGED)
}

pub fn encode(document: &impl Serialize) -> Result<Vec<u8>> {
    let mut text = BufWriter::new(GzEncoder::new(Vec::new(), Compression::default()));
    serde_json::to_writer(&mut text, document)?;
    Ok(text.into_inner()?.finish()?)
}
