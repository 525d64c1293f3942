//! The totals that end a trace.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use crate::base::text::{plural, roughly};
use crate::contract::event::{Direction, Kind, Layer, Phase, What};

#[derive(Default)]
pub struct Summary {
    /// For each kind, a count for each label. The kernel and the CNI specification bound the
    /// labels.
    totals: BTreeMap<Kind, BTreeMap<String, u64>>,
    pub duration: Duration,
    /// Events that the filters held back.
    pub filtered: u64,
    pub lost: u64,
}

impl Summary {
    pub fn count(&mut self, what: &What) {
        let (label, count) = match what {
            What::Vxlan(traffic) => match traffic.direction {
                Direction::Tx => ("sent".into(), traffic.packets),
                Direction::Rx => ("received".into(), traffic.packets),
            },
            What::Miss(miss) => match miss.layer {
                Layer::L2 => ("in the FDB".into(), miss.count),
                Layer::L3 => ("in the neighbor table".into(), miss.count),
            },
            What::Drop(dropped) => (dropped.reason.clone(), dropped.count),
            What::Connect(connect) => (connect.result.to_string(), 1),
            What::Cni(step) => match &step.phase {
                Phase::End { result, .. } if step.depth == 0 => {
                    (format!("{} {result}", step.command), 1)
                }
                _ => return,
            },
            What::Syscall(made) => (made.errno.as_deref().unwrap_or("ok").into(), 1),
        };
        let of_kind = self.totals.entry(what.kind()).or_default();
        *of_kind.entry(label).or_default() += count;
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\ntraced for {}; ", roughly(self.duration))?;
        if self.totals.is_empty() {
            write!(f, "nothing to count; ")?;
        }
        if self.filtered > 0 {
            write!(f, "{} filtered out; ", plural(self.filtered, "event"))?;
        }
        match self.lost {
            0 => writeln!(f, "no events lost")?,
            lost => writeln!(
                f,
                "{} LOST, so the totals are too low",
                plural(lost, "event")
            )?,
        }
        for (kind, totals) in &self.totals {
            let heading = match kind {
                Kind::Vxlan => "packets",
                Kind::Miss => "misses",
                Kind::Drop => "drops",
                Kind::Connect => "connects",
                Kind::Cni => "CNI calls",
                Kind::Syscall => "syscalls",
            };
            let totals = totals.iter().map(|(what, count)| format!("{count} {what}"));
            writeln!(
                f,
                "  {heading:<10} {}",
                totals.collect::<Vec<_>>().join(", ")
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::event::samples;

    #[test]
    fn totals_and_losses() {
        let mut summary = Summary {
            duration: Duration::from_secs(8),
            filtered: 4,
            lost: 31,
            ..Summary::default()
        };
        for event in samples::all() {
            summary.count(&event.what);
        }
        insta::assert_snapshot!(summary);
    }
}
