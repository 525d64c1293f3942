//! Settings for property tests.

/// Property tests draw the same cases on every run; `PROPTEST_RNG_SEED` picks others.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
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
