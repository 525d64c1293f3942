//! What a watch is given to work with.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use crate::board::Board;
use crate::clock::Moment;
use crate::event::{Event, What};
use crate::kernel::Hooks;
use crate::losses::Losses;
use crate::recording::Recorder;
use crate::settings::Settings;
use crate::wakeups::Wakeups;

#[derive(Clone)]
pub struct Context {
    pub settings: Arc<Settings>,
    pub hooks: Hooks,
    pub losses: Losses,
    pub events: Events,
    pub wakeups: Wakeups,
    pub(crate) recorder: Option<Recorder>,
}

/// Takes events to the history, and to `trace` if it runs.
#[derive(Clone)]
pub struct Events {
    pub(crate) board: Arc<Board>,
    pub(crate) stream: Option<SyncSender<Event>>,
    pub(crate) losses: Losses,
}

impl Events {
    pub fn emit(&self, at: Moment, what: What) {
        let event = Event {
            time: at.wall_time(),
            what,
        };
        match &self.stream {
            None => self.board.remember(event),
            Some(stream) => {
                if stream.try_send(event).is_err() {
                    self.losses.add("trace_output", 1);
                }
            }
        }
    }
}
