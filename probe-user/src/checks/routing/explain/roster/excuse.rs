//! Why a peer is not expected to work.

use std::net::IpAddr;
use std::time::Duration;

use strum::Display;

use super::TIME_TO_JOIN;
use crate::base::clock::Moment;
use crate::checks::routing::topology::roster::{Member, Roster};
use crate::checks::routing::topology::{Path, Routing};
use crate::contract::report::Cause;
use crate::roster::Leaving;

/// An older Node is not joining, whether or not it has ever been Ready.
const LONGEST_JOIN: Duration = Duration::from_secs(600);
/// A host that still answers this long after it was last known to be leaving has stayed.
const LONGEST_DEPARTURE: Duration = Duration::from_secs(600);
/// A shorter run of unanswered SYNs may all be for one pod that has just gone.
const TRAFFIC_THAT_COUNTS: Duration = Duration::from_secs(10);

/// The faults that a peer's own state can explain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outage {
    EntriesMissing,
    /// The host is silent, or has no tunnel device.
    NotRunning,
    /// The host answers, and the way to its pods does not.
    Blocked,
}

impl Outage {
    pub fn named(cause: Cause) -> Option<Self> {
        use Cause::*;
        match cause {
            RouteMissing | NeighborMissing | FdbMissing => Some(Self::EntriesMissing),
            PeerUnreachable | PeerPortClosed => Some(Self::NotRunning),
            TunnelBlocked | PodTrafficBlocked => Some(Self::Blocked),
            _ => None,
        }
    }

    pub fn on(path: &Path) -> Option<Self> {
        if path.departed.is_some() {
            return None;
        } else if path.entries.routing == Routing::Missing || path.entries.host.is_none() {
            return Some(Self::EntriesMissing);
        }
        (path.silence().or(path.range_silence())).map(|_| match path.host_is_silent() {
            true => Self::NotRunning,
            false => Self::Blocked,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum Excuse {
    #[strum(to_string = "the entries here belong to no Node any more")]
    NoNode,
    #[strum(to_string = "the Node is being deleted")]
    BeingDeleted,
    #[strum(to_string = "the node is shut down")]
    ShutDown,
    #[strum(to_string = "the Node is not Ready")]
    NotReady,
    #[strum(to_string = "the node has just started")]
    JustStarted,
    #[strum(to_string = "Windows may ignore probes, and no pod here is waiting for it")]
    IdleWindows,
}

impl Excuse {
    pub fn of(roster: &Roster, path: &Path, outage: Outage, now: Moment) -> Option<Self> {
        let host = path.node.host.filter(|_| roster.own().is_some())?;
        let Some(member) = roster.member_at(host) else {
            return is_left_over(roster, path, host).then_some(Self::NoNode);
        };
        let is_idle_windows =
            member.node.is_windows && outage != Outage::EntriesMissing && is_idle(path);
        (Self::by_state(roster, member, outage, now))
            .filter(|_| roster.is_current_for(path))
            .or(is_idle_windows.then_some(Self::IdleWindows))
    }

    pub fn by_state(roster: &Roster, member: &Member, outage: Outage, now: Moment) -> Option<Self> {
        let is_old = |&(_, since): &(_, Moment)| now.since(since) > LONGEST_DEPARTURE;
        let has_stayed = outage == Outage::Blocked && roster.stale.as_ref().is_some_and(is_old);
        match member.node.leaving.filter(|_| !has_stayed) {
            Some(Leaving::BeingDeleted) => Some(Self::BeingDeleted),
            Some(Leaving::ShutDown) => Some(Self::ShutDown),
            // A node whose tunnel is blocked may be not Ready because of the blocked tunnel.
            None if !member.node.is_ready() && outage != Outage::Blocked => Some(Self::NotReady),
            None => has_just_started(member, outage, now).then_some(Self::JustStarted),
        }
    }
}

fn has_just_started(member: &Member, outage: Outage, now: Moment) -> bool {
    let is_new = member.age(now) < LONGEST_JOIN;
    match member.ready_for(now) {
        // An old node whose readiness flaps must not close the finding about its tunnel each time.
        Some(time) => time < TIME_TO_JOIN && (is_new || outage == Outage::NotRunning),
        None => is_new,
    }
}

fn is_idle(path: &Path) -> bool {
    path.evidence
        .pods
        .silence()
        .is_none_or(|it| it.length() < TRAFFIC_THAT_COUNTS)
}

/// Whether the path's entries are left over from a deleted Node. A host that was never seen as a
/// Node may belong to another cluster, or be a router. So such a host must never have answered, and
/// either has no pod waiting for it, or has lost its range to a Node.
fn is_left_over(roster: &Roster, path: &Path, host: IpAddr) -> bool {
    if let Some(is_member) = roster.is_member(host) {
        return !is_member && roster.is_current_for(path);
    }
    let has_lost_its_range = || (roster.pod_ranges()).any(|it| path.node.ranges.contains(&it.0));
    roster.is_newer_than(path.last_worked_or_changed())
        && (path.evidence.round_trip().is_none() || path.lacks_only_its_route())
        && (is_idle(path) || has_lost_its_range())
}
