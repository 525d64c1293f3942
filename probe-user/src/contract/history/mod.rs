//! Past findings: what `/history` and `history --output json` print, and the file that keeps them.
//!
//! Users rely on these fields: add, and never rename.

pub(crate) mod backdrop;
pub(crate) mod stored;
pub(crate) mod window;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::event::Event;
use super::report::Finding;

/// One finding, from its opening to its closing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
// The parameters let `AnyEpisode` hold findings and events that this release does not know.
pub struct Episode<F = Finding, E = Event> {
    pub finding: F,
    /// Null while it is open.
    #[schemars(with = "Option<String>")]
    pub closed: Option<Timestamp>,
    /// Lets a restarted daemon recognise the fault, even under another cause or subject.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Whether a daemon stopped while it was open, and no later one has yet seen if it goes on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_interrupted: bool,
    /// If it has outlasted a restart: the finding of the daemon that saw it begin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_restart: Option<F>,
    /// The latest events about the finding's subject before it opened, and before it closed.
    pub events: Vec<E>,
}
