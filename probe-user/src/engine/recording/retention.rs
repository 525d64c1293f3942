//! Chooses which of the older recordings to delete, when there are too many.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use super::Line;
use super::lines::Lines;
use crate::contract::reading::lenient::{AnyReport, Name};
use crate::contract::report::Cause;

/// More findings than this in one file are not compared with those of others.
const MAX_FINDINGS: usize = 20_000;

type Findings = BTreeSet<(Name<Cause>, String)>;

pub struct Kept {
    pub path: PathBuf,
    size: u64,
    /// Read only if the choice needs them. `None` if the file does not list its findings.
    findings: OnceCell<Option<Findings>>,
}

impl Kept {
    /// `None` for a file that holds something other than a recording.
    pub fn at(path: PathBuf) -> Option<Self> {
        let file = File::open(&path).ok()?;
        let size = file.metadata().ok()?.len();
        let findings = match size {
            0 => OnceCell::from(Some(Findings::new())),
            _ => Lines::new(file).header().ok().map(|_| OnceCell::new())?,
        };
        Some(Self {
            path,
            size,
            findings,
        })
    }

    fn findings(&self) -> Option<&Findings> {
        self.findings.get_or_init(|| self.read_findings()).as_ref()
    }

    /// Takes the findings from the node's own reports, since a replay would cost the node far more.
    fn read_findings(&self) -> Option<Findings> {
        let mut lines = Lines::new(File::open(&self.path).ok()?);
        lines.header().ok()?.started?;
        let mut findings = Findings::new();
        while let Ok(line) = lines.next() {
            if line.starts_with(b"{\"report\"")
                && let Line::Report(json) = serde_json::from_slice(line).ok()?
            {
                let report: AnyReport = serde_json::from_str(json.get()).ok()?;
                findings.extend(report.findings.into_iter().map(|it| (it.cause, it.subject)));
                if findings.len() > MAX_FINDINGS {
                    return None;
                }
            }
        }
        Some(findings)
    }

    fn is_covered_by(&self, other: &Self) -> bool {
        other.path != self.path
            && other.size >= self.size
            && (self.findings().zip(other.findings())).is_some_and(|(a, b)| a.is_subset(b))
    }
}

/// The index of the file to delete. `files` has the oldest first. The choice is a file with no
/// finding, else a file whose findings a larger file has too, else the oldest. Short runs go before
/// long runs, so that a crash loop pushes out only its own files.
pub fn least_needed(files: &[Kept]) -> usize {
    let mut order = Vec::from_iter(0..files.len());
    // Full parts differ a little in size, and must still go by age.
    order.sort_by_key(|&at| files[at].size.checked_ilog2());
    let is_healthy = |at: &&usize| files[**at].findings().is_some_and(Findings::is_empty);
    let is_covered = |at: &&usize| files.iter().any(|it| files[**at].is_covered_by(it));
    let healthy = order.iter().find(is_healthy);
    *healthy
        .or_else(|| order.iter().find(is_covered))
        .unwrap_or(&0)
}
