//! What this daemon tells another of its own witness.

use std::net::IpAddr;

use crate::base::clock::Moment;
use crate::checks::routing::delivery::REPORTING_DELAY;
use crate::checks::routing::state::Observations;
use crate::witness::wire::Status;

/// `None` if the silence of this node's witness would say nothing of its other pods. `asker` is the
/// address of the other witness.
pub fn status(
    observations: &Observations,
    asker: IpAddr,
    has_heard_asker: bool,
    now: Moment,
) -> Option<Status> {
    let witnesses = &observations.witnesses;
    let (own, since) = witnesses
        .own
        .as_ref()
        .filter(|_| !is_outvoted(observations, asker))?;
    let answers = witnesses.answers_like(asker);
    Some(Status {
        address: witnesses.own_address(asker)?,
        mtu: own.mtu.try_into().unwrap_or(u16::MAX),
        running_for: now.since(*since),
        has_heard_asker,
        is_filtered: witnesses.filtered.is_some(),
        udp_answer_age: answers.udp.last.map(|at| now.since(at)),
        tcp_answer_age: answers.tcp.last.map(|at| now.since(at)),
    })
}

/// True if other pods here get answers from other nodes, well after this node's witness last got
/// one in the family of `address`.
pub(super) fn is_outvoted(observations: &Observations, address: IpAddr) -> bool {
    let witnesses = &observations.witnesses;
    let began = witnesses.own.as_ref().map(|(_, since)| *since);
    let answered = witnesses.answers_like(address).tcp.last.max(began);
    (observations.connections.latest_answer_like(address))
        > answered.map(|it| it + 2 * REPORTING_DELAY)
}
