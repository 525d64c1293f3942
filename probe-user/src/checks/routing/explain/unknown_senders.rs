//! Groups an overlay's unexpected packets by peer, and has the rules for packets from no known
//! peer.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;

use super::context::{FEW, Unexpected};
use super::dropped_packets::filtered;
use super::fault::{Fault, FindingText, tally};
use super::missing_entries::unrouted_sender;
use super::route_text::family;
use crate::base::net::{block_around, network_around};
use crate::base::tables::Tables;
use crate::base::text::{shell_word, some_of};
use crate::checks::routing::delivery::Streak;
use crate::checks::routing::topology::{Mismatch, Overlay, PeerName};
use crate::contract::report::{Cause, Locus, Subject};
use crate::engine::assessment::Key;

/// Keyed by position in `Overlay::paths`. `None` holds the packets from no known peer.
pub type UnexpectedByPath = BTreeMap<Option<usize>, Vec<Unexpected>>;

pub fn sort(tables: &Tables, overlay: &Overlay) -> UnexpectedByPath {
    let mut sorted = UnexpectedByPath::new();
    for &(arrival, streak) in overlay.unexpected.arrivals.values() {
        let Some(mismatch) = overlay.mismatch(tables, &arrival) else {
            continue;
        };
        let path = match mismatch {
            Mismatch::RoutedElsewhere { owner: at, .. }
            | Mismatch::OtherMac(at)
            | Mismatch::OtherHost(at) => Some(at),
            Mismatch::Misaddressed | Mismatch::Unrouted => overlay
                .with_mac(arrival.source_mac)
                .next()
                .or_else(|| overlay.with_host(arrival.host?).next()),
        };
        sorted
            .entry(path)
            .or_default()
            .push(Unexpected::Arrival(mismatch, arrival, streak));
    }
    for &(source, sender, streak) in overlay.unexpected.reverse_path.values() {
        let path = sender
            .and_then(|mac| overlay.with_mac(mac).next())
            .or_else(|| overlay.owner_of(tables, source));
        sorted
            .entry(path)
            .or_default()
            .push(Unexpected::Filtered(source, streak));
    }
    sorted
}

/// One fault for each sender that is in no table.
pub fn faults<'a>(
    tables: &'a Tables,
    overlay: &'a Overlay,
    unexpected: &[Unexpected],
) -> BTreeMap<Key, Fault<'a>> {
    let mut faults = BTreeMap::new();
    let mut unrouted = BTreeSet::new();
    for unexpected in unexpected {
        if let Unexpected::Arrival(Mismatch::Unrouted, arrival, streak) = *unexpected {
            unrouted.insert(block_around(arrival.source));
            if streak.count >= FEW {
                let key = Key::Host(arrival.host.unwrap_or(arrival.source));
                faults
                    .entry(key)
                    .or_insert_with(|| unrouted_sender(tables, overlay, arrival, streak));
            }
        }
    }
    // If the sending node is in no table, loosening the reverse-path filter would fix nothing.
    for unexpected in unexpected {
        if let Unexpected::Filtered(source, streak) = *unexpected
            && streak.count >= FEW
            && overlay.is_like_a_pod(source)
            && !unrouted.contains(&block_around(source))
        {
            faults
                .entry(Key::Host(source))
                .or_insert_with(|| filtered(tables, overlay, None, source, streak));
        }
    }
    faults
}

/// Where one route covers every pod, lookups of pods' addresses fail: L3 misses that no agent answers.
pub fn unanswered_misses<'a>(tables: &'a Tables, overlay: &'a Overlay) -> Option<Fault<'a>> {
    let is_on_link = |address: &IpAddr| {
        overlay.on_link.iter().any(|range| range.contains(address))
            && overlay.position(PeerName::Gateway(*address)).is_none()
    };
    let mut failing = overlay
        .unexpected
        .unresolved
        .iter()
        .filter(|(address, misses)| misses.count > 0 && is_on_link(address))
        .peekable();
    failing.peek()?;

    // The agent rightly ignores an address that no node has. So some node must be able to have the
    // address: a node with no neighbor entry at all, or with another address in the same subnet.
    let subnet = |address| network_around(address, 24, 64);
    let (subnets, macs): (HashSet<_>, HashSet<_>) = tables
        .neighbors_on(overlay.index)
        .map(|(address, neighbor)| (subnet(address), neighbor.mac))
        .unzip();
    let has_idle_node = overlay
        .paths
        .iter()
        .any(|path| matches!(path.name, PeerName::Mac(mac) if !macs.contains(&mac)));
    let has_agent = overlay.settings.solicits_agent || overlay.transport.reports_misses();
    let failing: Vec<_> = failing
        .filter(|(address, _)| has_agent && (has_idle_node || subnets.contains(&subnet(**address))))
        .collect();

    let (&first, _) = *failing.first()?;
    let misses = failing
        .iter()
        .map(|(_, misses)| **misses)
        .reduce(|a, b| Streak {
            span: a.span.join(b.span),
            count: a.count.saturating_add(b.count),
        })?;
    // One address must have failed for the whole hold, not several in turn.
    let seen = failing
        .iter()
        .map(|(_, misses)| misses.span)
        .max_by_key(|span| span.length())?;
    let text = move || {
        let (device, addresses) = (overlay.name(), failing.iter().map(|(address, _)| **address));
        let is_one_node = addresses
            .clone()
            .all(|address| subnet(address) == subnet(first));
        FindingText {
            subject: if is_one_node {
                Subject::Host(first)
            } else {
                device.into()
            },
            summary: format!(
                "the agent does not answer {device}'s L3 misses, so packets for {} never leave",
                some_of(addresses)
            ),
            evidence: vec![
                tally(misses, "lookup", "failed"),
                format!(
                    "{device} has one route for all pods, and asks an agent for each one's MAC"
                ),
            ],
            next: format!(
                "restart the network plugin's agent on this node; to watch the misses: ip {}monitor neigh dev {}",
                family(first),
                shell_word(device)
            ),
        }
    };
    Some(Fault::new(Cause::NeighborMissing, Locus::Local, seen, text))
}
