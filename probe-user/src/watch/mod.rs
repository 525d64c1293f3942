//! The watches: one for each check, each on a thread of its own, so that a hung host file
//! cannot delay a routing verdict. A watch does the I/O, and turns what it reads into inputs.

mod context;
pub mod etcd;
mod feed;
mod helper;
pub mod routing;
mod runner;
pub mod setup;

pub use context::{Context, Events};
pub use runner::spawn;

use crate::clock::Moment;
use crate::report::Check;
#[doc(hidden)]
pub use crate::{losses::Losses, wakeups::Wakeups};

pub trait Watch: Send + 'static {
    const CHECK: Check;

    /// Does the work that is ready, without waiting. Called before each assessment, and when a
    /// descriptor in its [`Wakeups`] is ready. Returns when to be called again, if it cannot wait
    /// for the next assessment.
    fn collect(&mut self, now: Moment) -> Option<Moment>;

    /// Called each second: does the periodic reading, and posts the check's verdict.
    fn assess(&mut self, now: Moment);
}
