//! Tests of the rules on a simulated node: calls go in as kernel records, and findings come out.
//! They touch neither the host nor the real clock.

mod agent_pools;
mod deletes;
mod failures;
mod files;
mod hangs;
mod hints;
mod impact;
mod pools;
mod runtime;
mod teardowns;

use std::time::Duration;

use crate::base::clock::Moment;
use crate::base::errno::Errno;
use crate::checks::setup::state::{
    Action, CallId, Input, Obstacle, Output, Record, Request, Setup, Survey, Syscall, Target, Wait,
};
use crate::contract::event::{Exit, SyscallName, Verb};
use crate::contract::report::{Cause, State};
use crate::engine::assessment::{Impact, Symptom};
use crate::engine::step::Step;
use crate::engine::tracker::OpenFinding;

const HOLD: Duration = Duration::from_secs(15);
const NO_ADDRESS: &str =
    "failed to allocate for range 0: no IP addresses available in range set: 10.1.0.1-10.1.0.2";
const SIGKILL: Exit = Exit::Signal(9);

struct Node {
    step: Step<Setup>,
    /// The node's processes and files.
    survey: Survey,
    now: Moment,
    last_pid: u32,
    /// The number of the latest sandbox. Each attempt has a new sandbox.
    sandbox: u32,
    state: State,
    is_starting: bool,
    summary: String,
    notes: Vec<String>,
    findings: Vec<OpenFinding>,
    /// Every cause that was ever reported, without repeats in a row; `None` for no finding.
    history: Vec<Option<Cause>>,
}

impl Node {
    fn new() -> Self {
        Self {
            survey: Survey::default(),
            step: Step::new(HOLD, Duration::from_secs(120)),
            now: Moment::BOOT + Duration::from_secs(3600),
            last_pid: 100,
            sandbox: 0,
            state: State::Unknown,
            is_starting: true,
            summary: String::new(),
            notes: Vec::new(),
            findings: Vec::new(),
            history: vec![None],
        }
    }

    /// Assesses once a second.
    fn wait(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            let verdict = self.step.assess(self.now);
            (self.state, self.findings) = (verdict.state, verdict.findings.to_vec());
            self.is_starting = verdict.detail.is_starting;
            (self.summary, self.notes) = (verdict.detail.summary, verdict.detail.notes);
            self.history
                .push(self.findings.first().map(|it| it.symptom.cause));
            self.history.dedup();
        }
    }

    fn give(&mut self, input: Input) {
        self.step.apply(self.now, input);
    }

    /// Changes the node's processes or files, and surveys them.
    fn change(&mut self, change: impl FnOnce(&mut Survey)) {
        change(&mut self.survey);
        self.give(Input::Survey(Box::new(self.survey.clone())));
    }

    fn record(&mut self, call: CallId, pid: u32, action: Action) {
        self.now = self.now + Duration::from_millis(1);
        self.give(Input::Process(Record {
            at: self.now,
            call,
            pid,
            action,
        }));
    }

    /// Calls a plugin for the latest sandbox. An empty `pod` stands for another engine's container.
    fn call(&mut self, verb: Verb, plugin: &str, pod: &str) -> CallId {
        self.last_pid += 1;
        let call = CallId::new(self.last_pid, self.now.as_nanos());
        let request = Request {
            proxies: Vec::new(),
            verb,
            pod: Some(pod.into()).filter(|_| !pod.is_empty()),
            sandbox: format!("{:064x}", self.sandbox),
            search_path: "/cni".into(),
        };
        self.record(
            call,
            call.pid(),
            Action::Start {
                path: format!("/cni/{plugin}"),
                request,
            },
        );
        call
    }

    fn add(&mut self, plugin: &str, pod: &str) -> CallId {
        self.sandbox += 1;
        self.call(Verb::Add, plugin, pod)
    }

    fn run(&mut self, call: CallId, path: &str) -> u32 {
        self.last_pid += 1;
        let pid = self.last_pid;
        self.record(call, pid, Action::Fork { parent: call.pid() });
        self.record(
            call,
            pid,
            Action::Exec {
                path: path.into(),
                verb: None,
            },
        );
        pid
    }

    fn fail_open(&mut self, call: CallId, path: &str) {
        self.fail_open_in(call, call.pid(), path);
    }

    fn fail_open_in(&mut self, call: CallId, pid: u32, path: &str) {
        let syscall = Syscall {
            name: SyscallName::Open,
            target: Target::Named(path.into()),
            result: Err(Errno(libc::ENOENT)),
            duration: None,
        };
        self.record(call, pid, Action::Syscall(syscall));
    }

    fn block(&mut self, call: CallId, pid: u32, obstacle: Obstacle) {
        self.give(Input::Waits(call, Wait { pid, obstacle }));
    }

    fn end(&mut self, call: CallId, exit: Exit) {
        self.record(call, call.pid(), Action::Exit(exit));
    }

    fn refuse(&mut self, call: CallId, code: u32, message: &str) {
        let error = serde_json::json!({"code": code, "msg": message}).to_string();
        let mut output = Output::default();
        output.push(error.as_bytes());
        self.record(call, call.pid(), output.error());
        self.end(call, Exit::Status(1));
    }

    /// A delegate fails, and the plugin passes its message on.
    fn refuse_in(&mut self, call: CallId, delegate: &str, message: &str) {
        let pid = self.run(call, &format!("/cni/{delegate}"));
        self.record(call, pid, Action::Exit(Exit::Status(1)));
        self.refuse(call, 999, message);
    }

    fn succeed(&mut self, verb: Verb, plugin: &str, pod: &str) {
        let call = self.call(verb, plugin, pod);
        self.end(call, Exit::SUCCESS);
    }

    fn start_pod(&mut self, pod: &str) {
        self.sandbox += 1;
        self.succeed(Verb::Add, "net", pod);
    }

    /// One failed attempt, with the calls that succeed around a failing ADD.
    fn fail_pod(&mut self, pod: &str, message: &str) {
        let call = self.add("net", pod);
        self.refuse(call, 999, message);
        self.succeed(Verb::Add, "loopback", pod);
        self.succeed(Verb::Del, "net", pod);
        self.succeed(Verb::Status, "net", "");
    }

    /// Retries as the kubelet does.
    fn keep_failing(&mut self, pods: &[&str], message: &str, attempts: u32) {
        for _ in 0..attempts {
            pods.iter().for_each(|pod| self.fail_pod(pod, message));
            self.wait(12);
        }
    }

    #[track_caller]
    fn expect(&self, cause: Cause, state: State, mentions: &[&str]) -> &Symptom {
        let [OpenFinding { symptom, .. }] = &self.findings[..] else {
            panic!("not one finding: {:#?}", self.findings);
        };
        assert_eq!((symptom.cause, self.state), (cause, state), "{symptom:#?}");
        let text = format!(
            "{} {} {}",
            symptom.summary,
            symptom.evidence.join("\n"),
            symptom.next
        );
        for words in mentions {
            assert!(text.contains(words), "no {words:?} in {symptom:#?}");
        }
        symptom
    }

    #[track_caller]
    fn expect_never_alarmed(&self, state: State) {
        assert_eq!((&self.history[..], self.state), (&[None][..], state));
    }
}
