//! One Node, and how it compares with this node's tables.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;

use crate::base::clock::{Moment, Stamp};
use crate::roster::{Node, Plugin};

/// The most that a kubelet's clock may be ahead of the API server's. A later timestamp is ignored.
const MAX_SKEW: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Member {
    pub node: Node,
    /// When the Node was read, and the API server's time then.
    pub(super) read: Stamp,
    /// Since when no path has led to the Node, or only paths for ranges that it no longer has.
    pub absent_since: Option<Moment>,
}

impl Member {
    pub fn name(&self) -> &str {
        &self.node.name
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.node.addresses.iter().copied()
    }

    /// The addresses of the Node's witness pod. Empty if it has none.
    pub fn witness(&self) -> &[IpAddr] {
        &self.node.witness
    }

    /// True if flannel has given the Node ranges and none is among `routed`, as after the Node was
    /// recreated.
    pub(super) fn has_other_ranges_than<'a>(
        &self,
        routed: impl Iterator<Item = &'a IpNet>,
    ) -> bool {
        let mut routed = routed.peekable();
        self.node.plugin == Some(Plugin::Flannel)
            && routed.peek().is_some()
            && !routed.any(|range| self.node.ranges.contains(range))
    }

    pub fn age(&self, now: Moment) -> Duration {
        self.time_since(self.node.created, now)
    }

    pub fn ready_for(&self, now: Moment) -> Option<Duration> {
        Some(self.time_since(self.node.ready_since?, now))
    }

    fn time_since(&self, time: Timestamp, now: Moment) -> Duration {
        let passed = self.read.time.duration_since(time);
        let when_read = match passed.unsigned_abs() {
            passed_time if !passed.is_negative() => passed_time,
            ahead if ahead <= MAX_SKEW => Duration::ZERO,
            _ => self.read.time.as_duration().unsigned_abs(),
        };
        when_read.saturating_add(now.since(self.read.moment))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_whose_clock_is_far_ahead_is_not_new_for_ever() {
        let ready_for = |time: &str| {
            let node = Node {
                ready_since: time.parse().ok(),
                ..Node::default()
            };
            let (moment, time) = (Moment::BOOT, "2025-03-01T12:00:00Z".parse().unwrap());
            let (read, absent_since) = (Stamp { moment, time }, None);
            let member = Member {
                node,
                read,
                absent_since,
            };
            member.ready_for(moment).unwrap().as_secs()
        };
        assert_eq!(ready_for("2025-03-01T11:59:00Z"), 60);
        assert_eq!(ready_for("2025-03-01T12:00:05Z"), 0);
        assert!(ready_for("2025-03-01T20:00:00Z") > 3600);
    }
}
