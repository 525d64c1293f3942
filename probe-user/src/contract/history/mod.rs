//! Past findings: what `/history` and `history --output json` print.

pub mod merge;
pub mod stored;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::event::Event;
use super::report::Finding;

/// One finding, from its opening to its closing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Episode {
    pub finding: Finding,
    /// Null while it is open.
    #[schemars(with = "Option<String>")]
    pub closed: Option<Timestamp>,
    /// What a later daemon knows it by, whatever its cause and subject are then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Whether a daemon stopped while it was open, and no later one has yet seen if it goes on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_interrupted: bool,
    /// If it has outlasted a restart: the finding of the daemon that saw it begin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_restart: Option<Finding>,
    /// The latest events about the finding's subject before it opened, and before it closed.
    pub events: Vec<Event>,
}
