//! Tells a connection with unanswered requests from an idle connection.

use std::time::Duration;

use super::Connection;
use crate::base::clock::Moment;

/// More than one, because a client also sends data that needs no answer, such as a window update.
const UNANSWERED_SENDS: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, Debug)]
pub(super) struct Requests {
    pub first_seen: Moment,
    sent: u64,
    received: u64,
    /// How many surveys found newly sent data since the server last sent any. `bytes` is the total.
    sends: u32,
    bytes: u64,
    last_send: Moment,
}

impl Requests {
    pub fn after(earlier: Option<Self>, connection: &Connection, now: Moment) -> Self {
        let (sent, received) = (connection.bytes_sent, connection.bytes_received);
        let first_seen = earlier.map_or(now, |it| it.first_seen);
        let fresh = Self {
            first_seen,
            sent,
            received,
            sends: 0,
            bytes: 0,
            last_send: now,
        };
        let earlier = earlier.filter(|it| it.received == received);
        match earlier {
            Some(earlier) if sent > earlier.sent => Self {
                sends: earlier.sends.saturating_add(1),
                bytes: earlier.bytes.saturating_add(sent - earlier.sent),
                ..fresh
            },
            Some(earlier) if now.since(earlier.last_send) <= LONGEST_PAUSE => earlier,
            _ => fresh,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.sends > 0
    }

    pub fn unanswered_bytes(&self) -> Option<u64> {
        (self.sends >= UNANSWERED_SENDS).then_some(self.bytes)
    }
}
