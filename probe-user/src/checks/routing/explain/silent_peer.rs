//! Rules about a peer that answers nothing through the tunnel, though its entries are right.

use std::time::Duration;

use netvitals_common::overlay::TCP_PROBE_PORT;

use super::context::PeerContext;
use super::fault::{Fault, FindingText, unanswered};
use super::route_text::{family, way_to};
use crate::base::clock::Span;
use crate::base::tables::{Action, Route, Underlay};
use crate::base::text::roughly;
use crate::checks::routing::delivery::{DropEvidence, Handshake};
use crate::checks::routing::topology::Transport;
use crate::contract::report::{Cause, Locus, Subject};

/// Nothing comes back, through the tunnel or from the host itself.
pub fn peer_unreachable(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let PeerContext { path, tables, .. } = peer;
    let (host, silence) = (path.entries.host?, peer.silence()?);
    if !path.host_is_silent() && !path.host_has_just_returned() {
        return None;
    }
    let has_no_route = matches!(
        path.entries.underlay,
        Some(
            Underlay::NoRoute
                | Underlay::Route(Route {
                    action: Action::Refuse,
                    ..
                })
        )
    );
    let text = move || FindingText {
        subject: Subject::Host(host),
        summary: match peer.overlay.transport {
            Transport::Direct => format!("{host}, which has {}, does not answer", peer.pods()),
            _ => format!(
                "{host} answers neither through {} nor directly",
                peer.device()
            ),
        },
        evidence: peer.evidence(
            [
                format!(
                    "neither ping nor TCP to port {TCP_PROBE_PORT} of the host itself is answered"
                ),
                way_to(tables, host),
            ]
            .into_iter()
            .chain(peer.still_heard(silence)),
        ),
        next: match has_no_route {
            true => format!(
                "bring this node's uplink up, or give it a route to {host}; to confirm: ip -br link; ip {}route get {host}",
                family(host)
            ),
            false => format!(
                "see whether {host} is running (kubectl get nodes -o wide); if it is: tracepath -n {host}"
            ),
        },
    };
    Some(
        Fault::new(
            Cause::PeerUnreachable,
            if has_no_route {
                Locus::Local
            } else {
                Locus::Peer
            },
            silence,
            text,
        )
        .one_way(peer.is_still_heard(silence)),
    )
}

/// The host answers directly, but nothing comes back through the tunnel.
pub fn tunnel_blocked(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let PeerContext { path, .. } = peer;
    let silence = peer
        .silence()
        .filter(|_| peer.overlay.transport != Transport::Direct)?;
    let Some(host) = path.entries.host else {
        return path
            .is_programmed()
            .then(|| silent_behind_a_switch(peer, silence));
    };
    let rejects = peer
        .repeated_drop(|kind| (kind == DropEvidence::Rejected { by: host }).then_some(()))
        .is_some();
    path.evidence.host.answered_since(silence.first).then(|| {
        Fault::new(Cause::TunnelBlocked, if rejects { Locus::Peer } else { Locus::Path }, silence, move || {
            let mut evidence = peer.evidence([]);
            evidence.push(entries_in_place(peer));
            evidence.extend(peer.still_heard(silence));
            let allow = format!("allow {} between the two hosts, both ways; on the peer: netvitals check, or tcpdump -ni any {}", peer.outer(), peer.outer().tcpdump_filter());
            let (handshake, next) = wireguard_state(peer, silence, allow);
            evidence.extend(handshake);
            FindingText {
                subject: Subject::Host(host),
                summary: format!("{host} answers directly, but not through {} ({})", peer.device(), peer.outer()),
                evidence,
                next,
            }
        }).one_way(peer.is_still_heard(silence))
    })
}

fn entries_in_place(peer: PeerContext<'_>) -> String {
    match peer.overlay.transport {
        Transport::WireGuard { .. } => {
            return "the route and the WireGuard peer are in place".into();
        }
        Transport::Switch { .. } => {
            return "the route is in place; the switch's flows are not read, and may be lost: ovs-ofctl dump-flows br-int".into();
        }
        Transport::Weave { .. } => {
            return "Weave would fall back on UDP 6783, so that or TCP 6783 is blocked too, or its agent is not connected".into();
        }
        other if other.finds_peers_by_range() => return "the route is in place".into(),
        _ => {}
    }
    match (
        peer.overlay.transport.is_flow_based(),
        peer.path.entries.gateway,
    ) {
        (true, _) => "the route and its tunnel key are in place",
        (false, Some(_)) => "route, neighbor and FDB entry are in place",
        (false, None) => "the route and the FDB entry are in place",
    }
    .into()
}

/// A line of evidence about WireGuard's handshake, and the next step. Mismatched keys look the same
/// as a blocked port.
fn wireguard_state(
    peer: PeerContext<'_>,
    silence: Span,
    allow: String,
) -> (Option<String>, String) {
    if !matches!(peer.overlay.transport, Transport::WireGuard { .. }) {
        return (None, allow);
    }
    let (host, device) = (peer.subject(), peer.quoted_device());
    let line = match peer.path.evidence.handshake {
        Some(Handshake::At(at)) if at > silence.first + Duration::from_secs(2) => {
            let line =
                "a WireGuard handshake has succeeded since, so the port is open and the keys agree";
            return (
                Some(line.into()),
                format!(
                    "on {host}: netvitals check, and see that wg show {device} allowed-ips has this node's pod range"
                ),
            );
        }
        Some(Handshake::At(at)) => format!(
            "WireGuard's last handshake with it was {} ago",
            roughly(peer.now.since(at))
        ),
        Some(Handshake::Never) => "WireGuard has never had a handshake with it".into(),
        None => "no WireGuard handshake with it is known".into(),
    };
    let keys = format!(
        "see that wg show {device} public-key on each host is among wg show {device} peers on the other, and restart the agent whose key is not; or else"
    );
    (Some(line), format!("{keys} {allow}"))
}

/// Only the switch knows the peer's host, so a blocked tunnel cannot be told from a dead node.
fn silent_behind_a_switch(peer: PeerContext<'_>, silence: Span) -> Fault<'_> {
    Fault::new(Cause::TunnelBlocked, Locus::Path, silence, move || {
        FindingText {
            subject: peer.subject(),
            summary: format!(
                "the node that holds {} does not answer through {} ({})",
                peer.pods(),
                peer.device(),
                peer.outer()
            ),
            evidence: peer.evidence([
                "its host is not known, and may be down; with --roster it is probed too".into(),
            ]),
            next: format!(
                "see whether that node is running (kubectl get nodes -o wide); if it is, allow {} between the two hosts",
                peer.outer()
            ),
        }
    })
}

/// The peer answers through the tunnel, but passes on neither the pods' packets nor a probe. That
/// probe expires before any network policy sees it.
pub fn stopped_forwarding(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let path = peer.path;
    let seen = path
        .forwarding_silence()
        .filter(|_| path.tcp_silence().is_none())?;
    let probes = path.forwarding_probes()?;
    let text = move || {
        let host = peer.subject();
        let lost = probes
            .lost()
            .map(|it| unanswered(it, "probe", "that it should have tried to forward"));
        FindingText {
            summary: format!(
                "{host} answers through {}, but forwards nothing to or from {}",
                peer.device(),
                peer.pods()
            ),
            evidence: peer.evidence(lost),
            next: format!(
                "on {host}: netvitals check, since its forwarding may be off, or its route back gone"
            ),
            subject: host,
        }
    };
    Some(Fault::new(Cause::PodTrafficBlocked, Locus::Peer, seen, text).doubt_unless(
        probes.answered.is_some() || peer.fails_many_pods(),
        "it never has answered such a probe, so a firewall that drops ICMP errors and a network policy look the same; netvitals check there would decide",
    ))
}
