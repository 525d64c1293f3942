//! An eBPF network health probe for Kubernetes nodes.
//!
//! This library is the `netvitals` command: [`cli::main`] runs it. [`report`], [`event`], [`history`]
//! and [`peers`] hold the types of its JSON outputs. Everything else is internal.

pub mod cli;
pub mod event;
pub mod history;
pub mod peers;
pub mod report;

mod fleet;
mod identity;
#[cfg(test)]
mod layers;
mod losses;
mod memory;
mod released;
mod wakeups;

// Earlier releases had these public, and the fuzz targets use some.
#[doc(hidden)]
pub mod active;
#[doc(hidden)]
pub mod board;
#[doc(hidden)]
pub mod clock;
#[doc(hidden)]
pub mod diagnosis;
#[doc(hidden)]
pub mod errno;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod kernel;
#[doc(hidden)]
pub mod monitor;
#[doc(hidden)]
pub mod net;
#[doc(hidden)]
pub mod observe;
#[doc(hidden)]
pub mod output;
#[doc(hidden)]
pub mod recording;
#[doc(hidden)]
pub mod settings;
#[doc(hidden)]
pub mod step;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod watch;

/// Property tests draw the same cases on every run; `PROPTEST_RNG_SEED` picks others.
#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let usual = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    match usual.rng_seed {
        RngSeed::Random => Config {
            rng_seed: RngSeed::Fixed(19480),
            ..usual
        },
        RngSeed::Fixed(_) => usual,
    }
}
