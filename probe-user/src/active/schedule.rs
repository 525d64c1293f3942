//! Whom to probe in the next second, and how. Pure.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use super::bucket::PACKETS_PER_SECOND;
use crate::clock::Moment;
use crate::observe::routing::{Method, Observations, Overlay, Path, PeerId, Probe, Size, Underlay};

/// Rounds come a little more than a second apart, but not always.
const EACH_ROUND: Duration = Duration::from_millis(900);
const ROUTINE: Duration = Duration::from_millis(2900);
/// For a peer that is known to ignore some probes.
const SELDOM: Duration = Duration::from_secs(10);
/// Peers that had their routine visit, each second. This sets the time of a sweep.
pub const SWEEP_RATE: usize = 10;
/// After this many losses a peer has had every kind of probe twice.
const THOROUGH: u64 = 12;

/// Why a peer is due. Each has a share of the packets, so that none can starve the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// Probes or SYNs are being lost, and the cause is not known yet.
    Diagnosis,
    /// It is lost, and may have come back.
    Recheck,
    /// A routine visit to a peer with traffic.
    Busy,
    Idle,
}

const SHARES: [(Need, usize); 4] = [
    (Need::Diagnosis, 20),
    (Need::Recheck, 9),
    (Need::Busy, 6),
    (Need::Idle, 4),
];

pub type Visit = (PeerId, Vec<Probe>);

/// Puts peers of equal need in an order of its own, so that a sweep is a random sample.
#[derive(Debug, Default)]
pub struct Schedule(RandomState);

impl Schedule {
    pub fn next_round(&self, observations: &Observations, now: Moment) -> Vec<Visit> {
        let mut due: [Vec<_>; 4] = Default::default();
        let mut visits = Vec::new();
        for overlay in observations
            .overlays
            .values()
            .filter(|overlay| overlay.link.up)
        {
            let (mut has_losses, mut is_fresh) = (false, false);
            for lost in overlay
                .paths
                .iter()
                .filter_map(|path| path.evidence.full_size.probes.lost)
            {
                has_losses = true;
                is_fresh |= now.since(lost.span.first) < ROUTINE;
            }
            // Probing one working peer shows whether only some peers are lost, or all.
            let working_peer = overlay.paths.iter().filter(|path| {
                has_losses && can_probe(path) && path.evidence.full_size.probes.answers()
            });
            let working_peer = working_peer
                .max_by_key(|path| path.evidence.full_size.probes.answered)
                .map(|path| path.name);

            for path in overlay.paths.iter().filter(|path| can_probe(path)) {
                let (need, period) = need(overlay, path, now);
                let is_due = |period| {
                    path.evidence
                        .visits
                        .last
                        .is_none_or(|visited| now.since(visited) >= period)
                };
                if Some(path.name) == working_peer && need >= Need::Busy && is_due(EACH_ROUND) {
                    visits.push((id(overlay, path), probes(overlay, path, now)));
                } else if is_due(if is_fresh && need >= Need::Busy {
                    EACH_ROUND
                } else {
                    period
                }) {
                    // A diagnosis is finished before the next is begun; the rest take turns.
                    let since = match need {
                        Need::Diagnosis => path
                            .evidence
                            .full_size
                            .probes
                            .lost
                            .map(|lost| lost.span.first)
                            .or(path.evidence.visits.last),
                        _ => path.evidence.visits.last,
                    };
                    let order = (
                        need <= Need::Recheck && !is_busy(path, now),
                        since,
                        self.0.hash_one(path.name),
                    );
                    due[need as usize].push((order, overlay, path));
                }
            }
        }

        let mut budget = (PACKETS_PER_SECOND as usize).saturating_sub(visits.len());
        let mut queues = due.map(|mut due| {
            let most = PACKETS_PER_SECOND as usize;
            if due.len() > most {
                due.select_nth_unstable_by_key(most, |(order, ..)| *order);
                due.truncate(most);
            }
            due.sort_unstable_by_key(|(order, ..)| *order);
            due.into_iter()
        });
        let mut routine = 0;
        let leftovers = SHARES.map(|(need, _)| (need, usize::MAX));
        for (need, mut share) in SHARES.into_iter().chain(leftovers) {
            while share > 0 && budget > 0 {
                let Some((_, overlay, path)) = queues[need as usize].next() else {
                    break;
                };
                // Peers that were never probed may use all that is left.
                if need >= Need::Busy && path.evidence.visits.last.is_some() {
                    routine += 1;
                    if routine > SWEEP_RATE {
                        break;
                    }
                }
                let probes = probes(overlay, path, now);
                (share, budget) = (
                    share.saturating_sub(probes.len()),
                    budget.saturating_sub(probes.len()),
                );
                visits.push((id(overlay, path), probes));
            }
        }
        visits
    }
}

fn id(overlay: &Overlay, path: &Path) -> PeerId {
    PeerId {
        device: overlay.index,
        name: path.name,
    }
}

pub fn can_probe(path: &Path) -> bool {
    let has_a_method = path.takes_neighbor_probes || path.entries.takes_ip_probes;
    path.is_programmed() && path.entries.underlay != Some(Underlay::Local) && has_a_method
}

fn is_busy(path: &Path, now: Moment) -> bool {
    path.evidence
        .traffic
        .sent
        .is_some_and(|sent| now.since(sent) < Duration::from_secs(30))
}

fn need(overlay: &Overlay, path: &Path, now: Moment) -> (Need, Duration) {
    let evidence = &path.evidence;
    if path.silence().is_some() {
        let knows_host = path.host_is_silent()
            || evidence.host.probes.answered
                > evidence.tunnel.probes.lost.map(|lost| lost.span.first);
        let is_known = knows_host
            && overlay.recovery.ended_outage.is_none_or(|ended_outage| {
                evidence.visits.last > Some(ended_outage) || !is_busy(path, now)
            });
        return (
            if is_known {
                Need::Recheck
            } else {
                Need::Diagnosis
            },
            EACH_ROUND,
        );
    }
    if path.size_silence().or(path.tcp_silence()).is_some() {
        return (Need::Recheck, EACH_ROUND);
    }
    let is_new = |losses| (1..THOROUGH).contains(&losses);
    let is_stalled = evidence.traffic.sent > evidence.traffic.heard
        && evidence
            .visits
            .last
            .is_none_or(|visited| now.since(visited) >= ROUTINE);
    let has_new_syns = doubts_tcp(path, now) && evidence.tcp.probes.losses() < 3;
    if is_new(
        evidence
            .tunnel
            .probes
            .losses()
            .max(evidence.full_size.probes.losses()),
    ) || has_new_syns
        || is_stalled
    {
        (Need::Diagnosis, EACH_ROUND)
    } else if evidence.full_size.probes.lost.is_some() {
        // Real traffic often notices a repair first, and the probes must confirm it.
        let may_be_repaired =
            evidence.visits.last < evidence.traffic.resumed.map(|at| at + ROUTINE);
        let period = if may_be_repaired { EACH_ROUND } else { SELDOM };
        (Need::Recheck, period)
    } else if evidence.awaits_full_size() {
        (Need::Recheck, EACH_ROUND)
    } else if is_busy(path, now) || !evidence.drops.is_empty() {
        (Need::Busy, ROUTINE)
    } else {
        (Need::Idle, ROUTINE)
    }
}

/// Real SYNs are unanswered, and no probe has lately shown that TCP crosses.
fn doubts_tcp(path: &Path, now: Moment) -> bool {
    let is_proven = path.evidence.tcp.probes.answers()
        && path.evidence.tcp.probes.answered_since(now - ROUTINE);
    path.entries.takes_ip_probes && path.unanswered_syns().is_some() && !is_proven
}

const fn small(method: Method) -> Probe {
    Probe {
        method,
        size: Size::Small,
    }
}

const fn full(method: Method) -> Probe {
    Probe {
        method,
        size: Size::Full,
    }
}

/// What one visit sends. An ARP reply does not say which request it answers, so a visit has one
/// neighbor probe at most, and a small one only where echo cannot be the control.
fn probes(overlay: &Overlay, path: &Path, now: Moment) -> Vec<Probe> {
    let evidence = &path.evidence;
    let (by_neighbor, by_ip) = (path.takes_neighbor_probes, path.entries.takes_ip_probes);
    let mut probes = Vec::new();
    let mut add = |wanted: bool, probe: Probe| {
        if wanted && !probes.contains(&probe) {
            probes.push(probe);
        }
    };

    let is_quiet = evidence.tunnel.probes.lost.is_some();
    // On a narrow path a lost probe is nothing new, until small ones are lost too.
    let may_be_cut_off = evidence.tunnel.probes.losses()
        > if evidence.full_size.too_large.is_some() {
            2
        } else {
            0
        };
    // Once all has been tried, one control at a time will do.
    let in_turn = |turn| {
        evidence.tunnel.probes.losses() < THOROUGH
            || path.host_has_just_returned()
            || evidence.visits.count % 4 == turn
    };
    if !is_quiet && evidence.full_size.probes.lost.is_none() {
        let method = if by_ip && (evidence.full_size.prefers_echo || !by_neighbor) {
            Method::Echo
        } else {
            Method::Neighbor
        };
        add(true, full(method));
        // Whether TCP probes are answered in good times says what their silence will mean.
        let is_first_of_few = evidence.visits.count == 0 && overlay.paths.len() <= 2 * SWEEP_RATE;
        let is_unsettled = !evidence.tcp.probes.answers() && !evidence.tcp.ignores_probes();
        add(
            by_ip && is_unsettled && (evidence.tcp_works(now) || is_first_of_few),
            small(Method::Tcp),
        );
    } else if by_ip && evidence.tunnel.echo.lost.is_none() {
        add(true, small(Method::Echo));
        add(true, full(Method::Echo));
        add(by_neighbor, full(Method::Neighbor));
    } else {
        add(
            by_neighbor,
            if is_quiet
                || !evidence
                    .tunnel
                    .neighbor
                    .answered_since(now - 2 * EACH_ROUND)
            {
                small(Method::Neighbor)
            } else {
                full(Method::Neighbor)
            },
        );
        add(
            by_ip && (in_turn(0) || !by_neighbor || evidence.full_size.prefers_echo),
            small(Method::Echo),
        );
        if may_be_cut_off && by_ip {
            add(in_turn(1), small(Method::Tcp));
            add(
                in_turn(2)
                    && path
                        .entries
                        .gateway
                        .is_some_and(|gateway| gateway.is_ipv6()),
                small(Method::Expiry),
            );
        }
    }

    if may_be_cut_off {
        let losses = evidence.host.probes.losses();
        let is_thorough = losses > 4;
        add(
            !is_thorough || evidence.visits.count.is_multiple_of(2),
            small(Method::HostEcho),
        );
        add(
            losses > 0 && (!is_thorough || !evidence.visits.count.is_multiple_of(2)),
            small(Method::HostTcp),
        );
    }
    if doubts_tcp(path, now) && path.silence().is_none() {
        add(true, small(Method::Tcp));
        add(evidence.tcp.probes.lost.is_some(), small(Method::Echo));
    }
    probes
}

/// A visit for someone who asks about this one path: it tries every step, needed or not.
pub fn every_probe(overlay: &Overlay, path: &Path, now: Moment) -> Vec<Probe> {
    let mut probes = probes(overlay, path, now);
    let through_tunnel = [Method::Echo, Method::Tcp]
        .into_iter()
        .filter(|_| path.entries.takes_ip_probes);
    for probe in through_tunnel
        .chain([Method::HostEcho, Method::HostTcp])
        .map(small)
    {
        if !probes.contains(&probe) {
            probes.push(probe);
        }
    }
    probes
}
