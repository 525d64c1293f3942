//! What the packet programs count for a peer.

use serde::{Deserialize, Serialize};

use super::Outcome;

/// One second of a peer's packets, during a capture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// No verdict needs the volumes, which would double the size of a recording.
    #[serde(skip)]
    pub volumes: Directions<Volume>,
    pub is_heard: bool,
    /// What became of the SYNs that were sent. The socket tracepoints miss those of sandboxed pods
    /// and of the host's network.
    pub connects: Option<(Outcome, u64)>,
    /// Whether data of a pod's open connection was acknowledged.
    pub has_acks: bool,
    /// Answers to neighbor probes and to TCP probes, seen before our firewall can drop them.
    pub has_adverts: bool,
    pub has_resets: bool,
}

impl Activity {
    pub fn proves_tcp(&self) -> bool {
        self.has_acks || self.connects.is_some_and(|(it, _)| it.is_answer())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub packets: u64,
    pub bytes: u64,
}

impl Volume {
    /// The growth of a running total.
    pub fn since(self, before: Self) -> Self {
        Self {
            packets: self.packets.saturating_sub(before.packets),
            bytes: self.bytes.saturating_sub(before.bytes),
        }
    }
}

impl std::ops::AddAssign for Volume {
    fn add_assign(&mut self, other: Self) {
        self.packets = self.packets.wrapping_add(other.packets);
        self.bytes = self.bytes.wrapping_add(other.bytes);
    }
}

/// One value for packets to this node's pods, and one for packets from them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directions<T> {
    pub inbound: T,
    pub outbound: T,
}

impl<T> Directions<T> {
    pub fn way(&mut self, inbound: bool) -> &mut T {
        if inbound {
            &mut self.inbound
        } else {
            &mut self.outbound
        }
    }
}
