//! One call of a plugin by the runtime, with every process that it starts.

use std::iter;
use std::time::Duration;

use super::{Request, SyscallLog, Wait, file_name, proxy};
use crate::base::clock::{Moment, Span};
use crate::contract::event::{Exit, SyscallName, Verb};

/// The most processes of one call that are followed at a time.
const MAX_STEPS: usize = 32;

#[derive(Clone, Debug)]
pub struct Call {
    pub request: Request,
    /// The plugin first, and each parent before its children.
    steps: Vec<Step>,
    pub syscalls: SyscallLog,
    /// The `message` and `code` of the error that the plugin printed.
    pub message: Option<String>,
    pub code: Option<u64>,
    /// Known only for the oldest of the slow calls.
    pub wait: Option<Wait>,
    /// True if the first process is a delegate whose plugin was already gone when we found it. No
    /// runtime waits for such a call.
    pub is_stray: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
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
        let plugin = Step {
            pid,
            parent: None,
            path: Some(path),
            verb: request.verb,
            started,
            ended: None,
        };
        Self {
            request,
            steps: vec![plugin],
            syscalls: SyscallLog::default(),
            message: None,
            code: None,
            wait: None,
            is_stray: false,
        }
    }

    pub fn first(&self) -> &Step {
        &self.steps[0]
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
        let Step { started, ended, .. } = *self.first();
        Span {
            first: started,
            last: ended.map_or(started, |(at, _)| at),
        }
    }

    /// The latest process with this pid.
    pub fn step(&self, pid: u32) -> Option<&Step> {
        self.steps.iter().rfind(|step| step.pid == pid)
    }

    pub fn running(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.ended.is_none())
    }

    /// When the plugin ended and left only its descendants running.
    pub fn orphaned_at(&self) -> Option<Moment> {
        let ended = self.first().ended.map(|(at, _)| at);
        ended.or(self.is_stray.then_some(self.first().started))
    }

    pub fn is_orphaned(&self) -> bool {
        self.orphaned_at().is_some()
    }

    /// The blocked process that the others wait for, as far as is known.
    pub fn waiter(&self) -> &Step {
        let inspected = self.wait.as_ref().and_then(|wait| self.step(wait.pid));
        inspected
            .or_else(|| self.running().last())
            .unwrap_or(self.first())
    }

    /// The names of [`Self::chain_to`].
    pub fn names_to(&self, pid: u32) -> Vec<String> {
        let chain = self.chain_to(pid).into_iter();
        chain.filter_map(Step::name).map(String::from).collect()
    }

    /// Whether the process is a CNI plugin, not a tool such as `iptables` or `sleep`.
    pub fn is_plugin(&self, step: &Step) -> bool {
        step.parent.is_none() || step.path.iter().any(|path| self.request.is_plugin(path))
    }

    /// Whether work for the pod still goes on. After a success, any process that is left is a
    /// daemon. After an error only delegates count, and after a kill every process counts.
    pub fn is_unfinished(&self) -> bool {
        match self.first().ended {
            None => true,
            Some((_, Exit::SUCCESS)) => false,
            Some((_, Exit::Signal(_))) => self.running().next().is_some(),
            Some((_, Exit::Status(_))) => self.running().any(|step| self.is_plugin(step)),
        }
    }

    /// The programs from the plugin down to `pid`.
    pub fn chain_to(&self, pid: u32) -> Vec<&Step> {
        let parent = |step: &&Step| self.step(step.parent?);
        let ancestors = iter::successors(self.step(pid), parent).take(MAX_STEPS);
        let mut chain: Vec<_> = ancestors.filter(|step| step.path.is_some()).collect();
        chain.reverse();
        chain
    }

    /// The process where the failure began, found by following the last failed delegate at each
    /// level.
    pub fn origin_of_failure(&self) -> &Step {
        let has_failed = |step: &Step| step.ended.is_some_and(|(_, exit)| exit != Exit::SUCCESS);
        let failed_child = |parent: &&Step| {
            let mut children = self.steps.iter().filter(|it| it.parent == Some(parent.pid));
            children.rfind(|child| {
                has_failed(child) && child.verb == parent.verb && self.is_plugin(child)
            })
        };
        let descent = iter::successors(Some(self.first()), failed_child);
        descent.take(MAX_STEPS).last().unwrap_or(self.first())
    }

    /// Adds a child process. Returns false if there was no room.
    pub(super) fn fork(&mut self, parent: u32, pid: u32, started: Moment) -> bool {
        if self.running().any(|step| step.pid == pid) {
            return true;
        }
        if self.steps.len() == MAX_STEPS {
            let Some(done) = self.steps.iter().skip(1).find(|step| step.ended.is_some()) else {
                return false;
            };
            self.remove(done.pid);
        }
        let parent = self.step(parent).unwrap_or(self.first());
        self.steps.push(Step {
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
        let Some(step) = self.steps.iter_mut().rfind(|step| step.pid == pid) else {
            return false;
        };
        // A plugin that execs another program keeps its name. A launcher takes the plugin's name.
        let is_plugin = |path: &String| self.request.is_plugin(path);
        if step.path.iter().any(is_plugin) || (step.parent.is_none() && !is_plugin(&path)) {
            return false;
        }
        step.path = Some(path);
        step.verb = verb.unwrap_or(step.verb);
        step.parent.is_some()
    }

    /// Returns whether the process was a running program of this call.
    pub(super) fn exit(&mut self, pid: u32, at: Moment, exit: Exit) -> bool {
        let mut running = self.steps.iter_mut().filter(|step| step.ended.is_none());
        let Some(step) = running.find(|step| step.pid == pid) else {
            return false;
        };
        step.ended = Some((at, exit));
        let is_program = step.path.is_some();
        // Forget the failed syscalls of a tool that succeeded. A delegate's are kept, so that they
        // are learned as harmless.
        let is_helper =
            step.parent.is_some() && step.path.iter().any(|it| !self.request.is_plugin(it));
        if is_helper && exit == Exit::SUCCESS {
            self.syscalls.excuse(pid);
        }
        if !is_program {
            self.remove(pid);
        }
        is_program
    }

    /// Drops a process other than the plugin. Its parent takes over its children.
    pub(super) fn remove(&mut self, pid: u32) {
        let Some(index) = self.steps.iter().skip(1).position(|step| step.pid == pid) else {
            return;
        };
        let removed = self.steps.remove(index + 1);
        for child in self.steps.iter_mut().filter(|it| it.parent == Some(pid)) {
            child.parent = removed.parent;
        }
    }
}

impl Step {
    /// The name comes from the exec path, since several plugins may be links to one binary.
    pub fn name(&self) -> Option<&str> {
        self.path.as_deref().map(file_name)
    }
}
