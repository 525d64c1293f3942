//! What a watch is given to work with.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use crate::base::clock::Moment;
use crate::contract::event::{Event, What};
use crate::engine::board::Board;
use crate::engine::losses::Losses;
use crate::engine::recording::Recorder;
use crate::engine::settings::Settings;
use crate::sys::bpf::Hooks;
use crate::sys::outcomes::PodSockets;
use crate::sys::wakeups::Wakeups;

#[derive(Clone)]
pub struct Context {
    pub settings: Arc<Settings>,
    pub hooks: Hooks,
    pub losses: Losses,
    pub events: Events,
    /// `None` if the kernel refuses the programs.
    pub pod_sockets: Option<PodSockets>,
    pub wakeups: Wakeups,
    pub recorder: Option<Recorder>,
}

/// Takes events to the history, and to `trace` if it runs.
#[derive(Clone)]
pub struct Events {
    pub board: Arc<Board>,
    pub stream: Option<SyncSender<Event>>,
    pub losses: Losses,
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
