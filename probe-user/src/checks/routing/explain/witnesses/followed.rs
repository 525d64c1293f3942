//! When pods' packets are lost and no rule knows why, one packet of the witness is followed.

use crate::base::clock::Span;
use crate::checks::routing::state::{Observations, WitnessPeer};
use crate::contract::report::{Cause, Subject};
use crate::contract::why::Protocol;
use crate::engine::assessment::Symptom;

/// It says that delivery fails, and not why.
pub const UNEXPLAINED: Cause = Cause::PodTrafficBlocked;

/// The protocol that `peer` has stopped answering, and since when.
pub fn silence(peer: &WitnessPeer) -> Option<(Protocol, Span)> {
    let of_tcp = peer.evidence.tcp.silence().map(|it| (Protocol::Tcp, it));
    of_tcp.or_else(|| Some((Protocol::Udp, peer.evidence.echo.silence()?)))
}

pub fn add_evidence(observations: &Observations, symptoms: &mut [Symptom]) {
    for symptom in symptoms.iter_mut().filter(|it| it.cause == UNEXPLAINED) {
        let is_meant = |peer: &&WitnessPeer| match symptom.subject {
            Subject::Host(host) => host == peer.listed.host,
            _ => true,
        };
        let mut peers = observations.witnesses.peers.iter().filter(is_meant);
        let ending = peers.find_map(|peer| {
            let (ending, at) = peer.followed.as_ref()?;
            ending
                .as_ref()
                .filter(|_| silence(peer).is_some_and(|(_, it)| it.first <= *at))
        });
        (symptom.evidence)
            .extend(ending.map(|it| format!("a packet of the witness was followed: {it}")));
    }
}
