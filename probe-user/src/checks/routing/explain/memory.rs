//! What the rules remember from one assessment to the next. It is kept beside the observations,
//! which never hold a verdict.

use std::collections::{BTreeMap, BTreeSet};

use super::Diagnosis;
use crate::base::clock::Moment;
use crate::base::net::Ifindex;
use crate::checks::routing::state::{Observations, PeerId};
use crate::checks::routing::topology::{Overlay, Place, SynDrops};

#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// The paths about which a rule had anything to say. They are judged though nothing happens.
    suspects: BTreeSet<PeerId>,
    /// Since when pods have failed towards several ranges, with no answer from any other.
    pub(super) pods_unanswered_since: Option<Moment>,
    pub(super) explained_witnesses: super::witnesses::Explained,
    explained_drops: BTreeMap<(Ifindex, Place), Explained>,
}

/// The first part of a run of dropped SYNs, which a known fault explained.
#[derive(Clone, Copy, Debug)]
struct Explained {
    /// Tells the run from a later run at the same place.
    began: Moment,
    count: u64,
    /// When the first SYN after the explained part was dropped.
    next_drop: Option<Moment>,
}

impl Memory {
    pub fn remember(&mut self, observations: &Observations, diagnosis: &Diagnosis) {
        self.suspects.clone_from(&diagnosis.suspects);
        self.pods_unanswered_since = diagnosis.pods_unanswered_since;

        (self.explained_witnesses).clone_from(&diagnosis.explained_witnesses);
        let mut explained_drops = BTreeMap::new();
        for overlay in observations.overlays.values() {
            for (&place, drops) in &overlay.forwarding.syn_drops {
                let key = (overlay.index, place);
                let explained = match diagnosis.has_known_cause {
                    true => Some(Explained {
                        began: drops.began,
                        count: drops.streak.count,
                        next_drop: None,
                    }),
                    false => self.explained(key, drops),
                };
                explained_drops.extend(explained.map(|it| (key, it)));
            }
        }
        self.explained_drops = explained_drops;
    }

    pub(super) fn suspects(&self, path: PeerId) -> bool {
        self.suspects.contains(&path)
    }

    /// The SYNs that were dropped since a known fault last explained such drops.
    pub(super) fn unexplained_syn_drops(
        &self,
        overlay: &Overlay,
    ) -> impl Iterator<Item = (Place, SynDrops)> {
        (overlay.forwarding.syn_drops.iter()).filter_map(|(&place, drops)| {
            let mut rest = *drops;
            if let Some(explained) = self.explained((overlay.index, place), drops) {
                rest.streak.span.first = rest.streak.span.first.max(explained.next_drop?);
                rest.streak.count -= explained.count;
            }
            Some((place, rest))
        })
    }

    pub(super) fn has_unexplained_syn_drops(&self, overlay: &Overlay) -> bool {
        self.unexplained_syn_drops(overlay).next().is_some()
    }

    fn explained(&self, key: (Ifindex, Place), drops: &SynDrops) -> Option<Explained> {
        let is_same_run =
            |it: &&Explained| it.began == drops.began && it.count <= drops.streak.count;
        let mut explained = *self.explained_drops.get(&key).filter(is_same_run)?;
        // Drops are reported once for each assessment, so the newest report is the first new one.
        if drops.streak.count > explained.count {
            explained.next_drop.get_or_insert(drops.streak.span.last);
        }
        Some(explained)
    }
}

#[cfg(test)]
impl Memory {
    pub fn suspecting_every_path(&self, observations: &Observations) -> Self {
        let paths = observations.overlays.values().flat_map(|overlay| {
            (overlay.paths.iter()).map(|it| PeerId {
                device: overlay.index,
                name: it.name,
            })
        });
        Self {
            suspects: paths.collect(),
            ..self.clone()
        }
    }
}
