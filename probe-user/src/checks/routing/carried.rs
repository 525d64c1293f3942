//! Which of routing's inputs each later part of a recording begins with.
//!
//! The latest input of each kind is carried over, with its own time. A new kind needs no change
//! here, unless it is frequent or has one value for each device, peer or Node.

use std::io::{self, Write};
use std::mem::{Discriminant, discriminant};

use super::state::{Input, PeerId, WitnessChange};
use super::topology::roster::RosterChange;
use crate::base::clock::Moment;
use crate::base::net::Ifindex;
use crate::base::tables::Change;
use crate::contract::report::Check;
use crate::engine::recording::{Carrier, LatestLines, read_input, write_input};

/// Room for some 25,000 peers. Larger tables are not carried over, and come with their next reading.
const MAX_TABLE_BYTES: usize = 12 << 20;
/// Past this, the values of single devices, peers and Nodes are forgotten.
const MAX_VALUE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct CarriedInputs {
    /// The latest whole reading of the kernel's tables, and the changes since.
    tables: Series,
    /// A reading that has begun and not ended.
    reading: Series,
    values: LatestLines<Key, Stage>,
    latest_input: Option<Moment>,
}

/// Lines that are of use only if none is missing. `None` before the first, and once they are too long.
#[derive(Default)]
struct Series(Option<Vec<u8>>);

/// An input replaces the earlier one with the same key.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    kind: Kind,
    subject: Subject,
}

#[derive(PartialEq, Eq, Hash)]
enum Kind {
    Input(Discriminant<Input>),
    Roster(Discriminant<RosterChange>),
    Witness(Discriminant<WitnessChange>),
}

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Whole,
    Device(Ifindex),
    Peer(PeerId),
    Node(String),
}

/// When a replay is given an input again. The peers are derived anew after each stage.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    BeforePeers,
    /// The input is about a device, peer or Node that must be known by then.
    AfterPeers,
}

impl Carrier for CarriedInputs {
    fn note(&mut self, line: &[u8]) {
        let Ok((at, input)) = read_input(line) else {
            return;
        };
        self.latest_input = self.latest_input.max(Some(at));
        self.follow_tables(&input, line);
        if let Some((key, stage)) = lasting(&input) {
            self.values.insert(key, stage, line);
        }
        if self.values.bytes() > MAX_VALUE_BYTES {
            self.values.forget(|key| key.subject != Subject::Whole);
        }
    }

    fn write(&self, file: &mut dyn Write) -> io::Result<()> {
        let Some(at) = self.latest_input else {
            return Ok(());
        };
        file.write_all(self.tables.text())?;
        for stage in [Stage::BeforePeers, Stage::AfterPeers] {
            self.values.write(file, stage)?;
            write_input(&mut *file, Check::Routing, at, &Input::Refresh)?;
        }
        Ok(())
    }

    fn write_unfinished(&self, file: &mut dyn Write) -> io::Result<()> {
        file.write_all(self.reading.text())
    }
}

impl CarriedInputs {
    fn follow_tables(&mut self, input: &Input, line: &[u8]) {
        match input {
            Input::SnapshotBegan => self.reading = Series(Some(line.into())),
            Input::SnapshotEntry(_) => self.reading.push(line),
            Input::SnapshotEnded => {
                self.reading.push(line);
                self.tables = std::mem::take(&mut self.reading);
            }
            Input::Change(change) => {
                self.tables.push(line);
                if let Change::LinkGone { index, .. } = *change {
                    self.values.forget(|key| match key.subject {
                        Subject::Device(device) | Subject::Peer(PeerId { device, .. }) => {
                            device == index
                        }
                        Subject::Whole | Subject::Node(_) => false,
                    });
                }
            }
            _ => {}
        }
    }
}

impl Series {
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

/// `None` for an input that tells only of its own moment.
fn lasting(input: &Input) -> Option<(Key, Stage)> {
    let (subject, stage) = match input {
        Input::Change(_)
        | Input::SnapshotBegan
        | Input::SnapshotEntry(_)
        | Input::SnapshotEnded
        | Input::Refresh
        | Input::Traffic(..)
        | Input::Forwarded(_)
        | Input::ForwardedUdp(_)
        | Input::Opened(..)
        | Input::Arrival(..)
        | Input::Attempts(_)
        | Input::Endpoint(..)
        | Input::Dropped(..)
        | Input::Missed(..)
        | Input::Rejected { .. }
        | Input::Visited(_)
        | Input::Answered(..)
        | Input::Lost(..) => return None,
        Input::Witness(
            change @ (WitnessChange::Listed(..)
            | WitnessChange::Unreadable(_)
            | WitnessChange::Own(_)),
        ) => {
            let (kind, subject) = (Kind::Witness(discriminant(change)), Subject::Whole);
            return Some((Key { kind, subject }, Stage::BeforePeers));
        }
        Input::Witness(_) => return None,
        Input::Roster(change) => {
            let (subject, stage) = match change {
                RosterChange::Node(node, _) => {
                    (Subject::Node(node.name.clone()), Stage::BeforePeers)
                }
                RosterChange::Removed(name) | RosterChange::Witness(name, _) => {
                    (Subject::Node(name.clone()), Stage::BeforePeers)
                }
                _ => (Subject::Whole, Stage::BeforePeers),
            };
            let kind = Kind::Roster(discriminant(change));
            return Some((Key { kind, subject }, stage));
        }
        Input::WireGuard(device, _)
        | Input::PodAddresses(device, _)
        | Input::PodMtu(device, _)
        | Input::LinkSysctls(device, _) => (Subject::Device(*device), Stage::BeforePeers),
        Input::Sysctls(device, _) | Input::Capturing(device, _) => {
            (Subject::Device(*device), Stage::AfterPeers)
        }
        Input::AnsweredFrom(peer, _) => (Subject::Peer(*peer), Stage::AfterPeers),
        _ => (Subject::Whole, Stage::BeforePeers),
    };
    let kind = Kind::Input(discriminant(input));
    Some((Key { kind, subject }, stage))
}
