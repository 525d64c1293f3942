//! Rules about a path that loses only some packets: TCP, large packets, or a random share.

use super::context::{FEW, PeerContext};
use super::fault::{Fault, FindingText, unanswered};
use crate::base::text::roughly;
use crate::checks::routing::delivery::{Evidence, FLOWS, LossVerdict};
use crate::checks::routing::topology::Outer;
use crate::contract::report::{Cause, Locus, Subject};

/// Probes cross the tunnel, but no TCP does: neither the pods' nor ours.
pub fn tunnel_tcp_blocked(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let evidence = &peer.path.evidence;
    let (seen, probes) = (peer.path.tcp_silence()?, evidence.tcp.lost()?);
    let text = move || {
        let (crosses, next) = match evidence.echo.answers() {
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
            evidence: peer.evidence(
                [unanswered(probes, "TCP probe", peer.way_of_probes())]
                    .into_iter()
                    .chain(
                        evidence
                            .stalled
                            .map(|_| "pods' open connections have stalled".into()),
                    ),
            ),
            next,
        }
    };
    Some(Fault::new(Cause::TunnelTcpBlocked,
        if evidence.echo.answers() {
            Locus::Path
        } else {
            Locus::Peer
        },
        seen, text).doubt_unless(
        evidence.tcp.answered.or(evidence.pods.answered).is_some() || peer.fails_many_pods(),
        "no TCP has ever crossed, so its firewall and a network policy may be the reason; if neither is, suspect checksum offload; admitting TCP 10250 from the pod ranges would decide",
    ))
}

/// Small packets cross the tunnel, and full-size packets vanish.
pub fn mtu_blackhole(peer: PeerContext<'_>) -> Option<Fault<'_>> {
    let (path, overlay, now) = (peer.path, peer.overlay, peer.now);
    let (host, seen) = (
        path.entries
            .host
            .or(path.entries.gateway.filter(|_| path.is_programmed()))?,
        path.evidence
            .too_large
            .silence()
            .filter(|lost| !overlay.full_size_recovery.outdates(*lost))?,
    );
    let text = move || {
        let (device, overhead) = (peer.device(), overlay.transport.overhead(host));
        let needed = path.mtu + overhead;
        let lost = format!(
            "probes of {needed} bytes have been lost for {}, while small ones are answered",
            roughly(now.since(seen.first))
        );
        let (summary, next) = match path.evidence.largest {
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
                format!("the path to {host} loses packets of {needed} bytes, which {device} sends"),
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
    };
    Some(Fault::new(Cause::MtuBlackhole, Locus::Path, seen, text))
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
    let text = move || {
        let percent = (f64::from(lost) * 100.0 / f64::from(sent)).round();
        let (summary, direction, next) = match dead_flows {
            Some(dead) => (
                format!(
                    "one of several paths to {host} is bad: {percent}% of packets are lost on the way there"
                ),
                format!(
                    "{dead} of {FLOWS} flows lose everything, and the others next to nothing; they differ in the outer source port"
                ),
                match peer.outer() {
                    Outer::Udp(_) => format!(
                        "look for a dead member of a bond or an ECMP group on the way to {host}, which hashes {} by its source port",
                        peer.outer()
                    ),
                    _ => format!(
                        "look for a dead member of a bond or an ECMP group on the way to {host}"
                    ),
                },
            ),
            None => (
                format!(
                    "{percent}% of round trips to {host} through {} are lost",
                    peer.device()
                ),
                "the losses are spread over the flows, so their direction cannot be told from here"
                    .into(),
                format!(
                    "compare the errors and drops in ip -s link on both hosts, then: mtr -n {host}"
                ),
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
    };
    Some(Fault::new(Cause::PacketLoss, Locus::Path, seen, text))
}

/// True if random packet loss could explain the fault. On a lossy path, a few lost probes in a row
/// say nothing about packet size or protocol.
pub fn may_be_chance(evidence: &Evidence, fault: &Fault<'_>) -> bool {
    const UNLIKELY: f64 = 1e-6;
    // Two lost full-size probes say little while small probes are lost too, however far apart they
    // were.
    let are_few = evidence.too_large.lost().is_some_and(|it| it.count < FEW);
    if fault.cause == Cause::MtuBlackhole && are_few && evidence.loss.is_counting_by_flow() {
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
