//! Rules about a peer whose pods' packets cross the network with no tunnel.

use super::context::PeerContext;
use super::fault::{Fault, FindingText, unanswered};
use crate::base::clock::Span;
use crate::checks::routing::topology::{Reach, Transport};
use crate::contract::report::{Cause, Locus, Subject};

/// The host answers, and packets with pod addresses do not pass.
pub fn pod_traffic_blocked(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let PeerContext { path, overlay, .. } = peer;
    let (host, evidence) = (
        path.entries
            .host
            .filter(|_| overlay.transport == Transport::Direct)?,
        &path.evidence,
    );
    let silence = match path.entries.reach.is_host() {
        // If the host answers no ping at all, unanswered pings to its pod addresses say nothing.
        true => (path.range_silence().or(path.block_silence()))
            .filter(|it| pings_since(peer, *it) && path.silence().is_none())?,
        false => peer
            .silence()
            .filter(|it| evidence.host.answered_since(it.first))?,
    };
    let text = move || {
        let pods = peer.pods();
        let mut lines = peer.evidence([]);
        lines.extend(
            evidence
                .range
                .lost()
                .filter(|_| path.entries.reach.is_host())
                .map(|lost| unanswered(lost, "probe", format_args!("sent to {pods}"))),
        );
        let next = match path.entries.reach {
            Reach::HostAndSubnet | Reach::HostAndBlocks => {
                lines.push(format!("the route via {host} is in place"));
                format!(
                    "on both hosts, turn off the network's source and destination check (anti-spoofing, port security), or allow the pod network in it; on {host}: netvitals check, since its route back or its forwarding may be at fault"
                )
            }
            _ => format!(
                "see that the network has a route for {pods} to {host}, in a route table that both subnets use, and lets both hosts forward; on {host}: netvitals check"
            ),
        };
        FindingText {
            subject: Subject::Host(host),
            summary: format!(
                "{host} answers, but packets between this node's pods and {pods} do not pass"
            ),
            evidence: lines,
            next,
        }
    };
    Some(Fault::new(Cause::PodTrafficBlocked,
        Locus::Path,
        silence, text).doubt_unless(
        !path.entries.reach.is_host() || path.range_silence().is_some() || (path.is_scan_exhausted() && peer.has_endpoint()),
        "its last pod may have gone while pods here still dial it; if it has pods (kubectl get pods -A -o wide), look for a filter between the hosts",
    ))
}

fn pings_since(peer: PeerContext<'_>, silence: Span) -> bool {
    let evidence = &peer.path.evidence;
    evidence.full_size.answered_since(silence.first) || evidence.echo.answered_since(silence.first)
}
