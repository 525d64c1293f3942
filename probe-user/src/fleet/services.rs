//! Claims about something that several nodes use: an etcd member, etcd's quorum, a pod range, DNS.

use std::collections::{BTreeMap, HashMap};

use ipnet::IpNet;

use super::Fleet;
use super::claim::{Claim, Fault, Shape, distinct, grouped};
use super::graph::positions;
use super::member::NodeId;
use crate::contract::report::{Cause, Check, Effect, Locus, Subject};

/// Whether the claim is about something that several nodes share.
pub fn is_about_one(claim: Claim<'_>) -> bool {
    match claim.is_routing() {
        true => range_of(claim).is_some() && claim.class().cause == Cause::SubnetConflict,
        false => claim.names_a_peer() || claim.class().cause == Cause::EtcdNoQuorum,
    }
}

fn range_of(claim: Claim<'_>) -> Option<IpNet> {
    match claim.finding.subject {
        Subject::Range(range) => Some(range),
        _ => None,
    }
}

pub fn add<'a>(fleet: &Fleet, faults: &mut Vec<Fault<'a>>, mut claims: Vec<Claim<'a>>) {
    let of_ranges = Vec::from_iter(claims.extract_if(.., |it| it.is_routing()));
    let of_quorum = Vec::from_iter(claims.extract_if(.., |it| !it.names_a_peer()));
    add_ranges(fleet, faults, of_ranges);
    add_endpoints(fleet, faults, claims);
    if of_quorum.is_empty() {
        return;
    }
    let of_etcd = |fault: &Fault<'_>| {
        fault
            .claims
            .iter()
            .filter(|it| it.class().check == Check::Etcd)
            .count()
    };
    match faults
        .iter_mut()
        .filter(|it| of_etcd(it) > 0)
        .max_by_key(|it| of_etcd(it))
    {
        Some(fault) => fault.claims.extend(of_quorum),
        None => faults.extend(of_quorum.into_iter().map(Fault::own)),
    }
}

/// Claims about DNS, a Service or the API server are one fault for each cause, unless a fault of a node
/// explains them: that of the endpoint's node, or of the one that claims.
pub fn add_shared<'a>(fleet: &Fleet, faults: &mut Vec<Fault<'a>>, mut claims: Vec<Claim<'a>>) {
    let mut of_node = HashMap::new();
    for (at, fault) in faults.iter().enumerate() {
        let cuts_off = matches!(fault.shape, Shape::Down | Shape::CutOff)
            || (fault.shape == Shape::Own && fault.root.is_routing() && fault.root.cuts_off());
        let ends_the_api_server =
            fault.root.class().check == Check::Etcd && fault.root.class().has_failed;
        for node in fault
            .nodes
            .iter()
            .filter(|_| cuts_off || ends_the_api_server)
        {
            of_node.entry(*node).or_insert((at, cuts_off));
        }
    }
    claims.retain(|&claim| {
        let is_of_the_api = [Cause::ApiServerUnreachable, Cause::ServiceEndpointDead]
            .iter()
            .any(|it| claim.class().cause == *it);
        let reasons = [claim.about, claim.by]
            .into_iter()
            .filter_map(|it| of_node.get(&it));
        let reason = reasons
            .copied()
            .find(|(_, cuts_off)| *cuts_off || is_of_the_api);
        reason
            .map(|(at, _)| faults[at].claims.push(claim))
            .is_none()
    });
    // Every kubelet dials the API server, so if only a few cannot reach it, their own way is at fault.
    let misses_the_api = |it: &Claim<'_>| it.class().cause == Cause::ApiServerUnreachable;
    let missing = claims.iter().filter(|it| misses_the_api(it)).count();
    if missing < fleet.many() && missing < fleet.expected().count() {
        let own = claims.extract_if(.., |it| {
            misses_the_api(it) && it.class().locus != Locus::Peer
        });
        faults.extend(own.map(Fault::own));
    }
    // Two applications with a dead endpoint are two faults. DNS is one, whichever replicas fail.
    let subject = |it: &Claim<'_>| {
        (it.class().cause == Cause::ServiceEndpointDead).then(|| it.finding.subject.to_string())
    };
    for (_, claims) in grouped(claims, |it| (&it.class().cause, subject(it))) {
        faults.push(Fault::seen(
            Shape::Shared,
            distinct(claims.iter().map(|it| it.by)),
            claims,
        ));
    }
}

/// The nodes that hold a contested range are at fault. It also explains why others cannot reach them.
fn add_ranges<'a>(fleet: &Fleet, faults: &mut Vec<Fault<'a>>, claims: Vec<Claim<'a>>) {
    for (range, claims) in grouped(claims, |it| range_of(*it)) {
        let holders = fleet
            .ids()
            .filter(|id| range.is_some_and(|it| fleet[*id].ranges().contains(&it)));
        let knowing = claims.iter().filter(|it| it.is_local()).map(|it| it.by);
        let mut nodes = distinct(holders.chain(knowing));
        if nodes.is_empty() {
            nodes = distinct(claims.iter().map(|it| it.by));
        }
        let mut fault = Fault::seen(Shape::Service, nodes, claims);
        let follows = |other: &mut Fault<'_>| {
            other.root.effect() == Effect::PodsSilent && other.nodes.iter().all(|it| fault.has(*it))
        };
        Vec::from_iter(faults.extract_if(.., follows))
            .into_iter()
            .for_each(|it| fault.absorb(it));
        faults.push(fault);
    }
}

fn add_endpoints<'a>(fleet: &Fleet, faults: &mut Vec<Fault<'a>>, mut claims: Vec<Claim<'a>>) {
    let (mut cut_off, mut serving, mut splits) = (HashMap::new(), BTreeMap::new(), Vec::new());
    for (at, fault) in faults.iter().enumerate() {
        let stops_hosts = fault
            .claims
            .iter()
            .any(|it| it.effect() == Effect::HostSilent)
            || fault.root.effect() == Effect::StopsEveryPort;
        match &fault.shape {
            Shape::Split(sides) if stops_hosts => {
                splits.push((at, positions(fleet.members.len(), sides)))
            }
            Shape::Paths if stops_hosts => {
                let alone = Vec::from_iter(fault.nodes.iter().map(|it| vec![*it]));
                splits.push((at, positions(fleet.members.len(), &alone)));
            }
            _ if stops_hosts => cut_off.extend(fault.nodes.iter().map(|node| (*node, at))),
            _ => {}
        }
        if fault.shape == Shape::Own {
            serving.insert((fault.root.by, fault.root.class().check.clone()), at);
        }
    }
    claims.retain(|&claim| {
        let is_silence =
            claim.class().locus != Locus::Peer || claim.class().cause == Cause::EtcdTimeout;
        let across = |(at, sides): &(usize, Vec<Option<usize>>)| {
            let [ours, theirs] = [claim.by, claim.about].map(|it| sides[it.index()]);
            (ours? != theirs?).then_some(*at)
        };
        let reason = (cut_off.get(&claim.about))
            .or(serving.get(&(claim.about, claim.class().check.clone())))
            .or(cut_off.get(&claim.by).filter(|_| is_silence))
            .copied()
            .or_else(|| splits.iter().find_map(across));
        reason.map(|at| faults[at].claims.push(claim)).is_none()
    });

    // One client that cannot reach several servers, of which nobody else complains, is at fault.
    let clients = grouped(claims.iter().copied(), |it| it.about);
    let has_one_client = |server: NodeId| {
        clients[&server]
            .iter()
            .all(|it| it.by == clients[&server][0].by)
    };
    let mut of_servers = Vec::new();
    for (_, claims) in grouped(claims, |it| it.by) {
        let is_silence =
            |it: &Claim<'_>| it.class().locus == Locus::Path && has_one_client(it.about);
        let servers = distinct(claims.iter().map(|it| it.about));
        let has_others = fleet.expected().nth(1).is_some();
        let is_alone = has_others && servers.len() > 1 && claims.iter().all(is_silence);
        let (own, others): (Vec<_>, Vec<_>) =
            claims.into_iter().partition(|it| is_alone || it.is_local());
        of_servers.extend(others);
        if let Some(&root) = own.first() {
            faults.push(Fault {
                claims: own,
                ..Fault::own(root)
            });
        }
    }
    for ((server, _), claims) in grouped(of_servers, |it| (it.about, &it.class().check)) {
        faults.push(Fault::seen(Shape::Service, vec![server], claims));
    }
}
