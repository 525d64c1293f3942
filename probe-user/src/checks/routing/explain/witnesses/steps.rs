//! Another node's witness in the output of `netvitals peers`.

use crate::base::text::roughly;
use crate::checks::routing::delivery::Tries;
use crate::checks::routing::explain::overlay::Verdict;
use crate::checks::routing::explain::steps::{self, of_probes};
use crate::checks::routing::state::WitnessPeer;
use crate::contract::peers::StepOutcome::{Failed, Passed, Pending, Skipped, Unanswered};
use crate::contract::peers::{Health, PathTest, PeerRow};

pub fn row(peer: &WitnessPeer, (verdict, cause): Verdict) -> PeerRow {
    let rtt = peer.evidence.rtt.filter(|_| verdict == Health::Ok);
    PeerRow {
        host: Some(peer.listed.host),
        rtt_seconds: rtt.map(|it| it.as_secs_f64()),
        cause,
        node: Some(peer.listed.node.clone()),
        ..steps::row_of_a_pod("witness", peer.address(), verdict)
    }
}

pub fn test(peer: &WitnessPeer, verdict: Verdict, own_mtu: u32) -> PathTest {
    let (evidence, mtu) = (&peer.evidence, peer.mtu(own_mtu));
    // Without a cause, the witness may be gone or denied.
    let silence = if verdict.1.is_some() {
        Failed
    } else {
        Unanswered
    };
    let answer = |probes: &Tries| match (probes.answers(), evidence.rtt) {
        (true, Some(rtt)) => (Passed, format!("answered in {}", roughly(rtt))),
        _ => of_probes(probes, 5, silence),
    };
    let udp = match evidence.full_size.answers() {
        _ if peer.is_absent() => (Skipped, "its witness does not run".into()),
        true => answer(&evidence.full_size),
        false => answer(&evidence.echo),
    };
    let full_size = match evidence.largest {
        _ if evidence.full_size.answers() => (Passed, format!("{mtu} bytes pass both ways")),
        Some((largest, _)) => (
            Failed,
            format!("{mtu} bytes are needed, but at most {largest} pass"),
        ),
        None if matches!(udp.0, Passed | Pending) => (Pending, String::new()),
        None => (Skipped, "not even small packets pass".into()),
    };
    let steps = vec![
        ("TCP between pods", answer(&evidence.tcp)),
        ("UDP between pods", udp),
        ("full-size packet", full_size),
    ];
    steps::test(row(peer, verdict), steps, None, false)
}
