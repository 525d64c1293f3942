//! The steps of a long run. A failure does not stop the next step, so that one run shows them all.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::Counts;

/// Runs `action`, and says when it starts and how long it took.
pub fn step<T>(name: &str, action: impl FnOnce() -> Result<T>) -> Result<T> {
    eprintln!("== {name}");
    let started = Instant::now();
    let outcome = action();
    let verb = if outcome.is_ok() { "done" } else { "FAILED" };
    eprintln!("== {name}: {verb} in {:.0?}", started.elapsed());
    outcome.context(name.to_owned())
}

/// Prints the totals, and fails with the error of every step that failed.
pub fn conclude(started: Instant, counts: &Counts, outcomes: Vec<Result<()>>) -> Result<()> {
    eprintln!("== all of it took {:.0?}", started.elapsed());
    println!("total: {counts}");
    let errors = outcomes.into_iter().filter_map(Result::err);
    let errors = Vec::from_iter(errors.map(|error| format!("{error:#}")));
    ensure!(errors.is_empty(), errors.join("\nerror: "));
    Ok(())
}
