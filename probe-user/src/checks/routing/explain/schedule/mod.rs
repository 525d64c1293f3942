//! Decides which peers to probe in the next second, and with which probes. This folder sends
//! nothing.

mod beyond_host;
mod visit;

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::quality::FixedState;

use self::beyond_host::doubts_forwarding;
pub use self::visit::every_probe;
use self::visit::{add_loss_probes, doubts_tcp, probes};
use crate::base::clock::Moment;
use crate::checks::routing::delivery::Probe;
use crate::checks::routing::state::{Observations, PeerId};
use crate::checks::routing::topology::{Overlay, Path, Reach};
use crate::engine::settings::Purpose;

/// The average rate of all probes together.
pub const PACKETS_PER_SECOND: u32 = 40;
/// Rounds come a little more than a second apart, but not always.
const EACH_ROUND: Duration = Duration::from_millis(900);
/// The shortest pause between two routine visits to one peer.
const ROUTINE: Duration = Duration::from_millis(2900);
/// The same in a command that ends after seconds. With the daemon's visits, that stays under the one
/// ICMP error a second that a peer sends.
const HURRIED: Duration = Duration::from_millis(1900);
/// The pause between visits to a peer that is known to ignore some probes.
const SELDOM: Duration = Duration::from_secs(10);
/// How many peers get a routine visit each second, which sets how long a sweep of all peers takes.
/// The first sweep may use the whole rate of probes: 13 s for 500 peers, 2 minutes for 5,000.
pub const SWEEP_RATE: usize = 10;
/// After this many losses a peer has had every kind of probe twice.
const LOSSES_AFTER_EVERY_KIND: u64 = 12;
/// How many peers have their loss measured at once.
const MEASURED_AT_ONCE: usize = 2;

/// Why a peer is due, the most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// Probes are being lost, or traffic that was answered no longer is. The cause is not known yet.
    Diagnosis,
    /// The peer is lost, and may have come back.
    Recheck,
    /// Traffic to the peer goes unanswered, as when a network policy denies it.
    Unanswered,
    /// A routine visit to a peer with traffic.
    Busy,
    Idle,
}

/// How many packets each need gets before the next need gets any. Leftover packets are given out in
/// the same order.
const SHARES: [(Need, usize); 5] = [
    (Need::Diagnosis, 34),
    (Need::Recheck, 9),
    (Need::Unanswered, 9),
    (Need::Busy, 12),
    (Need::Idle, 4),
];

pub type Visit = (PeerId, Vec<Probe>);

/// Orders peers of equal need at random, so that the peers probed first are representative.
#[derive(Debug)]
pub struct Schedule {
    order: FixedState,
    routine_pause: Duration,
}

#[derive(Clone, Copy)]
struct Due<'a> {
    order: (bool, Option<Moment>, u64),
    overlay: &'a Overlay,
    path: &'a Path,
    is_mass_outage: bool,
}

#[derive(Default)]
struct Queues<'a> {
    /// Each queue is sorted, and no longer than one round could use.
    by_need: [Vec<Due<'a>>; 5],
    /// One working peer shows whether only some peers are lost, or all.
    working: Vec<Due<'a>>,
    measured: Vec<Due<'a>>,
}

impl<'a> Queues<'a> {
    fn add(&mut self, need: Need, due: Due<'a>) {
        let (queue, most) = (
            &mut self.by_need[need as usize],
            PACKETS_PER_SECOND as usize,
        );
        if queue
            .get(most - 1)
            .is_none_or(|last| due.order < last.order)
        {
            queue.truncate(most - 1);
            queue.insert(queue.partition_point(|it| it.order <= due.order), due);
        }
    }
}

impl Due<'_> {
    fn visit(&self, now: Moment) -> Visit {
        let id = PeerId {
            device: self.overlay.index,
            name: self.path.name,
        };
        (
            id,
            probes(self.overlay, self.path, self.is_mass_outage, now),
        )
    }
}

impl Schedule {
    pub fn with_seed(seed: u64) -> Self {
        Self {
            order: FixedState::with_seed(seed),
            routine_pause: ROUTINE,
        }
    }

    pub fn for_purpose(purpose: Purpose) -> Self {
        let mut schedule = Self::with_seed(fastrand::u64(..));
        if purpose == Purpose::Check {
            schedule.routine_pause = HURRIED;
        }
        schedule
    }

    /// `spent` is how many of this second's packets the witness takes.
    pub fn next_round(
        &self,
        observations: &Observations,
        mut spent: usize,
        now: Moment,
    ) -> Vec<Visit> {
        let mut queues = Queues::default();
        for overlay in observations.overlays.values().filter(|it| it.link.up) {
            self.queue(overlay, &mut queues, now);
        }
        let Queues {
            by_need,
            working,
            mut measured,
        } = queues;

        let mut visits = Vec::new();
        let has_many_to_diagnose = by_need[Need::Diagnosis as usize].len() > 2 * MEASURED_AT_ONCE;
        measured.sort_by_key(|it| {
            let is_overdue = it.path.evidence.visits.last < Some(now - SELDOM)
                && it.path.evidence.loss.verdict().is_some();
            (
                !is_overdue,
                Reverse(it.path.evidence.loss.urgency(now)),
                it.order,
            )
        });
        for due in measured.iter().take(if has_many_to_diagnose {
            0
        } else {
            MEASURED_AT_ONCE
        }) {
            let mut visit = due.visit(now);
            add_loss_probes(due.path, &mut visit.1, now);
            visits.push(visit);
        }
        spent += visits.iter().map(|(_, probes)| probes.len()).sum::<usize>();
        let mut add = |due: &Due<'_>| {
            let visit =
                Some(due.visit(now)).filter(|(id, _)| visits.iter().all(|(other, _)| other != id));
            let packets = visit.as_ref().map_or(0, |(_, probes)| probes.len());
            visits.extend(visit);
            packets
        };
        spent += working.iter().map(&mut add).sum::<usize>();

        let most = PACKETS_PER_SECOND as usize;
        let mut queues = by_need.map(|it| it.into_iter().peekable());
        let mut routine = 0;
        let shares = SHARES.map(|(need, share)| (need, share, false));
        // Peers of a scraper that a policy denies are always due, and must not delay the first
        // sweep.
        let first_visits = SHARES.map(|(need, _)| (need, usize::MAX, need > Need::Recheck));
        let leftovers = SHARES.map(|(need, _)| (need, usize::MAX, false));
        for (need, mut share, only_first) in [shares, first_visits, leftovers].concat() {
            let is_next = |it: &Due<'_>| !only_first || it.path.evidence.visits.last.is_none();
            while share > 0 && spent < most {
                let Some(due) = queues[need as usize].next_if(is_next) else {
                    break;
                };
                // Peers that were never probed may use all remaining packets.
                if need >= Need::Busy && due.path.evidence.visits.last.is_some() {
                    routine += 1;
                    if routine > SWEEP_RATE {
                        break;
                    }
                }
                let packets = add(&due);
                (share, spent) = (share.saturating_sub(packets), spent + packets);
            }
        }
        visits
    }

    fn queue<'a>(&self, overlay: &'a Overlay, queues: &mut Queues<'a>, now: Moment) {
        let full_size = |path: &'a Path| &path.evidence.full_size;
        let newest_loss = overlay
            .needing_attention()
            .filter(|it| !it.ignores_ping())
            .filter_map(|it| Some(full_size(it).lost()?.span.first))
            .max();
        let is_mass_outage = overlay.has_mass_outage();
        let is_fresh = newest_loss.is_some_and(|at| now.since(at) < ROUTINE);
        let has_losses = newest_loss.is_some() || is_mass_outage;
        let working = (overlay.paths.iter())
            .take_while(|_| has_losses)
            .filter(|it| it.can_be_probed() && full_size(it).answers() && it.working().is_some());
        let working = working
            .max_by_key(|it| full_size(it).answered)
            .map(|it| it.name);

        // A departed peer is probed only while something suggests that its entry was lost.
        let has_lost_every_peer = overlay.has_lost_every_peer();
        let is_wanted =
            |it: &Path| it.departed.is_none() || has_lost_every_peer || it.calls().is_some();
        for path in overlay
            .paths
            .iter()
            .filter(|it| it.can_be_probed() && is_wanted(it))
        {
            let visited = path.evidence.visits.last;
            let (need, period) = match path.evidence.needs_attention() {
                true => need(overlay, path, now),
                false => (routine(path, now), ROUTINE),
            };
            let period = match need {
                Need::Busy | Need::Idle => self.routine_pause,
                _ => period,
            };
            let is_due = |period| visited.is_none_or(|at| now.since(at) >= period);
            if !is_due(EACH_ROUND) {
                continue;
            }
            // One diagnosis is finished before the next begins. All other peers take turns.
            let begun = (need == Need::Diagnosis).then(|| full_size(path).lost());
            let due = || Due {
                order: (
                    need <= Need::Recheck && !path.evidence.is_busy(now),
                    begun.flatten().map(|lost| lost.span.first).or(visited),
                    self.order.hash_one(path.name),
                ),
                overlay,
                path,
                is_mass_outage,
            };
            if path.evidence.loss.is_measuring() && path.silence().is_none() {
                queues.measured.push(due());
            }
            if Some(path.name) == working && need >= Need::Unanswered {
                queues.working.push(due());
            } else if is_due(period) || (is_fresh && need >= Need::Busy) {
                queues.add(need, due());
            }
        }
    }
}

fn routine(path: &Path, now: Moment) -> Need {
    match path.evidence.is_busy(now) || !path.evidence.drops.is_empty() {
        true => Need::Busy,
        false => Need::Idle,
    }
}

/// Whether the peer's host has been probed since the tunnel fell silent.
fn knows_host(path: &Path) -> bool {
    let evidence = &path.evidence;
    path.host_is_silent()
        || path.entries.host.is_none()
        || evidence.host.answered > evidence.probes.lost().map(|lost| lost.span.first)
}

/// True if pods were answered until recently and are not now, and no probe has been sent since.
fn has_stopped_replying(path: &Path, now: Moment) -> bool {
    const LATELY: Duration = Duration::from_secs(60);
    let evidence = &path.evidence;
    let was_in_use = evidence.pods.answered_since(now - LATELY) || evidence.stalled.is_some();
    let failing_since = evidence
        .pods
        .silence()
        .map(|it| it.first)
        .or(evidence.stalled);
    was_in_use && failing_since.is_some() && evidence.visits.last < failing_since
}

fn need(overlay: &Overlay, path: &Path, now: Moment) -> (Need, Duration) {
    let evidence = &path.evidence;
    let until_known = |is_known| {
        (
            if is_known {
                Need::Recheck
            } else {
                Need::Diagnosis
            },
            EACH_ROUND,
        )
    };
    if path.departed.is_some() {
        return (
            Need::Recheck,
            if evidence.host.answers() {
                ROUTINE
            } else {
                EACH_ROUND
            },
        );
    }
    if path.silence().is_some() {
        let is_retried = |ended| evidence.visits.last > Some(ended) || !evidence.is_busy(now);
        return until_known(
            knows_host(path) && overlay.recovery.ended_outage.is_none_or(is_retried),
        );
    }
    let partial = [
        evidence.too_large.silence(),
        path.tcp_silence(),
        path.range_silence(),
        path.forwarding_silence(),
    ];
    if partial.iter().any(Option::is_some) {
        return until_known(true);
    }
    let is_new = |losses| (1..LOSSES_AFTER_EVERY_KIND).contains(&losses);
    let full_size_losses = if path.ignores_ping() {
        0
    } else {
        evidence.full_size.losses()
    };
    let is_scanned = evidence.range.lost().is_some() && !path.is_scan_exhausted();
    let is_searched = match path.entries.reach {
        Reach::HostAndSubnet => is_new(evidence.range.losses()),
        Reach::HostAndBlocks => is_scanned || is_new(evidence.bounces.losses()),
        Reach::Scan => is_scanned,
        _ => false,
    };
    let doubts_tcp = doubts_tcp(path, now) && evidence.tcp.losses() < 3;
    let is_unprobed = evidence.pods.lost().is_some() && evidence.visits.last < Some(now - ROUTINE);
    if is_new(evidence.probes.losses().max(full_size_losses))
        || (is_searched && evidence.range.answered.is_some())
        || has_stopped_replying(path, now)
        || (doubts_tcp && evidence.tcp.lost().is_some())
    {
        until_known(false)
    } else if path.has_detour_to_probe() && !evidence.detour.answers() {
        until_known(evidence.detour.silence().is_some())
    } else if doubts_tcp || doubts_forwarding(path, now) || is_unprobed || is_searched {
        (Need::Unanswered, EACH_ROUND)
    } else if full_size_losses > 0
        && (evidence.probes.is_ignored() || !evidence.probes.has_just_worked())
    {
        (Need::Recheck, SELDOM)
    } else if full_size_losses > 0 || (evidence.awaits_full_size() && !path.ignores_ping()) {
        // Pods often notice a repair first, and the probes must confirm it.
        until_known(true)
    } else {
        (routine(path, now), ROUTINE)
    }
}
