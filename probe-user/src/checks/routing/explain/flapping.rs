//! The rule about outages that end before the probes have found their cause.

use super::context::PeerContext;
use super::fault::{Fault, FindingText, unanswered};
use crate::checks::routing::topology::Transport;
use crate::contract::report::{Cause, Locus};

/// One outage of a flapping link. It becomes a finding only if it keeps returning.
pub fn flap(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let evidence = &peer.path.evidence;
    // Heavy packet loss causes short outages by chance.
    let outage = (evidence.outages.flap(peer.now)).filter(|_| evidence.loss.verdict().is_none())?;
    let is_unreachable = outage.host_was_silent || peer.overlay.transport == Transport::Direct;
    let (cause, locus, reach) = match is_unreachable {
        true => (Cause::PeerUnreachable, Locus::Peer, "at all"),
        false => (Cause::TunnelBlocked, Locus::Path, "through the tunnel"),
    };
    let text = move || {
        let host = peer.subject();
        FindingText {
            summary: format!("for seconds at a time, {host} does not answer {reach}"),
            evidence: vec![unanswered(outage.probes, "probe", peer.way_of_probes())],
            next: format!(
                "look for a link or a route that flaps: ip -s link and journalctl -k on both hosts, then: mtr -n {host}"
            ),
            subject: host,
        }
    };
    Some(Fault::new(cause, locus, outage.probes.span, text))
}
