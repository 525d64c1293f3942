//! Rules about routes and policy rules that send packets the wrong way.

use super::context::PeerContext;
use super::fault::{Fault, FindingText, unanswered};
use super::route_text::{decision_remedy, decision_subject, decision_text, family};
use crate::base::clock::{Moment, Span};
use crate::base::tables::{Query, Tables};
use crate::checks::routing::topology::{Outer, Path};
use crate::contract::report::{Cause, Locus};

/// A route or rule diverts pods' packets for the peer from the tunnel, and the detour does not
/// work.
pub fn route_diverted(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let PeerContext { tables, path, .. } = peer;
    let (detour, probes) = (path.detour.as_deref()?, &path.evidence.detour);
    let is_proven = detour.takes_probes || cuts_off(path) || detour.by.device().is_none();
    let seen = match (detour.takes_probes, detour.looks_intended) {
        // A peer's firewall may drop every probe.
        (true, true) => probes.silence().filter(|_| probes.answered.is_some())?,
        (true, false) => probes.silence()?,
        (false, true) => return None,
        (false, false) if is_proven => peer.at_present(),
        (false, false) => peer.since_change(),
    };
    let text = move || {
        let (by, part, device) = (
            decision_text(tables, &detour.by),
            detour.part,
            peer.device(),
        );
        let outcome = match (probes.lost(), detour.by.device()) {
            (Some(lost), _) => unanswered(lost, "probe", "sent that way"),
            (None, Some(_)) => {
                "no probe can be sent that way, and it leads to no peer's host".into()
            }
            (None, None) => "they do not leave this node".into(),
        };
        FindingText {
            subject: decision_subject(&detour.by),
            summary: match peer.outer() {
                Outer::None => format!(
                    "{by} keeps pods' packets for {part} from {}",
                    peer.subject()
                ),
                _ => format!("{by} keeps pods' packets for {part} from {device}"),
            },
            evidence: vec![
                format!(
                    "{} is on {}, and has its route through {device}",
                    peer.pods(),
                    peer.subject()
                ),
                outcome,
            ],
            next: decision_remedy(&detour.by, part.addr()),
        }
    };
    Some(Fault::new(Cause::RouteDiverted,
        Locus::Local,
        seen, text).doubt_unless(
        is_proven,
        "that may be on purpose, and no probe can go that way; the peer is proven once the route is gone, or lies outside its range",
    ))
}

/// True if pods' packets for the peer take a detour that nothing has shown to work.
pub fn is_unproven(
    PeerContext {
        path,
        connections,
        now,
        ..
    }: PeerContext<'_>,
) -> bool {
    (path.detour.as_deref()).is_some_and(|it| it.takes_probes)
        && path.evidence.detour.answered.is_none()
        && !super::outvote::of_peer(connections, path, now)
}

/// Whether the detour takes a whole range.
pub fn cuts_off(path: &Path) -> bool {
    (path.detour.as_ref()).is_some_and(|it| path.node.ranges.contains(&it.part))
}

/// No rule leads to the local table, so the host accepts no packet for its own addresses.
pub fn local_rule_missing(tables: &Tables, now: Moment) -> Option<Fault<'_>> {
    let (address, decision) = [false, true].into_iter().find_map(|ipv6| {
        let (to, device) = tables.any_address(ipv6)?;
        // An address in a VRF has a local table of its own.
        let link = tables.links.get(&device).filter(|it| it.master.is_none())?;
        let decision = tables.decide(Query {
            from: None,
            to,
            entrance: &link.name,
        });
        (!decision.is_local()).then_some((to, decision))
    })?;
    let text = move || {
        FindingText {
        subject: "lookup local".into(),
        summary: "the rule \"lookup local\" is gone or comes too late, so this node takes no packet for its own addresses".into(),
        evidence: vec![format!("{} decides about packets for {address}, which is ours", decision_text(tables, &decision))],
        next: format!(
            "ip {}rule add pref 0 lookup local; if systemd-networkd removed it, set ManageForeignRoutingPolicyRules=no",
            family(address)
        ),
    }
    };
    Some(Fault::new(
        Cause::LocalRuleMissing,
        Locus::Local,
        Span::at(now),
        text,
    ))
}
