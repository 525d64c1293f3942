//! Gathers the events of each CNI call, and shows the call as a tree of its delegates.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;

use super::event::{ending, line, pod, syscall, timed_syscall};
use super::{EventLine, between, seconds};
use crate::base::text::roughly;
use crate::contract::event::{CniResult, CniStep, CniSyscall, Event, Kind, Phase, What};

/// Past this many running calls, a new one gets plain lines.
const MAX_CALLS: usize = 8192;
const MAX_BRANCHES: usize = 40;
const MAX_DEPTH: usize = 8;
/// A syscall that takes this long is worth a line even if it succeeds.
const SLOW: Duration = Duration::from_millis(100);
/// A call that runs for this long is shown as it stands, since it may never end.
const OVERDUE: Duration = Duration::from_secs(5);
/// Indents the tree to the subject column of the call's own line.
const MARGIN: usize = 21;

#[derive(Default)]
pub struct CallTrees(BTreeMap<u32, Call>);

struct Call {
    start: Event,
    /// In reading order: each delegate is followed by what it did.
    branches: Vec<Branch>,
    omitted: usize,
    was_overdue: bool,
}

enum Branch {
    Delegate(CniStep),
    Syscall(CniSyscall),
}

impl CallTrees {
    /// Takes in a `cni` or `syscall` event, and returns what there is to print now.
    pub fn add(&mut self, event: &Event) -> Option<String> {
        let own_line = || EventLine(event).to_string();
        match &event.what {
            What::Cni(step) if step.depth == 0 && step.phase == Phase::Start => {
                if self.0.len() < MAX_CALLS {
                    self.0.insert(step.call, Call::new(event));
                }
                Some(own_line())
            }
            What::Cni(step) if step.depth == 0 => {
                let call = self.0.remove(&step.call);
                let call = call.unwrap_or_else(|| Call::new(event));
                Some(own_line() + &call.tree(&step.phase))
            }
            What::Cni(step) => match self.0.get_mut(&step.call) {
                Some(call) => {
                    call.add_step(step);
                    None
                }
                // An orphan, or part of a call that began before the trace.
                None => Some(own_line()),
            },
            What::Syscall(made) => {
                self.0.get_mut(&made.call)?.add_syscall(made);
                None
            }
            What::Vxlan(_) | What::Miss(_) | What::Drop(_) | What::Connect(_) => None,
        }
    }

    /// The calls that have just become overdue.
    pub fn overdue(&mut self, now: Timestamp) -> String {
        let mut text = String::new();
        for call in self.0.values_mut() {
            if !call.was_overdue && between(call.start.time, now) >= OVERDUE {
                call.was_overdue = true;
                text += &call.unfinished(now);
            }
        }
        text
    }

    /// Every call that has not ended.
    pub fn unfinished(&self, now: Timestamp) -> String {
        self.0.values().map(|call| call.unfinished(now)).collect()
    }
}

impl Call {
    fn new(start: &Event) -> Self {
        Self {
            start: start.clone(),
            branches: Vec::new(),
            omitted: 0,
            was_overdue: false,
        }
    }

    fn add_step(&mut self, step: &CniStep) {
        let running = self.branches.iter_mut().find_map(|branch| match branch {
            Branch::Delegate(known) if known.pid == step.pid && known.phase == Phase::Start => {
                Some(known)
            }
            _ => None,
        });
        match running {
            Some(known) => known.clone_from(step),
            None => self.push(Branch::Delegate(step.clone())),
        }
    }

    fn add_syscall(&mut self, made: &CniSyscall) {
        let is_repeat = |branch: &Branch| {
            matches!(branch, Branch::Syscall(known)
                if (known.pid, known.syscall, &known.target, &known.errno)
                    == (made.pid, made.syscall, &made.target, &made.errno))
        };
        let has_failed = made.errno.is_some() && !made.routine;
        if is_slow(made) || has_failed && !self.branches.iter().any(is_repeat) {
            self.push(Branch::Syscall(made.clone()));
        }
    }

    /// What comes last explains a failure best, so the oldest branch makes room.
    fn push(&mut self, branch: Branch) {
        if self.branches.len() == MAX_BRANCHES {
            let is_syscall = |branch: &Branch| matches!(branch, Branch::Syscall(_));
            let oldest = self.branches.iter().position(is_syscall);
            self.branches.remove(oldest.unwrap_or(0));
            self.omitted += 1;
        }
        let parent = self
            .branches
            .iter()
            .rposition(|it| it.is_parent_of(&branch));
        let place = parent.map_or(self.branches.len(), |parent| {
            let is_below = |later: &&Branch| later.level() > self.branches[parent].level();
            parent
                + 1
                + self.branches[parent + 1..]
                    .iter()
                    .take_while(is_below)
                    .count()
        });
        self.branches.insert(place, branch);
    }

    fn unfinished(&self, now: Timestamp) -> String {
        let What::Cni(step) = &self.start.what else {
            return String::new();
        };
        let story = format!(
            "{} {} {} after {} (pid {})",
            step.plugin,
            step.command,
            ending(&Phase::Start),
            roughly(between(self.start.time, now)),
            step.pid
        );
        line(now, Kind::Cni, &pod(step.pod.as_deref()), &story) + &self.tree(&Phase::Start)
    }

    fn tree(&self, phase: &Phase) -> String {
        let (has_succeeded, explanations) = match phase {
            Phase::Start => (false, &[][..]),
            Phase::End {
                result,
                failed_syscalls,
                ..
            } => (*result == CniResult::Ok, &failed_syscalls[..]),
        };
        let mut rows: Vec<_> = self
            .branches
            .iter()
            .filter_map(|branch| branch.row(has_succeeded))
            .collect();
        let is_syscall = |branch: &Branch| matches!(branch, Branch::Syscall(_));
        if !self.branches.iter().any(is_syscall) {
            rows.extend(explanations.iter().map(|failure| (1, failure.clone())));
        }
        if self.omitted > 0 && !has_succeeded {
            rows.insert(0, (1, format!("{} earlier lines left out", self.omitted)));
        }
        draw(&rows)
    }
}

impl Branch {
    fn level(&self) -> usize {
        match self {
            Self::Delegate(step) => step.depth,
            Self::Syscall(made) => made.depth.saturating_add(1),
        }
    }

    /// Whether this branch is the parent of `child`. Programs of a pipeline run side by side, so the
    /// order of events does not tell.
    fn is_parent_of(&self, child: &Self) -> bool {
        match (self, child) {
            (Self::Syscall(_), _) => false,
            (Self::Delegate(step), Self::Delegate(child)) => child.parent == Some(step.pid),
            // A subshell has a pid of its own, and its program's name and depth.
            (Self::Delegate(step), Self::Syscall(made)) => {
                (step.depth, &step.plugin) == (made.depth, &made.plugin)
            }
        }
    }

    /// The branch's depth and text. Failures within a call that succeeded are left out.
    fn row(&self, call_succeeded: bool) -> Option<(usize, String)> {
        let text = match self {
            Self::Delegate(step) if step.phase == Phase::Start => {
                format!("{} {} (pid {})", step.plugin, ending(&step.phase), step.pid)
            }
            Self::Delegate(step) => format!("{} {}", step.plugin, ending(&step.phase)),
            Self::Syscall(made) if is_slow(made) => timed_syscall(made),
            Self::Syscall(_) if call_succeeded => return None,
            Self::Syscall(made) => syscall(made),
        };
        Some((self.level().clamp(1, MAX_DEPTH), text))
    }
}

fn is_slow(made: &CniSyscall) -> bool {
    made.duration_seconds.map(seconds) >= Some(SLOW)
}

/// Rows come in reading order, each with its depth from 1 on.
fn draw(rows: &[(usize, String)]) -> String {
    let mut drawing = String::new();
    for (index, (depth, text)) in rows.iter().enumerate() {
        let goes_on = |level: usize| {
            let mut later = rows[index + 1..].iter().map(|(depth, _)| *depth);
            later.find(|&depth| depth <= level) == Some(level)
        };
        let trunks: String = (1..*depth)
            .map(|level| if goes_on(level) { "│  " } else { "   " })
            .collect();
        let twig = if goes_on(*depth) { "├─" } else { "└─" };
        // Writing to a string cannot fail.
        let _ = writeln!(drawing, "{:MARGIN$}{trunks}{twig} {text}", "");
    }
    drawing
}
