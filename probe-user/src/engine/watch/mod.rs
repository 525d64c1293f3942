//! The loop that each check's I/O runs in. A watch reads the host, and turns what it reads into inputs.
//!
//! Each watch has a thread of its own, so that a hung host file cannot delay a routing verdict. A
//! watch may change its check's state only through a `Feed`.

pub mod budget;
mod context;
pub mod feed;
pub mod helper;
mod runner;

pub use self::context::{Context, Events};
pub use self::runner::{Launcher, Running};
use crate::base::clock::Moment;
use crate::contract::report::Check;

pub trait Watch: Send + 'static {
    const CHECK: Check;

    /// Does the work that is ready, without waiting. Called before each assessment, and when a
    /// descriptor in its `Wakeups` is ready. Returns when to be called again, if it cannot wait
    /// for the next assessment.
    fn collect(&mut self, now: Moment) -> Option<Moment>;

    /// Called each second: does the periodic reading, and posts the check's verdict.
    fn assess(&mut self, now: Moment);
}
