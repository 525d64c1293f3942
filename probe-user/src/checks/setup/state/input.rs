//! Everything that can change what the `setup` check knows.
//!
//! Recordings store these as JSON. A change to them needs an edit in `contract::migration::recording`.

use serde::{Deserialize, Serialize};

use super::record::call_id;
use super::{
    Action, AgentPool, Answer, CallId, Change, Endpoint, Lease, Pool, Record, Setup, Survey, Wait,
};
use crate::base::clock::Moment;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Process(Record),
    /// The process with this pid is gone, but its exit was never reported.
    Vanished(#[serde(with = "call_id")] CallId, u32),
    Waits(#[serde(with = "call_id")] CallId, Wait),
    Survey(Box<Survey>),
    Runtime(Endpoint, Answer),
    /// When the oldest of the runtime's sandboxes began.
    OldestSandbox(Moment),
    /// When the pod of this node's witness began. Its ADD may have come before the hooks did.
    WitnessStarted(Moment),
    /// The leases of a full pool.
    Leases(Pool, Vec<Lease>),
    AgentPool(AgentPool),
    /// The current reasons why the check is blind. They replace the earlier reasons.
    Blind(Vec<String>),
}

impl Setup {
    /// Applies an input, and returns what a process's record changed in its call. A call that has
    /// ended stays readable until the next input.
    pub fn take(&mut self, at: Moment, input: Input) -> Option<Change> {
        self.release_ended();
        match input {
            Input::Process(record) => {
                self.just_ended = matches!(record.action, Action::Exit(_)).then_some(record.call);
                return self.apply_record(&record);
            }
            Input::Vanished(call, pid) => self.calls.forget(call, pid),
            Input::Waits(call, wait) => self.calls.set_wait(call, wait),
            Input::Survey(survey) => {
                let found = survey.interpret(&self.installation, &self.pods, at);
                self.apply_survey(found);
            }
            Input::Runtime(endpoint, answer) => self.note_runtime(endpoint, answer, at),
            Input::OldestSandbox(began) => self.note_node_was_up(began),
            Input::WitnessStarted(began) => self.witness_started = Some(began),
            Input::Leases(pool, leases) => self.note_leases(pool, leases, at),
            Input::AgentPool(pool) => self.agent_pool = Some(pool),
            Input::Blind(reasons) => self.blind = reasons,
        }
        None
    }

    pub(super) fn release_ended(&mut self) {
        if let Some(call) = self.just_ended.take() {
            self.calls.release(call);
        }
    }
}
