//! What the rules remember from one assessment to the next. It is kept beside the observations,
//! which never hold a verdict.

use std::collections::BTreeMap;

use super::Diagnosis;
use crate::base::clock::Moment;
use crate::base::net::Ifindex;
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{Overlay, Place, SynDrops};

#[derive(Debug, Default)]
pub struct Memory {
    /// For each path of each overlay, whether the last assessment found no fault.
    passed_rules: BTreeMap<Ifindex, Vec<bool>>,
    /// The revision of the overlays that `passed_rules` is about.
    revision: u64,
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
        self.revision = observations.overlays_revision();
        self.passed_rules = (diagnosis.peers.iter())
            .map(|(&index, verdicts)| (index, verdicts.iter().map(|it| it.1.is_none()).collect()))
            .collect();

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

    /// For each path of `overlay`, whether the rules found no fault with the tables as they are
    /// now. Empty if the overlays have been derived again since the last assessment.
    pub(super) fn passed_rules(&self, observations: &Observations, overlay: &Overlay) -> &[bool] {
        (self.passed_rules.get(&overlay.index))
            .filter(|_| self.revision == observations.overlays_revision())
            .map_or(&[], Vec::as_slice)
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
