//! What probes, traffic and the pods' own connections show about a way: does it work, is it silent,
//! or does it lose packets?
//!
//! This folder does no I/O, knows no network plugin or transport, and imports no other folder of
//! `routing`.

mod activity;
mod connections;
mod dropped;
mod evidence;
mod probe;
mod streak;

pub use self::activity::{Activity, Directions, Volume};
pub use self::connections::{Attempts, Connections, Endpoint, Outcome, Pair, Silence};
pub use self::dropped::{Dropped, DroppedSyn, Packet, Reason};
pub use self::evidence::{
    AS_CONTROL, DropEvidence, Evidence, FLOWS, Handshake, LossVerdict, REPORTING_DELAY,
    has_shared_loss_ended,
};
pub use self::probe::{Method, PROBE_PATIENCE, Probe, Size};
pub use self::streak::{ProbeHistory, Recovery, Streak};
