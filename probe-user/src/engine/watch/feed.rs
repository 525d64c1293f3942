//! A watch's only way to change what its check knows.

use std::ops::Deref;
use std::sync::Arc;

use serde::Serialize;

use super::Context;
use crate::base::clock::{Moment, Stamp};
use crate::engine::board::Board;
use crate::engine::recording::Track;
use crate::engine::step::{Model, Step};

/// Gives each input to the check's step, and to the recording if one is being made. It dereferences
/// to the check's state, for reading only.
pub struct Feed<M> {
    step: Step<M>,
    track: Option<Track>,
    board: Arc<Board>,
}

impl<M: Model<Input: Serialize>> Feed<M> {
    pub fn new(context: &Context) -> Self {
        let settings = &context.settings;
        Self {
            step: Step::new(settings.hold, settings.boot_grace)
                .with_short_hold(settings.short_hold),
            track: context.recorder.as_ref().map(|it| it.track(M::CHECK)),
            board: Arc::clone(&context.events.board),
        }
    }

    pub fn apply(&mut self, at: Moment, input: M::Input) -> M::Effect {
        if let Some(track) = &mut self.track {
            track.input(at, &input);
        }
        self.step.apply(at, input)
    }

    /// Applies the rules, and posts the verdict.
    pub fn assess(&mut self, now: Moment) {
        let (verdict, stamp) = (self.step.assess(now), Stamp::of(now));
        let post = || self.board.post(M::CHECK, verdict, stamp);
        match &mut self.track {
            Some(track) => track.tick(stamp, || {
                post();
                self.board.report_at(stamp).0
            }),
            None => post(),
        }
    }
}

impl<M: Model> Deref for Feed<M> {
    type Target = M;

    fn deref(&self) -> &M {
        self.step.model()
    }
}
