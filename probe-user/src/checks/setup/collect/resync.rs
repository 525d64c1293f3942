//! Keeps the running calls in step with /proc, and looks up what the slow calls wait for.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::calls::running::{self, CniProcess, Role};
use super::calls::waits::Inspection;
use super::programs::CniPrograms;
use super::{PROCESSES, RECORDS_PER_DRAIN, SetupWatch};
use crate::base::clock::Moment;
use crate::checks::setup::state::{Action, Call, CallId, Input, Record};
use crate::contract::event::Verb;

/// A call is inspected in /proc once it has run this long.
const SLOW: Duration = Duration::from_secs(1);
/// The most ADDs that are inspected at a time. Other commands have the same limit, separately.
const MAX_INSPECTED: usize = 6;

/// Mutes the daemons that earlier calls left running. They inherited the `CNI_*` variables, so
/// their children would be mistaken for plugins.
///
/// The waiting records may already have that mistake, so they are dropped. The calls that still run
/// are then found in /proc.
pub(super) fn mute_old_daemons(programs: &mut CniPrograms) {
    let mut daemons = HashSet::new();
    for CniProcess {
        pid, parent, role, ..
    } in running::find().unwrap_or_default()
    {
        let call = CallId::new(pid, 0);
        if (role == Role::Daemon || daemons.contains(&parent))
            && programs.follow(pid, call, 0).is_ok()
        {
            programs.mute(pid, call);
            daemons.insert(pid);
        }
    }
    std::iter::from_fn(|| programs.next_record())
        .take(RECORDS_PER_DRAIN)
        .for_each(drop);
}

impl SetupWatch {
    /// The oldest slow calls, up to the limit.
    pub(super) fn slow_calls(&self, now: Moment) -> Vec<CallId> {
        let age = SLOW.min(self.context.settings.hold / 2);
        let oldest = |adds: bool| {
            let slow = self
                .setup
                .calls
                .iter()
                .take_while(move |(_, call)| call.age(now) >= age);
            slow.filter(move |(_, call)| (call.request.verb == Verb::Add) == adds)
                .take(MAX_INSPECTED)
        };
        oldest(true)
            .chain(oldest(false))
            .map(|(id, _)| id)
            .collect()
    }

    pub(super) fn inspect(&mut self, calls: &[CallId]) {
        self.forget_dead_processes(calls);
        let mut inspection = Inspection::default();
        for &id in calls {
            if let Some(wait) = self
                .setup
                .calls
                .get(id)
                .and_then(|call| inspection.wait_of(call))
            {
                self.setup.apply(Moment::now(), Input::Waits(id, wait));
            }
        }
    }

    /// Finds the starts and exits that have no record, because it was lost or never made.
    pub(super) fn resynchronize(&mut self) {
        let all: Vec<_> = self.setup.calls.iter().map(|(id, _)| id).collect();
        self.forget_dead_processes(&all);
        let found = running::find().unwrap_or_default();
        // Some processes started during the search of /proc, and their records are waiting.
        self.drain();
        let processes = self
            .setup
            .calls
            .iter()
            .flat_map(|(id, call)| call.running().map(move |process| (process.pid, id)));
        let mut known: HashMap<_, _> = processes.collect();
        let mut outputs = HashMap::new();
        for process in found {
            let own = known.get(&process.pid).or(known.get(&process.parent));
            let call = match own {
                Some(call) => *call,
                None if matches!(process.role, Role::Child | Role::Daemon) => continue,
                None => CallId::new(process.pid, process.started.as_nanos()),
            };
            if call.pid() == process.pid && process.role == Role::Plugin {
                outputs.insert(call, process.output);
            }
            if known.insert(process.pid, call).is_none() {
                self.adopt(process, call, outputs.get(&call).copied().unwrap_or(0));
            }
        }
    }

    fn adopt(&mut self, process: CniProcess, call: CallId, output: u64) {
        let CniProcess {
            pid,
            parent,
            started: at,
            path,
            request,
            role,
            ..
        } = process;
        if let Some(programs) = &mut self.programs {
            if programs.follow(pid, call, output).is_err() {
                self.context.losses.add(PROCESSES, 1);
            }
            // The kernel now reports this process's exit, but the process may already be gone.
            if !running::is_alive(pid, at) {
                return programs.unfollow(pid, call);
            }
        }
        let actions = match role {
            Role::Plugin if call.pid() == pid => vec![Action::Start { path, request }],
            Role::OrphanedDelegate if call.pid() == pid => {
                vec![Action::OrphanedDelegate { path, request }]
            }
            _ => vec![
                Action::Fork { parent },
                Action::Exec {
                    path,
                    verb: Some(request.verb),
                },
            ],
        };
        for action in actions {
            self.take(Record {
                at,
                call,
                pid,
                action,
            });
        }
    }

    /// Forgets processes whose exit was missed. Otherwise a dead process, or the next owner of its
    /// pid, would look like a hung plugin.
    fn forget_dead_processes(&mut self, calls: &[CallId]) {
        let processes = |&id| {
            self.setup
                .calls
                .get(id)
                .into_iter()
                .flat_map(Call::running)
                .map(move |process| (id, process))
        };
        let dead = calls
            .iter()
            .flat_map(processes)
            .filter(|(_, process)| !running::is_alive(process.pid, process.started));
        let dead: Vec<_> = dead.map(|(id, process)| (id, process.pid)).collect();
        // An exit is recorded before /proc shows it, so read the waiting records first.
        self.drain();
        for (id, pid) in dead {
            if self
                .setup
                .calls
                .get(id)
                .is_some_and(|call| call.running().any(|process| process.pid == pid))
            {
                self.setup.apply(Moment::now(), Input::Vanished(id, pid));
                self.programs
                    .iter_mut()
                    .for_each(|programs| programs.unfollow(pid, id));
            }
        }
    }
}
