//! The calls that are running.

use std::collections::BTreeMap;

use super::{Action, Call, CallId, Failure, Record, Request, Wait};
use crate::base::clock::Moment;
use crate::contract::event::Verb;

/// The most running calls. The rest are counted as lost, under `cni_processes`, and the check is
/// blind.
const MAX_CALLS: usize = 8192;

#[derive(Debug, Default)]
pub struct Calls {
    running: BTreeMap<CallId, Call>,
    /// The `CNI_PATH` of the latest ADD for a pod. Until a pod is seen, any ADD sets it.
    pub search_path: Option<String>,
    /// Set once a kubelet is seen, whose runtime names the pod in every call.
    pub(super) expects_pods: bool,
}

/// What a record changed in its call.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// One of the call's programs has started or ended.
    Program,
    /// The runtime has run a plugin.
    Began,
    /// The plugin that the runtime ran has ended, with this failure if any.
    Ended(Option<Box<Failure>>),
    /// There was no room for the call or the process.
    Overflowed,
    /// The process belongs to no known call, as when it has outlived its call.
    Untracked,
}

impl Calls {
    /// The running calls, the oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (CallId, &Call)> {
        self.running.iter().map(|(id, call)| (*id, call))
    }

    pub fn get(&self, id: CallId) -> Option<&Call> {
        self.running.get(&id)
    }

    /// The ADDs that the runtime is waiting for, the oldest first.
    pub fn adding(&self) -> impl DoubleEndedIterator<Item = &Call> {
        let calls = self.running.values();
        calls.filter(|call| call.request.verb == Verb::Add && !call.is_orphaned())
    }

    /// Returns `Change::Program` for the plugin's own start and end too. The caller tells them
    /// apart.
    pub(super) fn apply(&mut self, record: &Record) -> Option<Change> {
        let &Record {
            at,
            call: id,
            pid,
            ref action,
        } = record;
        if let Action::Start { path, request } | Action::OrphanedDelegate { path, request } = action
        {
            let mut call = Call::new(pid, path.clone(), request.clone(), at);
            call.is_orphaned_delegate = matches!(action, Action::OrphanedDelegate { .. });
            return self.start(id, call);
        }
        let Some(call) = self.running.get_mut(&id) else {
            return Some(Change::Untracked);
        };
        match action {
            Action::Start { .. } | Action::OrphanedDelegate { .. } => None,
            Action::Fork { parent } => (!call.fork(*parent, pid, at)).then_some(Change::Overflowed),
            Action::Exec { path, verb } => call
                .exec(pid, path.clone(), *verb)
                .then_some(Change::Program),
            Action::Exit(exit) => call.exit(pid, at, *exit).then_some(Change::Program),
            Action::Syscall(syscall) => {
                call.syscalls.note(pid, syscall);
                None
            }
            Action::Output(_) => None,
            Action::Error { message, code } => {
                (call.message, call.code) = (message.clone(), *code);
                None
            }
        }
    }

    /// Forgets a call if it has finished.
    pub(super) fn release(&mut self, id: CallId) {
        if self.get(id).is_some_and(|call| !call.is_unfinished()) {
            self.running.remove(&id);
        }
    }

    /// Forgets a process whose exit was never reported. If that process is the plugin, the call's
    /// result is unknown, so the whole call is forgotten.
    pub(super) fn forget(&mut self, id: CallId, pid: u32) {
        if pid == id.pid() {
            self.running.remove(&id);
        } else if let Some(call) = self.running.get_mut(&id) {
            call.remove(pid);
            self.release(id);
        }
    }

    /// Forgets the calls that were orphaned by `moment`. A pod has started since, so they block
    /// nothing.
    pub(super) fn forget_orphans(&mut self, moment: Moment) {
        self.running
            .retain(|_, call| call.orphaned_at().is_none_or(|at| at > moment));
    }

    pub(super) fn set_wait(&mut self, id: CallId, wait: Wait) {
        if let Some(call) = self.running.get_mut(&id) {
            call.wait = Some(wait);
        }
    }

    /// Whether to take `CNI_PATH` from this request. Another container engine has its own folders.
    /// So has a daemon such as Multus, which runs plugins during the runtime's ADD for the same
    /// sandbox.
    fn has_new_search_path(&self, request: &Request) -> bool {
        // Podman gives a container's name as both its namespace and its pod.
        let parts = request.pod.as_deref().map(|pod| pod.split_once('/'));
        let is_for_a_pod =
            parts.is_some_and(|it| it.is_none_or(|(namespace, name)| namespace != name));
        request.verb == Verb::Add
            && (is_for_a_pod || !self.expects_pods)
            && request.search_path.starts_with('/')
            && self
                .search_path
                .as_ref()
                .is_none_or(|known| request.pod.is_some() && *known != request.search_path)
            && self
                .adding()
                .all(|call| call.request.sandbox != request.sandbox)
    }

    fn start(&mut self, id: CallId, call: Call) -> Option<Change> {
        if self.running.contains_key(&id) {
            return None;
        }
        if self.running.len() == MAX_CALLS {
            return Some(Change::Overflowed);
        }
        if self.has_new_search_path(&call.request) {
            self.search_path = Some(call.request.search_path.clone());
        }
        self.running.insert(id, call);
        Some(Change::Program)
    }
}
