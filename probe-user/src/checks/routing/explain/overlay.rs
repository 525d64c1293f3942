//! Applies the rules to one overlay, and turns its paths' rulings into symptoms.

use super::aggregate::{self, Lost, PathCounts, key_of, peer_key};
use super::context::PeerContext;
use super::fault::{Fault, Gathered};
use super::peer::{self, Ruling};
use super::unknown_senders::UnexpectedByPath;
use super::{
    Memory, Policy, diversions, firewall, flapping, local_switch, node, outvote, partial_loss,
    roster, unknown_senders,
};
use crate::base::clock::Moment;
use crate::checks::routing::state::{Observations, PeerId};
use crate::checks::routing::topology::{Overlay, PeerName};
use crate::contract::peers::Health;
use crate::contract::report::Cause;
use crate::engine::assessment::{Impact, Key, Symptom};

pub type Verdict = (Health, Option<Cause>);

#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub observations: &'a Observations,
    pub memory: &'a Memory,
    pub overlay: &'a Overlay,
    pub policy: Policy,
    pub now: Moment,
}

impl Judge<'_> {
    /// Returns the verdict on each path, in the overlay's order. Adds the paths about which a rule
    /// had anything to say to `suspects`.
    pub fn judge(
        self,
        gathered: &mut Gathered,
        suspects: &mut impl Extend<PeerId>,
    ) -> Vec<Verdict> {
        let (observations, overlay, policy) = (self.observations, self.overlay, self.policy);
        let now = self.now;
        if let Some(verdicts) = self.judge_device(gathered) {
            return verdicts;
        }
        let tables = &observations.tables;
        let unexpected = unknown_senders::sort(tables, overlay);
        let (verdicts, counts) = self.judge_paths(&unexpected, gathered, suspects);

        let of_strangers = unexpected.get(&None).map_or(&[][..], Vec::as_slice);
        let senders = unknown_senders::faults(tables, overlay, of_strangers);
        (gathered.symptoms).extend(aggregate::of_unknown_senders(overlay, senders, &counts));
        let resolves_none =
            counts.tunnelled >= 2 && tables.neighbors_on(overlay.index).next().is_none();
        let impact = if resolves_none {
            Impact::Failed
        } else {
            Impact::Degraded
        };
        let misses = unknown_senders::unanswered_misses(tables, overlay);
        gathered.add(
            format!("{} misses", overlay.name()),
            impact,
            policy.hold,
            misses,
        );

        let ruleset = &observations.ruleset;
        let of_all = gathered
            .unless_outvoted(node::forwarding_disabled(overlay, now), || {
                self.do_pods_talk()
            })
            .or_else(|| firewall::forward_dropped(ruleset, overlay));
        let (fault, impact) = match of_all {
            Some(fault) => (Some(fault), Impact::Failed),
            None => (firewall::udp_dropped(ruleset, overlay), Impact::Degraded),
        };
        gathered.add(
            format!("{} forwarding", overlay.name()),
            impact,
            policy.hold,
            fault,
        );
        verdicts
    }

    fn do_pods_talk(self) -> bool {
        outvote::of_paths(
            &self.observations.connections,
            self.overlay.tunnelled(),
            self.now,
        )
    }

    /// `None` unless a fault of the device itself decides about all of its paths.
    fn judge_device(self, gathered: &mut Gathered) -> Option<Vec<Verdict>> {
        let (observations, overlay, now) = (self.observations, self.overlay, self.now);
        if let Some(verdict) = local_switch::verdict_on_peers(observations, overlay.index) {
            return Some(vec![verdict; overlay.paths.len()]);
        }
        let fault = node::device_down(overlay, now)
            .filter(|_| !observations.is_spare(overlay))
            .or_else(|| node::own_address_gone(overlay, now))
            .or_else(|| node::device_without_its_peers(overlay, now))?;
        let Some(fault) = gathered.unless_outvoted(Some(fault), || self.do_pods_talk()) else {
            let verdict = |path| match outvote::of_paths(
                &observations.connections,
                [path].into_iter(),
                now,
            ) {
                true => (Health::Ok, None),
                false => {
                    gathered.undecided.push(peer_key(path));
                    (Health::Unknown, None)
                }
            };
            return Some(overlay.paths.iter().map(verdict).collect());
        };
        gathered.symptoms.push(about_every_path(overlay, &fault));
        Some(vec![(Health::Lost, Some(fault.cause)); overlay.paths.len()])
    }

    fn judge_paths(
        self,
        unexpected: &UnexpectedByPath,
        gathered: &mut Gathered,
        suspects: &mut impl Extend<PeerId>,
    ) -> (Vec<Verdict>, PathCounts) {
        let (observations, memory, overlay) = (self.observations, self.memory, self.overlay);
        let (policy, now) = (self.policy, self.now);
        let (mut lost, mut flaps, mut doubted) = (Vec::new(), Vec::new(), Vec::new());
        let (mut undecided, mut still_working) = (Vec::new(), Vec::new());
        let (mut verdicts, mut counts) = (
            Vec::with_capacity(overlay.paths.len()),
            PathCounts::default(),
        );
        for (at, path) in overlay.paths.iter().enumerate() {
            let peer = PeerContext {
                tables: &observations.tables,
                ruleset: &observations.ruleset,
                roster: &observations.roster,
                connections: &observations.connections,
                hold: policy.hold,
                overlay,
                path,
                unexpected: unexpected.get(&Some(at)).map_or(&[], Vec::as_slice),
                now,
            };
            let id = PeerId {
                device: overlay.index,
                name: path.name,
            };
            let is_at_rest = !path.evidence.needs_attention()
                && path.is_programmed()
                && peer.unexpected.is_empty()
                && !memory.suspects(id);
            let ruling = if is_at_rest {
                Ruling::NoFault
            } else {
                peer::rule_on(peer, gathered)
            };
            verdicts.push((ruling.health(peer, policy), ruling.cause()));
            count(&mut counts, peer, &ruling);
            suspects.extend((!matches!(ruling, Ruling::NoFault | Ruling::Bypassed)).then_some(id));
            let is_cut_off = !matches!(ruling, Ruling::Impaired(_));
            match ruling {
                Ruling::NoFault if !is_at_rest => {
                    // The end of an outage of all peers says little about one whose host is silent.
                    let is_undecided = path.is_undecided(now)
                        || (peer.awaits_new_probe() && path.host_is_silent());
                    undecided.extend((policy.active && is_undecided).then(|| peer_key(path)));
                    let is_in_doubt = peer::is_in_doubt(peer, policy);
                    gathered.is_any_peer_in_doubt |= is_in_doubt;
                    gathered.unanswering +=
                        usize::from(is_in_doubt || peer::awaits_a_cause(peer, policy));
                    let flap = flapping::flap(peer).filter(|it| {
                        !roster::excuses(peer, it.cause)
                            && !partial_loss::may_be_chance(&path.evidence, it)
                    });
                    flaps.extend(flap.map(|fault| Lost {
                        path,
                        fault,
                        is_cut_off,
                    }));
                }
                Ruling::Doubted(fault) => doubted.push(fault),
                Ruling::Impaired(fault) | Ruling::CutOff(fault) => {
                    let rests_on_drops = matches!(
                        fault.cause,
                        Cause::LocalFirewall | Cause::VniMismatch | Cause::PeerPortClosed
                    );
                    still_working.extend(
                        path.working()
                            .filter(|_| rests_on_drops)
                            .map(|_| peer_key(path)),
                    );
                    lost.push(Lost {
                        path,
                        fault,
                        is_cut_off,
                    });
                }
                _ => {}
            }
        }
        let with_device = |mut keys: Vec<Key>, of: usize| {
            keys.extend((of > 0 && keys.len() == of).then(|| key_of(overlay)));
            keys
        };
        gathered
            .undecided
            .extend(with_device(undecided, counts.tunnelled));
        gathered
            .still_working
            .extend(with_device(still_working, lost.len()));
        gathered
            .brief
            .extend(aggregate::of_flaps(overlay, flaps, &counts, now));
        let oldest = doubted.iter().max_by_key(|it| it.seen.length());
        gathered
            .doubts
            .extend(oldest.and_then(|it| it.doubt(policy.hold)));
        for mut symptom in aggregate::symptoms(overlay, lost, &counts, policy, now) {
            symptom
                .evidence
                .extend(working_twin(overlay, &symptom.key, &verdicts));
            gathered.symptoms.push(symptom);
        }
        (verdicts, counts)
    }
}

pub fn about_every_path(overlay: &Overlay, fault: &Fault<'_>) -> Symptom {
    Symptom {
        explains: overlay.paths.iter().map(peer_key).collect(),
        ..fault.symptom(key_of(overlay), Impact::Failed)
    }
}

fn count(counts: &mut PathCounts, peer: PeerContext<'_>, ruling: &Ruling<'_>) {
    let (path, evidence) = (peer.path, &peer.path.evidence);
    counts.tunnelled += usize::from(match ruling {
        Ruling::Bypassed | Ruling::Excused => false,
        Ruling::Doubted(_) => return counts.tunnelled += usize::from(path.is_programmed()),
        _ => true,
    });
    let is_cut_off = matches!(ruling, Ruling::CutOff(_));
    let has_lost_a_probe =
        (evidence.full_size.lost().filter(|_| !path.ignores_ping())).or(evidence.detour.lost());
    counts.silent += usize::from(is_cut_off || has_lost_a_probe.is_some());
    let reaches_its_pods = !path.entries.reach.is_host() || evidence.range.lost().is_none();
    if !is_cut_off
        && reaches_its_pods
        && evidence.too_large.lost().is_none()
        && !diversions::is_unproven(peer)
    {
        counts.latest_success = counts.latest_success.max(path.working());
    }
}

/// A line of evidence, if the same node works in the other address family.
fn working_twin(overlay: &Overlay, key: &Key, verdicts: &[Verdict]) -> Option<String> {
    let Key::Host(gateway) = *key else {
        return None;
    };
    let twin = overlay.twin_of(overlay.position(PeerName::Gateway(gateway))?)?;
    let family = if gateway.is_ipv6() { "IPv4" } else { "IPv6" };
    (verdicts[twin] == (Health::Ok, None)).then(|| format!("{family} to the same node works"))
}
