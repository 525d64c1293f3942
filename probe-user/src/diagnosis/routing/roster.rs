//! What the roster adds to the verdicts.

use super::Policy;
use super::context::PeerContext;
use crate::clock::Moment;
use crate::diagnosis::{Cause, Symptom};
use crate::observe::routing::Observations;

/// True if the peer is not expected to work, so that `cause` is no fault.
pub fn excuses(_peer: PeerContext<'_>, _cause: Cause) -> bool {
    false
}

/// Ready nodes that no table here holds.
pub fn unrouted_nodes(_observations: &Observations, _policy: Policy, _now: Moment) -> Vec<Symptom> {
    Vec::new()
}

pub fn name_nodes(_observations: &Observations, _symptoms: &mut [Symptom]) {}

pub fn notes(_observations: &Observations) -> Vec<String> {
    Vec::new()
}
