//! Rules about a peer whose entries are right, while its packets are lost.

use std::time::Duration;

use netvitals_common::overlay::TCP_PROBE_PORT;

use super::context::{FEW, PeerContext};
use super::fault::{Fault, FindingText, tally};
use super::firewall;
use super::route_text::{family, way_to};
use crate::base::clock::Span;
use crate::base::tables::{Action, Route, Underlay};
use crate::base::text::roughly;
use crate::checks::routing::delivery::{DropEvidence, FLOWS, Handshake, LossVerdict};
use crate::checks::routing::topology::{Mismatch, Outer, Path, Transport};
use crate::contract::report::Subject;
use crate::contract::report::{Cause, Locus};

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

/// Our own netfilter or tc drops the tunnel packets of a known host.
pub fn local_firewall(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (inbound, drops) = peer.repeated_drop(|kind| match kind {
        DropEvidence::Firewall { inbound } => Some(inbound),
        _ => None,
    })?;
    Some(Fault::new(
        Cause::LocalFirewall,
        Locus::Local,
        drops.span,
        move || {
            let (host, outer, way) = (
                peer.subject(),
                peer.outer(),
                if inbound { "from" } else { "to" },
            );
            FindingText {
                summary: format!(
                    "this node's firewall drops tunnel packets ({outer}) {way} {host}"
                ),
                evidence: peer.evidence(
                    [tally(
                        drops,
                        "tunnel packet",
                        format_args!("{way} {host} dropped by netfilter or tc"),
                    )]
                    .into_iter()
                    .chain(firewall::tunnel_rule(
                        peer.suspects,
                        inbound,
                        peer.path.node.host.is_some_and(|it| it.is_ipv6()),
                    )),
                ),
                next: format!(
                    "allow {outer} {way} the other nodes; to find the rule: nft list ruleset, iptables-save -c, or for tc, bpftool net"
                ),
                subject: host,
            }
        },
    ))
}

/// The peer sends to a MAC that our device no longer has.
pub fn own_mac_mismatch(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let misaddressed = peer.arrival(|mismatch| (mismatch == Mismatch::Misaddressed).then_some(()));
    let (_, arrival, streak) = misaddressed.filter(|(.., streak)| {
        streak.count >= FEW && Some(streak.span.last) > peer.path.evidence.tunnel.returned
    })?;
    let (ours, theirs) = (peer.overlay.link.mac?, arrival.destination_mac);
    // If other answers still reach us, the new MAC is published, and only this peer has missed it.
    let is_published =
        peer.overlay.recovery.last > Some(streak.span.first + Duration::from_secs(1));
    let next = move || {
        match is_published {
        true => format!("restart the network plugin's agent on {}, whose entries for this node are out of date", peer.subject()),
        false => "restart the network plugin's agent on this node, so that it publishes the MAC again; if udev changed it, set MACAddressPolicy=none for the device".into(),
    }
    };
    Some(Fault::new(
        Cause::VtepMacMismatch,
        if is_published {
            Locus::Peer
        } else {
            Locus::Local
        },
        streak.span,
        move || FindingText {
            subject: peer.subject(),
            summary: format!(
                "{} sends to {theirs}, but the MAC of {} is {ours}, so its packets are dropped",
                peer.subject(),
                peer.device()
            ),
            evidence: peer.evidence([format!(
                "a packet from {} for {} was addressed to {theirs}",
                arrival.source, arrival.destination
            )]),
            next: next(),
        },
    ))
}

/// The peer is silent, and sends from another MAC than our tables have.
pub fn peer_mac_mismatch(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (_, arrival, _) =
        peer.arrival(|mismatch| matches!(mismatch, Mismatch::OtherMac(_)).then_some(()))?;
    let (silence, published) = (peer.silence()?, peer.path.entries.mac?);
    Some(Fault::new(
        Cause::VtepMacMismatch,
        Locus::Peer,
        silence,
        move || FindingText {
            subject: peer.subject(),
            summary: format!(
                "{} sends from {}, but our tables have {published} for it",
                peer.subject(),
                arrival.source_mac
            ),
            evidence: peer.evidence([format!(
                "a packet from {} came from {}",
                arrival.source, arrival.source_mac
            )]),
            next: format!(
                "restart the network plugin's agent on {}, so that it publishes its MAC again",
                peer.subject()
            ),
        },
    ))
}

/// The peer's tunnel packets carry a VNI that no device of ours has.
pub fn vni_mismatch(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (theirs, drops) = peer.repeated_drop(|kind| match kind {
        DropEvidence::ForeignVni(vni) => Some(vni),
        _ => None,
    })?;
    Some(Fault::new(
        Cause::VniMismatch,
        Locus::Peer,
        drops.span,
        move || FindingText {
            subject: peer.subject(),
            summary: format!(
                "{} sends with {theirs}, but {} has {}",
                peer.subject(),
                peer.device(),
                peer.overlay
                    .transport
                    .vni()
                    .map_or("another".into(), |it| it.to_string())
            ),
            evidence: peer.evidence([tally(
                drops,
                "tunnel packet",
                format_args!("with {theirs} dropped"),
            )]),
            next: "give both nodes the same VNI; to compare them: ip -d link show type vxlan"
                .into(),
        },
    ))
}

/// The peer's host says that nothing listens on the tunnel's port.
pub fn peer_port_closed(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (_, errors) =
        peer.repeated_drop(|kind| (kind == DropEvidence::PortClosed).then_some(()))?;
    Some(Fault::new(
        Cause::PeerPortClosed,
        Locus::Peer,
        errors.span,
        move || FindingText {
            subject: peer.subject(),
            summary: format!(
                "{} says that {} is closed: its {} device is gone, down or on another port, or its firewall rejects it",
                peer.subject(),
                peer.outer(),
                peer.overlay.transport.name()
            ),
            evidence: peer.evidence([tally(
                errors,
                "tunnel packet",
                "answered with ICMP port unreachable",
            )]),
            next: match peer.overlay.transport {
                Transport::Vxlan(vxlan) => format!(
                    "on {}: ip -d link show type vxlan, and compare dstport with {}",
                    peer.subject(),
                    vxlan.port
                ),
                _ => format!(
                    "on {}: netvitals check, and see that its firewall accepts {}",
                    peer.subject(),
                    peer.outer()
                ),
            },
        },
    ))
}

/// The peer's tunnel packets keep failing their UDP checksum.
pub fn checksum_errors(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (_, drops) = peer
        .repeated_drop(|kind| (kind == DropEvidence::BadChecksum).then_some(()))
        .filter(|(_, drops)| drops.count >= 5)?;
    Some(Fault::new(
        Cause::ChecksumErrors,
        Locus::Peer,
        drops.span,
        move || FindingText {
            subject: peer.subject(),
            summary: format!(
                "tunnel packets from {} arrive with a bad UDP checksum",
                peer.subject()
            ),
            evidence: peer.evidence([tally(drops, "tunnel packet", "dropped for their checksum")]),
            next: format!(
                "on {}, switch off checksum offload: ethtool -K {} tx-checksum-ip-generic off",
                peer.subject(),
                peer.quoted_device()
            ),
        },
    ))
}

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
    Some(Fault::new(
        Cause::PeerUnreachable,
        if has_no_route {
            Locus::Local
        } else {
            Locus::Peer
        },
        silence,
        move || {
            FindingText {
            subject: Subject::Host(host),
            summary: match peer.overlay.transport {
                Transport::Direct => format!("{host}, which has {}, does not answer", peer.pods()),
                _ => format!("{host} answers neither through {} nor directly", peer.device()),
            },
            evidence: peer.evidence([
                format!(
                    "neither ping nor TCP to port {TCP_PROBE_PORT} of the host itself is answered"
                ),
                way_to(tables, host)].into_iter().chain(peer.still_heard(silence))),
            next: match has_no_route {
                true => format!(
                    "bring this node's uplink up, or give it a route to {host}; to confirm: ip -br link; ip {}route get {host}",
                    family(host)
                ),
                false => format!(
                    "see whether {host} is running (kubectl get nodes -o wide); if it is: tracepath -n {host}"
                ),
            },
        }
        },
    ).one_way(peer.is_still_heard(silence)))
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
    path.evidence.host.probes.answered_since(silence.first).then(|| {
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

/// Probes cross the tunnel, but no TCP does: neither the pods' nor ours.
pub fn tunnel_tcp_blocked(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let evidence = &peer.path.evidence;
    let (seen, probes) = (peer.path.tcp_silence()?, evidence.tcp.probes.lost?);
    Some(Fault::new(
        Cause::TunnelTcpBlocked,
        if evidence.tunnel.echo.answers() {
            Locus::Path
        } else {
            Locus::Peer
        },
        seen,
        move || {
            let (crosses, next) = match evidence.tunnel.echo.answers() {
                true => (
                    "ping",
                    format!(
                        "look for a firewall that inspects tunnelled TCP, or a checksum offload fault: ethtool -K {} tx-checksum-ip-generic off",
                        peer.quoted_device()
                    ),
                ),
                false => (
                    "a neighbor probe",
                    format!(
                        "on {}: netvitals check, since its firewall or its route back to this node may be at fault",
                        peer.subject()
                    ),
                ),
            };
            FindingText {
                subject: peer.subject(),
                summary: format!(
                    "{crosses} crosses {} to {}, but TCP does not",
                    peer.device(),
                    peer.subject()
                ),
                evidence: peer.evidence([format!(
                    "{}, none answered",
                    tally(probes, "TCP probe", peer.way_of_probes())
                )]),
                next,
            }
        },
    ))
}

/// Small packets cross the tunnel, and full-size packets vanish.
pub fn mtu_blackhole(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let PeerContext {
        path, overlay, now, ..
    } = peer;
    let (host, seen) = (
        path.entries
            .host
            .or(path.entries.gateway.filter(|_| path.is_programmed()))?,
        path.size_silence()
            .filter(|lost| !overlay.full_size_recovery.outdates(*lost))?,
    );
    Some(Fault::new(
        Cause::MtuBlackhole,
        Locus::Path,
        seen,
        move || {
            let (device, overhead) = (peer.device(), overlay.transport.overhead(host));
            let needed = path.mtu + overhead;
            let lost = format!(
                "probes of {needed} bytes have been lost for {}, while small ones are answered",
                roughly(now.since(seen.first))
            );
            let (summary, next) = match path.evidence.full_size.largest {
                Some((inner, _)) => (
                    format!(
                        "the path to {host} passes packets of at most {} bytes, but {device} sends up to {needed}",
                        inner + overhead
                    ),
                    format!(
                        "raise the path's MTU to {needed}, or lower the network plugin's MTU from {} to {inner}",
                        path.mtu
                    ),
                ),
                None => (
                    format!(
                        "the path to {host} loses packets of {needed} bytes, which {device} sends"
                    ),
                    format!(
                        "raise the path's MTU to {needed}, or lower the network plugin's; to measure it: netvitals peers {host}"
                    ),
                ),
            };
            FindingText {
                subject: Subject::Host(host),
                summary,
                evidence: vec![lost],
                next,
            }
        },
    ))
}

/// The peer works, but a tenth or more of the round trips fail, or some flows fail completely.
pub fn packet_loss(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (host, loss) = (peer.path.entries.host?, peer.path.evidence.loss.verdict()?);
    let LossVerdict {
        sent,
        lost,
        seen,
        dead_flows,
    } = loss;
    Some(Fault::new(
        Cause::PacketLoss,
        Locus::Path,
        seen,
        move || {
            let percent = (f64::from(lost) * 100.0 / f64::from(sent)).round();
            let (summary, direction, next) = match dead_flows {
            Some(dead) => (
                format!("one of several paths to {host} is bad: {percent}% of packets are lost on the way there"),
                format!("{dead} of {FLOWS} flows lose everything, and the others next to nothing; they differ in the outer source port"),
                match peer.outer() {
                    Outer::Udp(_) => format!("look for a dead member of a bond or an ECMP group on the way to {host}, which hashes {} by its source port", peer.outer()),
                    _ => format!("look for a dead member of a bond or an ECMP group on the way to {host}"),
                },
            ),
            None => (
                format!("{percent}% of round trips to {host} through {} are lost", peer.device()),
                "the losses are spread over the flows, so their direction cannot be told from here".into(),
                format!("compare the errors and drops in ip -s link on both hosts, then: mtr -n {host}"),
            ),
        };
            FindingText {
                subject: Subject::Host(host),
                summary,
                evidence: peer.evidence([
                    format!("{lost} of the latest {sent} probes were lost"),
                    direction,
                ]),
                next,
            }
        },
    ))
}

/// True if random packet loss could explain the fault. On a lossy path, a few lost probes in a row
/// say nothing about packet size or protocol.
pub fn may_be_chance(path: &Path, fault: &Fault<'_>) -> bool {
    const UNLIKELY: f64 = 1e-6;
    let evidence = &path.evidence;
    // Two lost full-size probes say little while small probes are lost too, however far apart they
    // were.
    let are_few = (evidence.full_size.too_large).is_some_and(|it| it.count < FEW);
    if fault.cause == Cause::MtuBlackhole && are_few && evidence.loss.needs_its_flows() {
        return true;
    }
    let probes_a_second = match fault.cause {
        Cause::MtuBlackhole | Cause::TunnelTcpBlocked => 1.0,
        Cause::PeerUnreachable | Cause::TunnelBlocked => 6.0,
        Cause::PodTrafficBlocked => 1.0,
        _ => return false,
    };
    let in_a_row = probes_a_second * fault.seen.length().as_secs_f64();
    let share = match fault.cause {
        // A hop with a small MTU loses no small probe at all.
        Cause::MtuBlackhole => evidence.loss.likely_share(),
        _ => evidence.loss.scattered_share(),
    };
    share.is_some_and(|share| share.min(0.6).powf(in_a_row) > UNLIKELY)
}
