//! `cargo xtask soak`: one daemon lives through a long, seeded run of faults and repairs.

mod faults;
mod tally;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use netvitals_lab::{Daemon, Finding, Lab, PATIENCE, eventually};

use self::faults::{Cluster, Injected};
use self::tally::{Tally, Usage};
use crate::{root, tools};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 30)]
    minutes: u32,
    /// The same seed gives the same faults in the same order
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Test this program rather than a fresh release build
    #[arg(long)]
    binary: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let prepare = || {
        tools::lab()?;
        crate::shell::given_or_release_build(&options.binary)
    };
    root::in_lab(prepare, || soak(&options))
}

fn soak(options: &Options) -> Result<()> {
    let end = Instant::now() + Duration::from_secs(60) * options.minutes;
    let mut rng = Rng::with_seed(options.seed);
    let lab = Lab::flannel(5);
    let cluster = Cluster::start(&lab);
    let mut watch = Watch {
        probe: lab.node(1).serve(),
        tally: Tally::default(),
    };

    while Instant::now() < end {
        watch.until(None, seconds(&mut rng, 4), |_| false);
        watch.tally.usage.push(Usage::of(watch.probe.process()));

        let (fault, repair) = cluster.inject(&mut rng);
        let is_open = |findings: &[Finding]| findings.iter().any(|finding| fault.explains(finding));
        let found = watch.until(Some(&fault), PATIENCE, is_open);
        let closed_early = watch.until(Some(&fault), seconds(&mut rng, 3), |open| !is_open(open));
        if let Some(after) = found.and(closed_early) {
            println!("CLOSED {after:.1?} after it was found, before the repair:");
        }
        repair();
        let cleared = watch.until(Some(&fault), PATIENCE, <[Finding]>::is_empty);
        watch.tally.record(
            fault.cause,
            found.filter(|_| closed_early.is_none()),
            cleared,
        );
    }
    watch.tally.verdict()
}

fn seconds(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(rng.u64(1000..=most * 1000))
}

/// Reads the report all the time, so that no finding goes unseen.
struct Watch {
    probe: Daemon,
    tally: Tally,
}

impl Watch {
    /// How long it took until the findings were as `wanted`, if that happened within `limit`.
    /// Meanwhile, any finding that `fault` does not explain counts as false.
    fn until(
        &mut self,
        fault: Option<&Injected>,
        limit: Duration,
        wanted: impl Fn(&[Finding]) -> bool,
    ) -> Option<Duration> {
        let started = Instant::now();
        let happened = eventually(limit, || {
            let findings = self.probe.report().findings;
            for finding in &findings {
                if !fault.is_some_and(|fault| fault.explains(finding)) {
                    self.tally.false_finding(finding);
                }
            }
            wanted(&findings)
        });
        happened.then(|| started.elapsed())
    }
}
