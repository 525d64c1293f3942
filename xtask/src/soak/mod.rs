//! `cargo xtask soak`: one daemon lives through a long, seeded run of faults and repairs.

mod cluster;
mod faults;
mod tally;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use netvitals_lab::{Daemon, Finding, Lab, Layout, PATIENCE, Report, State, eventually};

use self::cluster::{Cluster, NODES};
use self::faults::Deck;
use self::tally::{Tally, Usage};
use crate::{root, tools};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 30)]
    minutes: u32,
    /// The same seed gives the same faults in the same order
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The kind of overlay
    #[arg(long, value_enum, default_value_t = Network::Flannel)]
    network: Network,
    /// Test this program rather than a fresh release build
    #[arg(long)]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Network {
    Flannel,
    Calico,
    Ipv6,
    FlowBased,
}

impl From<Network> for Layout {
    fn from(network: Network) -> Self {
        match network {
            Network::Flannel => Self::FLANNEL,
            Network::Calico => Self::CALICO,
            Network::Ipv6 => Self::IPV6,
            Network::FlowBased => Self::FLOW_BASED,
        }
    }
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
    let lab = Lab::new(options.network.into(), NODES);
    let cluster = Cluster::start(&lab);
    let mut deck = Deck::default();
    let mut watch = Watch {
        probe: lab.node(1).serve(),
        tally: Tally::default(),
    };

    while Instant::now() < end {
        watch.until(|_| false, seconds(&mut rng, 4), |_| false);
        watch.tally.usage.push(Usage::of(watch.probe.process()));

        let (fault, repair) = deck.strike(&cluster, &mut rng);
        let is_true = |finding: &Finding| fault.explains(finding);
        let is_open = |report: &Report| report.findings.iter().any(is_true);
        let found = watch.until(is_true, PATIENCE, is_open);
        let closed_early = watch.until(is_true, seconds(&mut rng, 3), |report| !is_open(report));
        if let Some(after) = found.and(closed_early) {
            println!("CLOSED {after:.1?} after it was found, before the repair:");
        }
        repair();
        let cleared = watch.until(|it| fault.explains_amid_repair(it), PATIENCE, is_healthy);
        if cleared.is_none() {
            println!("NOT HEALTHY after the repair: {:#?}", watch.probe.report());
        }
        watch.tally.record(
            fault.cause,
            found.filter(|_| closed_early.is_none()),
            cleared,
        );
    }
    watch.tally.verdict()
}

/// No finding is not enough: a check must not be left `unknown` either.
fn is_healthy(report: &Report) -> bool {
    report.findings.is_empty() && report.checks.values().all(|state| *state == State::Ok)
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
    /// How long it took until the report was as `wanted`, if that happened within `limit`.
    /// Meanwhile, each finding that is not true is tallied.
    fn until(
        &mut self,
        is_true: impl Fn(&Finding) -> bool,
        limit: Duration,
        wanted: impl Fn(&Report) -> bool,
    ) -> Option<Duration> {
        let started = Instant::now();
        let happened = eventually(limit, || {
            let report = self.probe.report();
            for finding in &report.findings {
                if !is_true(finding) {
                    self.tally.false_finding(finding);
                }
            }
            wanted(&report)
        });
        happened.then(|| started.elapsed())
    }
}
