//! What became of the packets that pods and probes sent: does a way work, is it silent, or does it
//! lose some of them? `engine::tries` defines the first two, and `loss` the third.
//!
//! This folder does no I/O, knows no network plugin or transport, and imports no other folder of
//! `routing`.

mod activity;
mod connections;
mod dropped;
mod drops;
mod evidence;
mod loss;
mod outages;
mod probe;
mod recovery;

pub use self::activity::{Activity, Directions, Volume};
pub use self::connections::{Attempts, Connections, Endpoint, Pair, Silence};
pub use self::dropped::{Dropped, DroppedSyn, Packet, Reason};
pub use self::drops::DropEvidence;
pub use self::evidence::{AS_CONTROL, Evidence, Handshake};
pub use self::loss::{FLOWS, LossVerdict, has_shared_loss_ended};
pub use self::probe::{Method, Probe, Size};
pub use self::recovery::Recovery;
pub use crate::base::outcome::Outcome;
pub use crate::engine::tries::{
    PROBE_PATIENCE, PROOF_LASTS, REPORTING_DELAY, Streak, Tries, WINDOW,
};
