//! `cargo xtask soak`: one daemon lives through a long, seeded run of faults and repairs.
//!
//! The daemon has a hold of 3 s, and watches one of five nodes that have traffic, pod churn and an
//! etcd client. One fault in three comes with a second, on the way to another peer. The run fails if:
//!
//! - a fault is missed, or its finding closes before the repair;
//! - `routing` reads `ok` once pods have been cut off for the hold and 5 s;
//! - a check does not return to `ok`;
//! - any other finding opens, except a missing entry while a repair rewrites the tables;
//! - from the second quarter to the last, descriptors grow, or memory grows by over 512 KiB.
//!
//! It leaves out the two full tables, `subnet_conflict`, `local_rule_missing`,
//! `bridge_netfilter_off`, `runtime_down`, `network_not_ready`, `cni_wrong_network`, and the causes
//! of `etcd` other than failed connects. Those have tests of their own. `cargo xtask release soak`
//! has Services and witnesses, on a real cluster.

mod cluster;
mod faults;
mod tally;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use netvitals_lab::{
    Check, Daemon, Finding, HOLD, Lab, Layout, PATIENCE, Report, State, eventually,
};

use self::cluster::{Cluster, NODES};
use self::faults::{Deck, Injected};
use self::tally::{Tally, Usage};
use crate::{root, tools};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 30)]
    minutes: u32,
    /// The same seed gives the same faults in the same order
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The kind of pod network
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
    /// flannel's direct routes
    HostGw,
    HostGwIpv6,
    /// Calico's direct routes, written by BIRD
    CalicoBgp,
}

impl From<Network> for Layout {
    fn from(network: Network) -> Self {
        match network {
            Network::Flannel => Self::FLANNEL,
            Network::Calico => Self::CALICO,
            Network::Ipv6 => Self::IPV6,
            Network::FlowBased => Self::FLOW_BASED,
            Network::HostGw => Self::HOST_GW,
            Network::HostGwIpv6 => Self::HOST_GW_V6,
            Network::CalicoBgp => Self::CALICO_BGP,
        }
    }
}

pub fn run(options: Options) -> Result<()> {
    let prepare = || {
        tools::lab()?;
        tools::other_networks()?;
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
        never_ok_from: None,
    };

    while Instant::now() < end {
        watch.until(|_| false, seconds(&mut rng, 4), |_| false);
        watch.tally.usage.push(Usage::of(watch.probe.process()));

        let (faults, repairs): (Vec<_>, Vec<_>) =
            deck.strike(&cluster, &mut rng).into_iter().unzip();
        let overdue = Instant::now() + HOLD + Duration::from_secs(5);
        // The first may hide the second, which must then be found once the first is repaired.
        for (at, repair) in repairs.into_iter().enumerate() {
            let (fault, unrepaired) = (&faults[at], &faults[at..]);
            watch.never_ok_from = unrepaired
                .iter()
                .any(Injected::cuts_pods_off)
                .then_some(overdue);
            let is_true = |finding: &Finding| {
                unrepaired.iter().any(|it| it.explains(finding))
                    || faults[..at]
                        .iter()
                        .any(|it| it.explains_amid_repair(finding))
            };
            let is_open = |report: &Report| report.findings.iter().any(|it| fault.explains(it));
            let found = watch.until(is_true, PATIENCE, is_open);
            let lasts = seconds(&mut rng, 3) + overdue.saturating_duration_since(Instant::now());
            let closed_early = watch.until(is_true, lasts, |report| !is_open(report));
            if let Some(after) = found.and(closed_early) {
                println!("CLOSED {after:.1?} after it was found, before the repair:");
            }
            repair();
            watch
                .tally
                .record(fault.cause, found.filter(|_| closed_early.is_none()));
        }
        watch.never_ok_from = None;
        let is_true = |finding: &Finding| faults.iter().any(|it| it.explains_amid_repair(finding));
        let cleared = watch.until(is_true, PATIENCE, is_healthy);
        if cleared.is_none() {
            println!("NOT HEALTHY after the repair: {:#?}", watch.probe.report());
        }
        watch.tally.record_recovery(cleared);
    }
    watch.tally.verdict()
}

/// True if there is no finding, and no check is left `unknown`. This lab has no Service.
fn is_healthy(report: &Report) -> bool {
    let is_back =
        |(check, state): (&Check, &State)| *state == State::Ok || *check == Check::Services;
    report.findings.is_empty() && report.checks.iter().all(is_back)
}

fn seconds(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(rng.u64(1000..=most * 1000))
}

/// Reads the report all the time, so that no finding goes unseen.
struct Watch {
    probe: Daemon,
    tally: Tally,
    /// Set while pods are cut off.
    never_ok_from: Option<Instant>,
}

impl Watch {
    /// How long it took until the report was as `wanted`, if that happened within `limit`.
    /// Meanwhile, each false finding is counted.
    fn until(
        &mut self,
        is_true: impl Fn(&Finding) -> bool,
        limit: Duration,
        wanted: impl Fn(&Report) -> bool,
    ) -> Option<Duration> {
        let (started, earlier_false_oks) = (Instant::now(), self.tally.false_oks);
        let happened = eventually(limit, || {
            let is_overdue = self
                .never_ok_from
                .is_some_and(|from| from <= Instant::now());
            let report = self.probe.report();
            if is_overdue && report.checks[&Check::Routing] == State::Ok {
                if self.tally.false_oks == earlier_false_oks {
                    let summary = &report.details[&Check::Routing].summary;
                    println!("OK WHILE PODS ARE CUT OFF: {summary}");
                }
                self.tally.false_oks += 1;
            }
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
