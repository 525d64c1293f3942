//! Decides when to read the cluster's Nodes, and passes the answers on as inputs. The requests are
//! in `nodes`. docs/roster.md says why it polls, and does not watch.
//!
//! The list is the table that `kubectl get nodes -o wide` shows, which has no pod ranges. A list of
//! whole Nodes would have them, but for 5,000 Nodes it is 10 MB and takes 890 ms of the API
//! server's CPU. From 5,000 daemons that is 50 GB, and over an hour of CPU, at every rollout.

mod pace;
mod questions;

use std::time::Duration;

use anyhow::Result;
use tracing::{info, warn};

use self::pace::Pace;
use self::questions::{Question, Questions};
use super::nodes::NodeReader;
use crate::base::clock::Moment;
use crate::base::text::printable;
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::Input;
use crate::checks::routing::topology::roster::RosterChange;
use crate::engine::watch::Context;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::helper::Helper;
use crate::sys::memory;

/// A slower answer makes the roster stale, though the answer is still awaited.
const SLOW: Duration = Duration::from_secs(5);

/// In the order of the questions, up to the first that failed.
type Answers = Vec<(Question, Result<RosterChange>)>;

/// `None` without `--roster`.
pub struct RosterReader(Option<Reading>);

struct Reading {
    /// This node's name, until it has been passed to the roster.
    own_name: Option<String>,
    helper: Helper<Vec<Question>, Answers>,
    questions: Questions,
    /// `None` unless a request is in flight.
    asked_at: Option<Moment>,
    list_error: Option<String>,
    lookup_error: Option<String>,
}

impl RosterReader {
    pub fn start(context: &Context) -> Result<Self> {
        let settings = &context.settings;
        if !settings.roster {
            return Ok(Self(None));
        }
        let nodes = NodeReader::open(settings.kubeconfig.as_deref())?;
        let pace = Pace::new(settings.hold, settings.purpose, Moment::now());
        Ok(Self(Some(Reading {
            own_name: Some(settings.node_name.clone()),
            helper: Helper::start("roster", Duration::ZERO, move |it| answer(&nodes, it))?,
            questions: Questions::new(pace),
            asked_at: None,
            list_error: None,
            lookup_error: None,
        })))
    }

    pub fn follow(&mut self, routing: &mut Feed<Routing>, now: Moment) {
        if let Some(reading) = &mut self.0 {
            reading.follow(routing, now);
        }
    }
}

impl Reading {
    fn follow(&mut self, routing: &mut Feed<Routing>, now: Moment) {
        if let Some(name) = self.own_name.take() {
            routing.apply(now, Input::Roster(RosterChange::OwnName(name)));
        }
        if let Some((_, answers)) = self.helper.reply() {
            self.asked_at = None;
            for (question, answer) in answers {
                self.take(routing, &question, answer, now);
            }
        }
        self.report_staleness(routing, now);
        if self.asked_at.is_none() {
            let questions = self.questions.due(routing, now);
            if !questions.is_empty() {
                self.asked_at = Some(now);
                // Not `now`, which may be before the moment of the reply.
                self.helper.ask_if_due(Moment::now(), || questions);
            }
        }
    }

    fn take(
        &mut self,
        routing: &mut Feed<Routing>,
        question: &Question,
        answer: Result<RosterChange>,
        now: Moment,
    ) {
        let error = answer.as_ref().err();
        let error = error.map(|error| printable(format!("{error:#}"), 500));
        if let Ok(change) = answer {
            routing.apply(now, Input::Roster(change));
        }
        let pace = &mut self.questions.pace;
        memory::release_code();
        match (question, &error) {
            (Question::Describe(_), _) => return self.lookup_error = error,
            (Question::List, Some(_)) => pace.list_failed(now),
            (Question::List, None) => {
                pace.set_size(routing.observations.roster.members().len());
                pace.listed(now);
                memory::release_freed();
            }
        }
        self.list_error = error;
    }

    fn report_staleness(&self, routing: &mut Feed<Routing>, now: Moment) {
        let is_slow = self.asked_at.is_some_and(|at| now.since(at) >= SLOW);
        let why = (self.list_error.as_deref())
            .or(self.lookup_error.as_deref())
            .or(is_slow.then_some("the API server is slow to answer"));
        let known = routing.observations.roster.stale.as_ref();
        if why == known.map(|(why, _)| why.as_str()) {
            return;
        }
        match why {
            Some(why) => warn!("the roster is stale: {why}"),
            None => info!("the roster is current again"),
        }
        routing.apply(now, Input::Roster(RosterChange::Stale(why.map(Into::into))));
    }
}

fn answer(nodes: &NodeReader, questions: Vec<Question>) -> Answers {
    let mut answers = Answers::new();
    for question in questions {
        let answer = match &question {
            Question::List => nodes.list().map(RosterChange::Listed),
            Question::Describe(name) => {
                (nodes.describe(name)).map(|it| RosterChange::Described(name.clone(), it))
            }
        };
        let has_failed = answer.is_err();
        answers.push((question, answer));
        if has_failed {
            break;
        }
    }
    answers
}
