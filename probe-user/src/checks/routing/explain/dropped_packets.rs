//! Rules about a peer whose packets are dropped or rejected for a reason that this node can see.

use std::net::IpAddr;
use std::time::Duration;

use super::context::{FEW, PeerContext, Unexpected};
use super::fault::{Fault, FindingText, tally};
use super::firewall;
use super::route_text::way_to;
use crate::base::tables::Tables;
use crate::checks::routing::delivery::{DropEvidence, Streak};
use crate::checks::routing::topology::{Mismatch, Overlay, Transport};
use crate::contract::report::{Cause, Locus, Subject};

/// Our own netfilter or tc drops the tunnel packets of a known host.
pub fn local_firewall(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (inbound, drops) = peer.repeated_drop(|kind| match kind {
        DropEvidence::Firewall { inbound } => Some(inbound),
        _ => None,
    })?;
    let text = move || {
        let (host, outer, way) = (
            peer.subject(),
            peer.outer(),
            if inbound { "from" } else { "to" },
        );
        FindingText {
            summary: format!("this node's firewall drops tunnel packets ({outer}) {way} {host}"),
            evidence: peer.evidence(
                [tally(
                    drops,
                    "tunnel packet",
                    format_args!("{way} {host} dropped by netfilter or tc"),
                )]
                .into_iter()
                .chain(firewall::tunnel_rule(
                    peer.ruleset,
                    inbound,
                    peer.path.node.host.is_some_and(|it| it.is_ipv6()),
                )),
            ),
            next: format!(
                "allow {outer} {way} the other nodes; to find the rule: nft list ruleset, iptables-save -c, or for tc, bpftool net"
            ),
            subject: host,
        }
    };
    Some(Fault::new(
        Cause::LocalFirewall,
        Locus::Local,
        drops.span,
        text,
    ))
}

/// The reverse-path filter drops the peer's packets, inner or outer.
pub fn rp_filter(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let inner = peer
        .unexpected
        .iter()
        .find_map(|unexpected| match *unexpected {
            Unexpected::Filtered(source, streak) if streak.count >= FEW => Some((source, streak)),
            _ => None,
        });
    let outer = || {
        peer.repeated_drop(|kind| {
            peer.path
                .node
                .host
                .filter(|_| kind == DropEvidence::ReversePath)
        })
    };
    let (source, streak) = inner.or_else(outer)?;
    Some(filtered(
        peer.tables,
        peer.overlay,
        peer.path.node.host,
        source,
        streak,
    ))
}

pub fn filtered<'a>(
    tables: &'a Tables,
    overlay: &'a Overlay,
    host: Option<IpAddr>,
    source: IpAddr,
    streak: Streak,
) -> Fault<'a> {
    Fault::new(Cause::RpFilter, Locus::Local, streak.span, move || {
        let entrance = if host == Some(source) {
            "the device that they come in on"
        } else {
            overlay.name()
        };
        FindingText {
            subject: Subject::Host(host.unwrap_or(source)),
            summary: format!(
                "the reverse-path filter drops packets from {source}, since the route back does not use {entrance}"
            ),
            evidence: vec![
                tally(streak, "packet", "dropped as IP_RPFILTER"),
                way_to(tables, source),
            ],
            next: format!(
                "mend the route to {source}, or loosen the filter: sysctl -w net.ipv4.conf.all.rp_filter=2"
            ),
        }
    })
}

/// The peer sends to a MAC that our device no longer has.
pub fn own_mac_mismatch(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let misaddressed = peer.arrival(|mismatch| (mismatch == Mismatch::Misaddressed).then_some(()));
    let (_, arrival, streak) = misaddressed.filter(|(.., streak)| {
        streak.count >= FEW && Some(streak.span.last) > peer.path.evidence.returned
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
    let text = move || FindingText {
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
    };
    Some(Fault::new(
        Cause::VtepMacMismatch,
        if is_published {
            Locus::Peer
        } else {
            Locus::Local
        },
        streak.span,
        text,
    ))
}

/// The peer is silent, and sends from another MAC than our tables have.
pub fn peer_mac_mismatch(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (_, arrival, _) =
        peer.arrival(|mismatch| matches!(mismatch, Mismatch::OtherMac(_)).then_some(()))?;
    let (silence, published) = (peer.silence()?, peer.path.entries.mac?);
    let text = move || FindingText {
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
    };
    Some(Fault::new(Cause::VtepMacMismatch, Locus::Peer, silence, text).one_way(true))
}

/// The peer's tunnel packets carry a VNI that no device of ours has.
pub fn vni_mismatch(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (theirs, drops) = peer.repeated_drop(|kind| match kind {
        DropEvidence::ForeignVni(vni) => Some(vni),
        _ => None,
    })?;
    let text = move || FindingText {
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
        next: "give both nodes the same VNI; to compare them: ip -d link show type vxlan".into(),
    };
    Some(Fault::new(
        Cause::VniMismatch,
        Locus::Peer,
        drops.span,
        text,
    ))
}

/// The peer's host says that nothing listens on the tunnel's port.
pub fn peer_port_closed(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (_, errors) =
        peer.repeated_drop(|kind| (kind == DropEvidence::PortClosed).then_some(()))?;
    let text = move || FindingText {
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
    };
    Some(Fault::new(
        Cause::PeerPortClosed,
        Locus::Peer,
        errors.span,
        text,
    ))
}

/// The peer's tunnel packets keep failing their UDP checksum.
pub fn checksum_errors(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (_, drops) = peer
        .repeated_drop(|kind| (kind == DropEvidence::BadChecksum).then_some(()))
        .filter(|(_, drops)| drops.count >= 5)?;
    let text = move || FindingText {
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
    };
    Some(Fault::new(
        Cause::ChecksumErrors,
        Locus::Peer,
        drops.span,
        text,
    ))
}
