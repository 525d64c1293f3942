//! What the packet programs count for a peer.

use serde::{Deserialize, Serialize};

/// One second of a peer's traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "RecordedActivity", from = "RecordedActivity")]
pub struct Activity {
    pub sent: Volume,
    pub received: Volume,
    /// Packets sent that were not probes.
    pub workload: u64,
    pub syns_sent: u64,
    pub syn_acks_received: u64,
    /// ACKs for data that we sent. The programs follow only some segments.
    pub acks_received: u64,
    /// Answers to neighbor probes, counted before our firewall can drop them.
    pub adverts_received: u64,
    pub resets_received: u64,
}

/// The part of an [`Activity`] that verdicts need. Storing every count would double the size of a
/// recording with 5,000 busy peers.
#[derive(Serialize, Deserialize)]
struct RecordedActivity {
    syns_sent: u64,
    workload: bool,
    heard: bool,
    syn_acks: bool,
    acks: bool,
    adverts: bool,
    resets: bool,
}

impl From<Activity> for RecordedActivity {
    fn from(activity: Activity) -> Self {
        Self {
            syns_sent: activity.syns_sent,
            workload: activity.workload > 0,
            heard: activity.received.packets > 0,
            syn_acks: activity.syn_acks_received > 0,
            acks: activity.acks_received > 0,
            adverts: activity.adverts_received > 0,
            resets: activity.resets_received > 0,
        }
    }
}

impl From<RecordedActivity> for Activity {
    fn from(recorded: RecordedActivity) -> Self {
        Self {
            sent: Volume::default(),
            received: Volume {
                packets: recorded.heard.into(),
                bytes: 0,
            },
            workload: recorded.workload.into(),
            syns_sent: recorded.syns_sent,
            syn_acks_received: recorded.syn_acks.into(),
            acks_received: recorded.acks.into(),
            adverts_received: recorded.adverts.into(),
            resets_received: recorded.resets.into(),
        }
    }
}

impl Activity {
    pub(super) fn has_tcp(&self) -> bool {
        self.syns_sent > 0 || self.resets_received > 0 || self.proves_tcp()
    }

    pub fn proves_tcp(&self) -> bool {
        self.syn_acks_received + self.acks_received > 0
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
