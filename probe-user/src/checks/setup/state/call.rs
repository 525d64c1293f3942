//! One call of a plugin by the runtime, with every process that it starts.

use std::iter;
use std::time::Duration;

use super::{Request, SyscallLog, Wait, file_name, proxy};
use crate::base::clock::{Moment, Span};
use crate::contract::event::{Exit, SyscallName, Verb};

/// The most processes of one call that are followed at a time.
const MAX_PROCESSES: usize = 32;

#[derive(Clone, Debug)]
pub struct Call {
    pub request: Request,
    /// The plugin first, and each parent before its children.
    processes: Vec<CallProcess>,
    pub syscalls: SyscallLog,
    /// The `message` and `code` of the error that the plugin printed.
    pub message: Option<String>,
    pub code: Option<u64>,
    /// Known only for the oldest of the slow calls.
    pub wait: Option<Wait>,
    /// True if the first process is a delegate whose plugin was already gone when we found it. No
    /// runtime waits for such a call.
    pub is_orphaned_delegate: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CallProcess {
    pub pid: u32,
    /// `None` for the plugin that the runtime ran.
    pub parent: Option<u32>,
    /// The path given to exec. `None` for a fork that has not run exec, such as a subshell.
    pub path: Option<String>,
    pub verb: Verb,
    pub started: Moment,
    pub ended: Option<(Moment, Exit)>,
}

impl Call {
    pub(super) fn new(pid: u32, path: String, request: Request, started: Moment) -> Self {
        let plugin = CallProcess {
            pid,
            parent: None,
            path: Some(path),
            verb: request.verb,
            started,
            ended: None,
        };
        Self {
            request,
            processes: vec![plugin],
            syscalls: SyscallLog::default(),
            message: None,
            code: None,
            wait: None,
            is_orphaned_delegate: false,
        }
    }

    pub fn first(&self) -> &CallProcess {
        &self.processes[0]
    }

    pub fn plugin(&self) -> &str {
        self.first().name().unwrap_or_default()
    }

    /// The proxy from the plugin's environment, if the last connect went to it.
    pub fn used_proxy(&self) -> Option<&str> {
        let target = self.syscalls.last_connect()?.parse().ok()?;
        let mut proxies = self.request.proxies.iter().map(String::as_str);
        proxies.find(|it| proxy::is_at(it, target))
    }

    pub fn age(&self, now: Moment) -> Duration {
        now.since(self.first().started)
    }

    /// From the plugin's start to its end. While the plugin runs, both ends are its start.
    pub fn time(&self) -> Span {
        let CallProcess { started, ended, .. } = *self.first();
        Span {
            first: started,
            last: ended.map_or(started, |(at, _)| at),
        }
    }

    /// The latest process with this pid.
    pub fn process(&self, pid: u32) -> Option<&CallProcess> {
        self.processes.iter().rfind(|process| process.pid == pid)
    }

    pub fn running(&self) -> impl Iterator<Item = &CallProcess> {
        self.processes
            .iter()
            .filter(|process| process.ended.is_none())
    }

    /// When the plugin ended and left only its descendants running.
    pub fn orphaned_at(&self) -> Option<Moment> {
        let ended = self.first().ended.map(|(at, _)| at);
        ended.or(self.is_orphaned_delegate.then_some(self.first().started))
    }

    pub fn is_orphaned(&self) -> bool {
        self.orphaned_at().is_some()
    }

    /// The blocked process that the others wait for, as far as is known.
    pub fn waiter(&self) -> &CallProcess {
        let inspected = self.wait.as_ref().and_then(|wait| self.process(wait.pid));
        inspected
            .or_else(|| self.running().last())
            .unwrap_or(self.first())
    }

    /// The names of [`Self::chain_to`].
    pub fn names_to(&self, pid: u32) -> Vec<String> {
        let chain = self.chain_to(pid).into_iter();
        chain
            .filter_map(CallProcess::name)
            .map(String::from)
            .collect()
    }

    /// Whether the process is a CNI plugin, not a tool such as `iptables` or `sleep`.
    pub fn is_plugin(&self, process: &CallProcess) -> bool {
        process.parent.is_none() || process.path.iter().any(|path| self.request.is_plugin(path))
    }

    /// Whether work for the pod still goes on. After a success, any process that is left is a
    /// daemon. After an error only delegates count, and after a kill every process counts.
    pub fn is_unfinished(&self) -> bool {
        match self.first().ended {
            None => true,
            Some((_, Exit::SUCCESS)) => false,
            Some((_, Exit::Signal(_))) => self.running().next().is_some(),
            Some((_, Exit::Status(_))) => self.running().any(|process| self.is_plugin(process)),
        }
    }

    /// The programs from the plugin down to `pid`.
    pub fn chain_to(&self, pid: u32) -> Vec<&CallProcess> {
        let parent = |process: &&CallProcess| self.process(process.parent?);
        let ancestors = iter::successors(self.process(pid), parent).take(MAX_PROCESSES);
        let mut chain: Vec<_> = ancestors.filter(|process| process.path.is_some()).collect();
        chain.reverse();
        chain
    }

    /// The process where the failure began, found by following the last failed delegate at each
    /// level.
    pub fn origin_of_failure(&self) -> &CallProcess {
        let has_failed =
            |process: &CallProcess| process.ended.is_some_and(|(_, exit)| exit != Exit::SUCCESS);
        let failed_child = |parent: &&CallProcess| {
            let mut children = self
                .processes
                .iter()
                .filter(|it| it.parent == Some(parent.pid));
            children.rfind(|child| {
                has_failed(child) && child.verb == parent.verb && self.is_plugin(child)
            })
        };
        let descent = iter::successors(Some(self.first()), failed_child);
        descent.take(MAX_PROCESSES).last().unwrap_or(self.first())
    }

    /// Adds a child process. Returns false if there was no room.
    pub(super) fn fork(&mut self, parent: u32, pid: u32, started: Moment) -> bool {
        if self.running().any(|process| process.pid == pid) {
            return true;
        }
        if self.processes.len() == MAX_PROCESSES {
            let Some(done) = self
                .processes
                .iter()
                .skip(1)
                .find(|process| process.ended.is_some())
            else {
                return false;
            };
            self.remove(done.pid);
        }
        let parent = self.process(parent).unwrap_or(self.first());
        self.processes.push(CallProcess {
            pid,
            parent: Some(parent.pid),
            path: None,
            verb: parent.verb,
            started,
            ended: None,
        });
        true
    }

    /// Returns whether a child process has become a new program of the call.
    pub(super) fn exec(&mut self, pid: u32, path: String, verb: Option<Verb>) -> bool {
        self.syscalls.found(SyscallName::Exec, &path);
        let Some(process) = self
            .processes
            .iter_mut()
            .rfind(|process| process.pid == pid)
        else {
            return false;
        };
        // A plugin that execs another program keeps its name. A launcher takes the plugin's name.
        let is_plugin = |path: &String| self.request.is_plugin(path);
        if process.path.iter().any(is_plugin) || (process.parent.is_none() && !is_plugin(&path)) {
            return false;
        }
        process.path = Some(path);
        process.verb = verb.unwrap_or(process.verb);
        process.parent.is_some()
    }

    /// Returns whether the process was a running program of this call.
    pub(super) fn exit(&mut self, pid: u32, at: Moment, exit: Exit) -> bool {
        let mut running = self
            .processes
            .iter_mut()
            .filter(|process| process.ended.is_none());
        let Some(process) = running.find(|process| process.pid == pid) else {
            return false;
        };
        process.ended = Some((at, exit));
        let is_program = process.path.is_some();
        // Forget the failed syscalls of a tool that succeeded. A delegate's are kept, so that they
        // are learned as harmless.
        let is_helper =
            process.parent.is_some() && process.path.iter().any(|it| !self.request.is_plugin(it));
        if is_helper && exit == Exit::SUCCESS {
            self.syscalls.forget_failures_of(pid);
        }
        if !is_program {
            self.remove(pid);
        }
        is_program
    }

    /// Drops a process other than the plugin. Its parent takes over its children.
    pub(super) fn remove(&mut self, pid: u32) {
        let Some(index) = self
            .processes
            .iter()
            .skip(1)
            .position(|process| process.pid == pid)
        else {
            return;
        };
        let removed = self.processes.remove(index + 1);
        for child in self
            .processes
            .iter_mut()
            .filter(|it| it.parent == Some(pid))
        {
            child.parent = removed.parent;
        }
    }
}

impl CallProcess {
    /// The name comes from the exec path, since several plugins may be links to one binary.
    pub fn name(&self) -> Option<&str> {
        self.path.as_deref().map(file_name)
    }
}
