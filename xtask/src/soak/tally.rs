//! What a soak saw, and whether that passes.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use netvitals_lab::{Cause, Finding, Process};

/// Allocator noise stays below this; a leak of 10 KiB for each fault does not.
const FLAT_KIB: u64 = 512;

#[derive(Default)]
pub struct Tally {
    /// One sample before each round of one or two faults.
    pub usage: Vec<Usage>,
    /// The readings of `ok` while pods had been cut off for too long.
    pub false_oks: usize,
    faults: usize,
    causes: BTreeSet<Cause>,
    found: Vec<Duration>,
    cleared: Vec<Duration>,
    /// Keyed by cause, subject and start, so that each counts once however often it is read.
    false_findings: BTreeSet<(Cause, String, String)>,
}

pub struct Usage {
    resident_kib: u64,
    anonymous_kib: u64,
    descriptors: u64,
}

impl Usage {
    pub fn of(process: &Process) -> Self {
        // The sockets of a request or a probe come and go, and a leaked one stays.
        let readings = (0..10).map(|_| {
            std::thread::sleep(Duration::from_millis(20));
            process.descriptors()
        });
        Self {
            resident_kib: process.resident_kib(),
            anonymous_kib: process.anonymous_kib(),
            descriptors: readings.min().unwrap_or_default(),
        }
    }
}

impl Tally {
    pub fn record(&mut self, cause: Cause, found: Option<Duration>) {
        let (round, name) = (self.usage.len(), cause.to_string());
        println!("{round:4}  {name:20}  found {:>7}", show(found));
        self.faults += 1;
        self.causes.insert(cause);
        self.found.extend(found);
    }

    pub fn record_recovery(&mut self, cleared: Option<Duration>) {
        println!("{:26}cleared {:>7}", "", show(cleared));
        self.cleared.extend(cleared);
    }

    pub fn false_finding(&mut self, finding: &Finding) {
        let key = (
            finding.cause,
            finding.subject.clone(),
            finding.since.clone(),
        );
        if self.false_findings.insert(key) {
            println!("FALSE FINDING: {finding:#?}");
        }
    }

    pub fn verdict(self) -> Result<()> {
        let (faults, rounds) = (self.faults, self.usage.len());
        ensure!(
            rounds >= 4,
            "{rounds} rounds are too few to judge; run for longer"
        );
        println!(
            "\nfaults          {faults} in {rounds} rounds, of {} causes",
            self.causes.len()
        );
        for (name, times) in [("found", &self.found), ("cleared", &self.cleared)] {
            let (count, slowest) = (times.len(), times.iter().max().copied().unwrap_or_default());
            let typical = median(times.iter().copied());
            println!("{name:15} {count}, median {typical:.1?}, slowest {slowest:.1?}");
        }
        println!("false findings  {}", self.false_findings.len());
        println!("false ok        {}", self.false_oks);
        self.trend("RSS in KiB", |usage| usage.resident_kib);
        let memory = self.trend("heap and stacks", |usage| usage.anonymous_kib);
        let descriptors = self.trend("descriptors", |usage| usage.descriptors);

        ensure!(
            self.found.len() == faults,
            "a fault was missed, or closed before its repair"
        );
        ensure!(self.cleared.len() == rounds, "a check did not return to ok");
        ensure!(self.false_findings.is_empty(), "there were false findings");
        ensure!(
            self.false_oks == 0,
            "routing read ok while pods were cut off"
        );
        ensure!(memory <= FLAT_KIB, "memory grew by {memory} KiB");
        ensure!(descriptors == 0, "{descriptors} descriptors leaked");
        Ok(())
    }

    /// Prints the median of each quarter of the run, and returns the growth after the first,
    /// in which caches fill and code is paged in.
    fn trend(&self, name: &str, value: fn(&Usage) -> u64) -> u64 {
        let edge = |quarter: usize| self.usage.len() * quarter / 4;
        let medians = [0, 1, 2, 3].map(|quarter| {
            median(
                self.usage[edge(quarter)..edge(quarter + 1)]
                    .iter()
                    .map(value),
            )
        });
        println!("{name:15} {medians:?} (median of each quarter)");
        medians[3].saturating_sub(medians[1])
    }
}

fn show(time: Option<Duration>) -> String {
    time.map_or("NEVER".into(), |time| format!("{time:.1?}"))
}

fn median<T: Copy + Default + Ord>(values: impl Iterator<Item = T>) -> T {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or_default()
}
