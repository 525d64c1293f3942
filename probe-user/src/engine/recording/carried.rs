//! The lines that still hold, with which each later part begins so that it replays by itself.
//!
//! Of each kind of input the latest is carried over, with its own time. That needs no change for a
//! new kind, unless it is frequent or has one value for each device, peer or Node.

use std::collections::HashMap;
use std::io::{self, Write};
use std::mem::{Discriminant, discriminant};

use super::{Line, line_of};
use crate::base::clock::Moment;
use crate::base::net::Ifindex;
use crate::base::tables::Change;
use crate::checks::etcd::state as etcd;
use crate::checks::routing::state::{Input, PeerId};
use crate::checks::routing::topology::roster::RosterChange;
use crate::checks::setup::state as setup;
use crate::contract::report::Check;

/// Room for some 25,000 peers. Larger tables are not carried over, and come with their next reading.
const MAX_TABLE_BYTES: usize = 12 << 20;
/// Past this, the values of single devices, peers and Nodes are forgotten.
const MAX_VALUE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Carried {
    /// The latest whole reading of the kernel's tables, and the changes since.
    tables: Log,
    /// A reading that has begun and not ended.
    reading: Log,
    values: HashMap<(Kind, Subject), Value>,
    value_bytes: usize,
    values_seen: u64,
    latest_routing_input: Option<Moment>,
}

/// Lines that are of use only if none is missing. `None` until it begins, and once it is too long.
#[derive(Default)]
struct Log(Option<Vec<u8>>);

#[derive(PartialEq, Eq, Hash)]
enum Kind {
    Routing(Discriminant<Input>),
    Roster(Discriminant<RosterChange>),
    Setup(Discriminant<setup::Input>),
    Etcd(Discriminant<etcd::Input>),
    Tick(Check),
    Other(Discriminant<Line>),
}

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Whole,
    Device(Ifindex),
    Peer(PeerId),
    Node(String),
}

/// When a value is given again. The peers are derived anew between two stages.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    BeforePeers,
    /// It is about a device, peer or Node that must be known by then.
    AfterPeers,
    Verdict,
}

struct Value {
    stage: Stage,
    number: u64,
    text: Vec<u8>,
}

impl Carried {
    /// `text` is one line, with its end.
    pub fn note(&mut self, text: &[u8]) {
        let Ok(line) = serde_json::from_slice(text) else {
            return;
        };
        if let Line::Routing(at, input) = &line {
            self.latest_routing_input = self.latest_routing_input.max(Some(*at));
            self.follow_tables(input, text);
        }
        let Some((kind, subject, stage)) = lasting(&line) else {
            return;
        };
        self.values_seen += 1;
        let value = Value {
            stage,
            number: self.values_seen,
            text: text.into(),
        };
        let replaced = self.values.insert((kind, subject), value);
        self.value_bytes += text.len();
        self.value_bytes -= replaced.map_or(0, |it| it.text.len());
        if self.value_bytes > MAX_VALUE_BYTES {
            self.forget(|subject| *subject != Subject::Whole);
        }
    }

    pub fn write(&self, file: &mut impl Write) -> io::Result<()> {
        let mut values = Vec::from_iter(self.values.values());
        values.sort_by_key(|it| it.number);
        file.write_all(self.tables.text())?;
        for stage in [Stage::BeforePeers, Stage::AfterPeers, Stage::Verdict] {
            if let Some(at) = self.latest_routing_input
                && stage != Stage::BeforePeers
            {
                file.write_all(&line_of(&Line::Routing(at, Input::Refresh))?)?;
            }
            for value in values.iter().filter(|it| it.stage == stage) {
                file.write_all(&value.text)?;
            }
        }
        file.write_all(self.reading.text())
    }

    fn follow_tables(&mut self, input: &Input, text: &[u8]) {
        match input {
            Input::SnapshotBegan => self.reading = Log(Some(text.into())),
            Input::SnapshotEntry(_) => self.reading.push(text),
            Input::SnapshotEnded => {
                self.reading.push(text);
                self.tables = std::mem::take(&mut self.reading);
            }
            Input::Change(change) => {
                self.tables.push(text);
                if let Change::LinkGone { index, .. } = *change {
                    self.forget(|subject| match subject {
                        Subject::Device(device) | Subject::Peer(PeerId { device, .. }) => {
                            *device == index
                        }
                        Subject::Whole | Subject::Node(_) => false,
                    });
                }
            }
            _ => {}
        }
    }

    fn forget(&mut self, is_gone: impl Fn(&Subject) -> bool) {
        for (_, value) in self.values.extract_if(|(_, subject), _| is_gone(subject)) {
            self.value_bytes -= value.text.len();
        }
    }
}

impl Log {
    fn push(&mut self, line: &[u8]) {
        self.0.take_if(|it| it.len() + line.len() > MAX_TABLE_BYTES);
        if let Some(text) = &mut self.0 {
            text.extend(line);
        }
    }

    fn text(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }
}

/// `None` for a line that tells only of its own moment.
fn lasting(line: &Line) -> Option<(Kind, Subject, Stage)> {
    let (kind, stage) = match line {
        Line::Routing(_, input) => return lasting_of_routing(input),
        Line::Setup(
            _,
            setup::Input::Process(_) | setup::Input::Vanished(..) | setup::Input::Waits(..),
        )
        | Line::Etcd(_, etcd::Input::Activity(_))
        | Line::End(..)
        | Line::Full
        | Line::Continued => return None,
        Line::Setup(_, input) => (Kind::Setup(discriminant(input)), Stage::BeforePeers),
        Line::Etcd(_, input) => (Kind::Etcd(discriminant(input)), Stage::BeforePeers),
        Line::Tick(check, _) => (Kind::Tick(*check), Stage::Verdict),
        Line::Doctor(_) | Line::Report(_) => (Kind::Other(discriminant(line)), Stage::Verdict),
    };
    Some((kind, Subject::Whole, stage))
}

fn lasting_of_routing(input: &Input) -> Option<(Kind, Subject, Stage)> {
    let (subject, stage) = match input {
        Input::Change(_)
        | Input::SnapshotBegan
        | Input::SnapshotEntry(_)
        | Input::SnapshotEnded
        | Input::Refresh
        | Input::Traffic(..)
        | Input::Forwarded(_)
        | Input::Opened(..)
        | Input::Arrival(..)
        | Input::Dropped(..)
        | Input::Missed(..)
        | Input::Rejected { .. }
        | Input::Visited(_)
        | Input::Answered(..)
        | Input::Lost(..) => return None,
        Input::Roster(change) => {
            let (subject, stage) = match change {
                RosterChange::Described(name, Some(_)) => {
                    (Subject::Node(name.clone()), Stage::AfterPeers)
                }
                RosterChange::Described(name, None) => {
                    (Subject::Node(name.clone()), Stage::BeforePeers)
                }
                _ => (Subject::Whole, Stage::BeforePeers),
            };
            return Some((Kind::Roster(discriminant(change)), subject, stage));
        }
        Input::WireGuard(device, _) | Input::PodAddresses(device, _) | Input::PodMtu(device, _) => {
            (Subject::Device(*device), Stage::BeforePeers)
        }
        Input::Sysctls(device, _) | Input::Sampling(device, _) | Input::Skimming(device, _) => {
            (Subject::Device(*device), Stage::AfterPeers)
        }
        Input::AnsweredFrom(peer, _) => (Subject::Peer(*peer), Stage::AfterPeers),
        _ => (Subject::Whole, Stage::BeforePeers),
    };
    Some((Kind::Routing(discriminant(input)), subject, stage))
}
