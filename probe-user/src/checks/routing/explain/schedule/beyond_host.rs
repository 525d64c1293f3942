//! The probes for a peer that answers no ARP through a tunnel.
//!
//! Most have a TTL of 1. The peer then answers as a router does, whatever its firewall or a network
//! policy says, and no pod gets the packet. The peer sends at most one such error a second.
//!
//! They are sent from an address of this node's pod range, so that the answer proves the route
//! back. Calico's direct routes leave the host no such address. An unused address is then borrowed,
//! and the answer is read where the kernel drops it.

use super::visit::is_in_question;
use crate::base::clock::Moment;
use crate::checks::routing::delivery::{Method, Probe, Size};
use crate::checks::routing::topology::{Path, Reach};

/// How many addresses one visit tries: `SCAN_STEP` until all have been tried, and then
/// `LATER_STEP`.
const SCAN_STEP: usize = 16;
const LATER_STEP: usize = 2;

pub(super) fn probes(path: &Path) -> Vec<Probe> {
    let (evidence, entries) = (&path.evidence, path.entries);
    let (range, live_position) = (&evidence.range, evidence.scan.live_position);
    let lacks_ping = !entries.takes_ip_probes
        || (evidence.probes.lost().or(evidence.echo.lost())).is_some()
        || (evidence.full_size.lost().is_some() && evidence.too_large.lost().is_none());
    let small = |method| Probe::of(method, Size::Small);
    let at = |method, position| Probe {
        flow: position,
        ..small(method)
    };
    let mut probes = Vec::new();
    match entries.reach {
        Reach::Neighbor | Reach::AcrossBridge => {}
        Reach::Address | Reach::LikelyAddress => {
            probes.extend(lacks_ping.then(|| small(Method::Expiry)))
        }
        Reach::MappedAddress => {
            probes.extend(entries.health_endpoint.map(|_| small(Method::Endpoint)))
        }
        Reach::Bounce | Reach::Scan if !lacks_ping => {}
        Reach::Bounce => {
            probes.push(small(Method::Bounce));
            if evidence.neighbor.losses() >= 2 {
                probes.extend(scan(path, LATER_STEP).map(|it| at(Method::Scan, it)));
            }
        }
        Reach::Scan if range.answers() => {
            probes.extend(live_position.map(|it| at(Method::Scan, it)))
        }
        Reach::Scan => probes.extend(scan(path, step(path)).map(|it| at(Method::Scan, it))),
        Reach::HostAndSubnet => {
            probes.push(at(Method::RangeScan, live_position.unwrap_or(0)));
            // The range's first address is the peer's own, which its firewall may block.
            let last = path.pod_addresses().count().saturating_sub(2) as u8;
            probes.extend(range.lost().map(|_| at(Method::RangeScan, last)));
        }
        Reach::HostAndBlocks if range.answers() => {
            probes.extend(live_position.map(|it| at(Method::RangeScan, it)))
        }
        Reach::HostAndBlocks => {
            let step = if evidence.probes.losses() < 4 {
                step(path)
            } else {
                0
            };
            probes.extend(scan(path, step).map(|it| at(Method::RangeScan, it)));
            let may_bounce = !evidence.bounces.answers()
                || evidence.visits.count.is_multiple_of(2)
                || lacks_ping;
            probes.extend(may_bounce.then(|| small(Method::RangeBounce)));
        }
    }
    probes.dedup();
    probes
}

/// The pods fail, and a peer that once showed that it forwards has yet to show it again.
pub(super) fn doubts_forwarding(path: &Path, now: Moment) -> bool {
    (path.forwarding_probes())
        .is_some_and(|it| it.answered.is_some() && is_in_question(path, it, now))
}

/// Asks a peer behind a tunnel whether it forwards. One that ignores ping gets such probes anyway.
pub(super) fn forwarding_probe(path: &Path, is_first_of_few: bool, now: Moment) -> Option<Probe> {
    let (evidence, probes) = (&path.evidence, path.forwarding_probes()?);
    let needs_first_answer =
        probes.answered.is_none() && probes.losses() < 2 && evidence.pods.answers();
    let is_wanted =
        evidence.probes.answers() && (is_in_question(path, probes, now) || needs_first_answer);
    let is_free = path.entries.reach == Reach::Neighbor
        || (path.entries.takes_ip_probes && !path.ignores_ping());
    (is_free && (is_wanted || is_first_of_few)).then(|| match path.entries.reach {
        Reach::Address => Probe {
            flow: path.pod_addresses().count().saturating_sub(2) as u8,
            ..Probe::of(Method::RangeScan, Size::Small)
        },
        _ => Probe::of(Method::RangeBounce, Size::Small),
    })
}

fn step(path: &Path) -> usize {
    if path.is_scan_exhausted() {
        LATER_STEP
    } else {
        SCAN_STEP
    }
}

/// The position that answered last, and `step` other positions. Successive visits cover every
/// position.
fn scan(path: &Path, step: usize) -> impl Iterator<Item = u8> {
    let (count, evidence) = (path.pod_addresses().count().max(1), &path.evidence);
    let first = evidence.visits.count as usize * step;
    let live_position = evidence.scan.live_position;
    let others = (first..first + step.min(count)).map(move |it| (it % count) as u8);
    live_position
        .into_iter()
        .chain(others.filter(move |it| Some(*it) != live_position))
}
