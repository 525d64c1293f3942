//! Works out the addresses of nodes whose reports name none, such as recordings and those of `check`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::Fleet;
use super::digest::Finding;
use super::member::NodeId;
use crate::base::text::plural;
use crate::contract::report::{Check, Effect, Subject};

pub fn match_addresses(fleet: &mut Fleet) {
    let lacks_address =
        |id: &NodeId| fleet[*id].report().is_some() && fleet[*id].addresses.is_empty();
    let mut unplaced = Vec::from_iter(fleet.ids().filter(lacks_address));
    unplaced.retain(|&id| {
        let address = address_in(&fleet[id].name);
        address.map(|address| fleet.assign(address, id)).is_none()
    });
    if unplaced.is_empty() {
        return;
    }

    let lost_by = |id: NodeId| {
        let unknown = fleet[id]
            .findings()
            .iter()
            .filter(|it| fleet.subject_of(it).is_none());
        unknown.filter_map(|finding| Some((peer_of(finding)?, finding.class.effect)))
    };
    let mut lost = BTreeMap::<IpAddr, Effect>::new();
    lost.extend(fleet.ids().flat_map(lost_by));
    if lost.is_empty() {
        return;
    }
    let mut by_losses = BTreeMap::<BTreeSet<IpAddr>, Vec<NodeId>>::new();
    for &id in &unplaced {
        let addresses = BTreeSet::from_iter(lost_by(id).map(|(address, _)| address));
        if !addresses.is_empty() {
            by_losses.entry(addresses).or_default().push(id);
        }
    }
    let explains = |id: NodeId, seen: Effect| {
        let mut own = fleet[id]
            .findings()
            .iter()
            .filter(|it| it.subject.host().is_none());
        own.any(|it| it.class.check == Check::Routing && it.class.effect.explains(seen))
    };
    let matches = match Vec::from_iter(&by_losses)[..] {
        // Two groups have each lost as many hosts as the other has. Which is which within a group
        // changes no incident.
        [(lost_by_a, a), (lost_by_b, b)]
            if lost_by_a.is_disjoint(lost_by_b)
                && [a.len(), b.len()] == [lost_by_b.len(), lost_by_a.len()] =>
        {
            let pairs = lost_by_a.iter().zip(b).chain(lost_by_b.iter().zip(a));
            pairs.map(|(address, id)| (*address, *id)).collect()
        }
        // One node says that it is cut off, and one unknown host was lost in a way that fits.
        _ => {
            let fitting = unplaced.iter().flat_map(|&id| {
                let fits = move |(address, seen): &(&IpAddr, &Effect)| {
                    explains(id, **seen) && lost_by(id).all(|(it, _)| it != **address)
                };
                let candidates = lost.iter().take(8).filter(fits);
                candidates.map(move |(address, _)| (*address, id))
            });
            let fitting = Vec::from_iter(fitting.take(2));
            if fitting.len() == 1 {
                fitting
            } else {
                Vec::new()
            }
        }
    };

    let outcome = match matches.is_empty() {
        true => "so one fault may show as several",
        false => "so they were matched to their peers' findings by elimination",
    };
    fleet.notes.push(format!(
        "no address is known for {}, {outcome}; add the output of `kubectl get nodes -o json` to --from",
        plural(unplaced.len(), "node")
    ));
    for (address, id) in matches {
        fleet.assign(address, id);
    }
}

fn peer_of(finding: &Finding) -> Option<IpAddr> {
    match finding.subject {
        Subject::Host(address) if finding.class.check == Check::Routing => Some(address),
        _ => None,
    }
}

/// Some clouds name a node by its address, as `ip-10-0-3-7.ec2.internal`.
fn address_in(name: &str) -> Option<IpAddr> {
    let dashed = || {
        name.strip_prefix("ip-")?
            .split('.')
            .next()?
            .replace('-', ".")
            .parse()
            .ok()
    };
    name.parse().ok().or_else(dashed)
}
