//! Which witnesses to ask in the next second, and what. Suspects come first, and the rest take turns.

use std::net::IpAddr;
use std::time::Duration;

use crate::base::clock::Moment;
use crate::checks::routing::delivery::Size;
use crate::checks::routing::state::{Question, WitnessPeer, Witnesses};

/// The most questions in a second, out of the node's budget of probes, and the suspects' share.
const QUESTIONS: usize = 24;
const FOR_SUSPECTS: usize = 16;
/// How many witnesses have their turn each second: all of 5,000 within nine minutes.
const TURNS: usize = 10;
const EACH_ROUND: Duration = Duration::from_millis(900);
const ROUTINE: Duration = Duration::from_millis(2900);
/// A known fault is looked at so seldom that all nodes together send this many visits a second.
const VISITS_TO_A_LOST_NODE: u64 = 500;

pub type Visit = (IpAddr, Vec<Question>);

/// Each node begins its turns elsewhere, so that a node which is cut off is asked by some at once.
#[derive(Debug)]
pub struct Turns(usize);

impl Turns {
    pub fn beginning_at(position: usize) -> Self {
        Self(position)
    }

    pub fn next_round(&mut self, witnesses: &Witnesses, hold: Duration, now: Moment) -> Vec<Visit> {
        let peers = &witnesses.peers;
        let is_due = |peer: &WitnessPeer, pause| {
            peer.evidence.visits.last < Some(now - pause)
                && witnesses.own_address(peer.listed.address).is_some()
        };
        let is_known = |peer: &WitnessPeer| {
            failing_since(peer).is_some_and(|it| now.since(it) > hold + 2 * ROUTINE)
        };
        let seldom =
            Duration::from_secs(peers.len() as u64 / VISITS_TO_A_LOST_NODE).max(EACH_ROUND);
        let suspects = peers.iter().filter(|it| is_suspect(it));
        // One witness that answers shows that the others' silence is not this node's.
        let controls = [false, true].map(|ipv6| {
            suspects
                .clone()
                .find(|it| it.listed.address.is_ipv6() == ipv6)?;
            let sound = peers.iter().filter(|it| {
                it.listed.address.is_ipv6() == ipv6 && !is_suspect(it) && !it.is_absent()
            });
            sound
                .max_by_key(|it| it.evidence.round_trip())
                .filter(|it| is_due(it, EACH_ROUND))
        });
        let mut suspects = Vec::from_iter(
            suspects.filter(|it| is_due(it, if is_known(it) { seldom } else { EACH_ROUND })),
        );
        // One diagnosis is finished before the next begins.
        suspects.sort_by_key(|it| match is_known(it) {
            true => (true, it.evidence.visits.last),
            false => (false, failing_since(it)),
        });

        let (mut visits, mut asked) = (Vec::<Visit>::new(), 0);
        let mut visit = |peer: &WitnessPeer, most| {
            let (address, questions) = (peer.listed.address, questions(peer, now));
            let has_room = asked + questions.len() <= most;
            if has_room && visits.iter().all(|(it, _)| *it != address) {
                asked += questions.len();
                visits.push((address, questions));
            }
            has_room
        };
        let _ = controls
            .into_iter()
            .flatten()
            .chain(suspects)
            .all(|it| visit(it, FOR_SUSPECTS + 2));
        let mut turns = 0;
        for _ in 0..peers.len() {
            let peer = &peers[self.0 % peers.len()];
            if is_due(peer, ROUTINE) && !is_suspect(peer) {
                if turns == TURNS || !visit(peer, QUESTIONS) {
                    break;
                }
                turns += 1;
            }
            self.0 = self.0 % peers.len() + 1;
        }
        visits
    }
}

fn failing_since(peer: &WitnessPeer) -> Option<Moment> {
    let evidence = &peer.evidence;
    let lost = [&evidence.full_size, &evidence.tcp, &evidence.echo].map(|it| it.lost());
    lost.into_iter().flatten().map(|it| it.span.first).min()
}

fn is_suspect(peer: &WitnessPeer) -> bool {
    peer.evidence.needs_attention()
        && (failing_since(peer).is_some() || peer.evidence.loss.is_measuring())
        && (!peer.is_absent() || peer.evidence.host.lost().is_some())
}

pub fn questions(peer: &WitnessPeer, now: Moment) -> Vec<Question> {
    let evidence = &peer.evidence;
    let is_untold = peer.told.is_none_or(|it| it.1 < now - ROUTINE);
    let mut questions = vec![Question::Tcp];
    let mut add = |wanted: bool, question, count| {
        questions.extend([question].repeat(count * usize::from(wanted)))
    };
    if !is_suspect(peer) {
        add(!peer.is_absent(), Question::Udp(Size::Full), 1);
        add(
            peer.is_absent() || peer.address() != peer.listed.address,
            Question::Daemon,
            1,
        );
        // A silent host means something only if it has answered before.
        let needs_first_answer = evidence.host.answered.is_none() && evidence.host.losses() < 2;
        add(
            needs_first_answer || (peer.is_absent() && evidence.tcp.lost().is_some()),
            Question::Host,
            1,
        );
        return questions;
    }
    let takes_udp = evidence.echo.lost().is_none();
    add(true, Question::Udp(Size::Small), 1);
    add(true, Question::Daemon, 1);
    add(
        is_untold && evidence.tcp.lost().is_some(),
        Question::Host,
        1,
    );
    add(
        takes_udp && evidence.probes.silence().is_none(),
        Question::Udp(Size::Full),
        1,
    );
    add(
        takes_udp && evidence.too_large.lost().is_some(),
        Question::OneWay,
        1,
    );
    add(
        evidence.loss.is_measuring() && evidence.echo.losses() < 4,
        Question::ForLoss,
        8,
    );
    add(
        !evidence.loss.is_measuring()
            && evidence.echo.answers()
            && evidence.too_large.silence().is_none(),
        Question::ForLoss,
        2,
    );
    questions
}
