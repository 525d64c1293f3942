//! An eBPF network health probe for Kubernetes nodes.
//!
//! Data flows one way:
//!
//! ```text
//! kernel, host, active ─> watch ─> observe ─> diagnosis ─> board ─> output, cli
//! ```
//!
//! The stable interface is the `netvitals` command. This library exists for it and its tests.

pub mod active;
pub mod board;
pub mod cli;
pub mod clock;
pub mod diagnosis;
pub mod errno;
pub mod event;
pub mod history;
pub mod host;
pub mod kernel;
pub mod monitor;
pub mod net;
pub mod observe;
pub mod output;
pub mod peers;
pub mod report;
pub mod settings;
pub mod text;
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
