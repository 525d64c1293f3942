//! The chart's defaults on a busy cluster, through rollouts and a fault on each of two workers at once.
//!
//! It fails on a finding that no fault explains, on `ok` during a fault, on a fault that is never
//! named, and if a daemon's heap grows. `cargo xtask release soak` runs it.

mod faults;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{env, thread};

use netvitals_lab::kube::{KUBE_PATIENCE, KubeNode};
use netvitals_lab::{Check, Report, State};

use self::faults::{STRIKES, Strike};
use crate::defaults::healthy_cluster;
use crate::probe::Probe;
use crate::workload::Deployment;

/// The default hold, and the 5 s in which a finding opens after it.
const TIME_TO_FIND: Duration = Duration::from_secs(20);
/// The bounded history fills meanwhile, and takes less than this.
const FLAT_KIB: u64 = 512;
/// The least that a worker must receive between two rounds of faults.
const BUSY_MEGABYTES: u64 = 20;

/// A fault, and the position of its node among the probes.
type Struck = (&'static Strike, usize);

struct Watch<'a> {
    probes: Vec<Probe<'a>>,
    mistakes: BTreeSet<String>,
}

impl Watch<'_> {
    /// Reads every report until they are as `wanted`, and notes each finding that `faults` do not explain.
    fn until(
        &mut self,
        faults: &[Struck],
        what: &str,
        wanted: impl Fn(&[Report]) -> bool,
    ) -> Vec<Report> {
        let began = Instant::now();
        loop {
            let reports = Vec::from_iter(self.probes.iter().map(Probe::report));
            for (at, report) in reports.iter().enumerate() {
                for finding in &report.findings {
                    let explains = |&(fault, node): &Struck| match node == at {
                        true => fault.cause == finding.cause,
                        false => fault.from_outside.contains(&finding.cause),
                    };
                    if !faults.iter().any(explains) {
                        let (node, cause, since) = (&report.node, finding.cause, &finding.since);
                        self.note(format!("{node} has {cause} since {since}"), finding);
                    }
                }
            }
            if wanted(&reports) {
                return reports;
            } else if began.elapsed() > KUBE_PATIENCE {
                self.note(format!("{what} did not happen"), &reports);
                return reports;
            }
            thread::sleep(Duration::from_millis(500));
        }
    }

    fn note(&mut self, mistake: String, details: &impl std::fmt::Debug) {
        if self.mistakes.insert(mistake.clone()) {
            println!("MISTAKE: {mistake}: {details:#?}");
        }
    }
}

fn heap_kib(node: &KubeNode) -> u64 {
    let script = "for pid in $(pidof netvitals); do
        if grep -qa serve /proc/$pid/cmdline; then awk '/RssAnon/ {printf $2}' /proc/$pid/status; fi
    done";
    node.sh(script).parse().expect("one daemon runs")
}

fn tunnel_megabytes(node: &KubeNode) -> u64 {
    let bytes = node.sh("awk '/flannel.1:/ {printf \"%s\", $2}' /proc/net/dev");
    bytes.parse::<u64>().expect("a number") / 1_000_000
}

fn is_healthy(reports: &[Report]) -> bool {
    let is_back = |it: &Report| [Check::Routing, Check::Services].map(|check| it.checks[&check]);
    (reports.iter()).all(|it| it.findings.is_empty() && is_back(it) == [State::Ok; 2])
}

#[test]
#[ignore = "runs in `cargo xtask release`"]
fn two_faults_at_a_time_give_no_false_ok_and_no_false_finding() {
    let minutes = env::var("SOAK_MINUTES").map_or(60, |it| it.parse().expect("a number"));
    let (cluster, workers) = &healthy_cluster();
    let pods = [0, 1].map(|it| Deployment::start(cluster, &workers[it], "soak", 2));
    pods.iter().for_each(|it| it.wait_until_running(2));
    pods[0].keep_fetching_from(&pods[1]);
    pods[1].keep_fetching_from(&pods[0]);
    let nodes = workers.iter().chain([cluster.control_plane()]);
    let mut watch = Watch {
        probes: nodes.map(|it| Probe::on(cluster, it)).collect(),
        mistakes: BTreeSet::new(),
    };

    let (began, mut heaps) = (Instant::now(), Vec::new());
    while began.elapsed() < Duration::from_mins(minutes) {
        // Every pair comes once in 49 rounds.
        let round = heaps.len();
        let kinds = [round, 2 * round + round / STRIKES.len() + 1];
        let faults = [0, 1].map(|node| (&STRIKES[kinds[node] % STRIKES.len()], node));
        let name = format!(
            "round {round}, {} and {}",
            faults[0].0.cause, faults[1].0.cause
        );
        heaps.push(heap_kib(&workers[0]));

        pods[round % 2].restart();
        let (calm, before) = (Instant::now(), tunnel_megabytes(&workers[0]));
        watch.until(&[], &name, |_| calm.elapsed() > TIME_TO_FIND);
        let traffic = tunnel_megabytes(&workers[0]) - before;
        assert!(traffic >= BUSY_MEGABYTES, "{name}: only {traffic} MB");

        let repairs = faults.map(|(fault, node)| (fault.apply)(cluster, &workers[node]));
        let struck = Instant::now();
        let reports = watch.until(&faults, &name, |_| struck.elapsed() > TIME_TO_FIND);
        for (fault, node) in faults {
            if reports[node].checks[&fault.check] == State::Ok {
                watch.note(format!("{name}: {} read ok", fault.check), &reports[node]);
            }
        }
        watch.until(&faults, &format!("{name}: naming"), |reports| {
            (faults.iter()).all(|(fault, node)| reports[*node].causes().contains(&fault.cause))
        });
        let (named, repaired) = (struck.elapsed(), Instant::now());
        repairs.into_iter().for_each(|it| it.repair());
        // A fault that has come and gone three times stays open for longer.
        watch.until(&faults, &format!("{name}: recovery"), is_healthy);
        println!(
            "{name}: named within {named:.0?}, cleared in {:.0?}, {traffic} MB before, heap {} KiB",
            repaired.elapsed(),
            heaps[round]
        );
    }

    assert_eq!(watch.mistakes, BTreeSet::new());
    assert!(heaps.len() >= 4, "too few rounds; raise SOAK_MINUTES");
    // One reading varies by some 250 KiB, with what the round before it has left to be freed.
    let medians = [1, 3].map(|quarter| {
        let mut heaps = heaps[heaps.len() * quarter / 4..heaps.len() * (quarter + 1) / 4].to_vec();
        heaps.sort_unstable();
        heaps[heaps.len() / 2]
    });
    println!("the median heap of the second and the last quarter: {medians:?} KiB");
    assert!(medians[1] <= medians[0] + FLAT_KIB, "{heaps:?}");
}
