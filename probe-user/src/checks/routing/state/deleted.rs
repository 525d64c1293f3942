//! Keeps the overlays whose device was deleted, until something takes their place.

use std::collections::BTreeMap;

use super::Observations;
use crate::base::clock::Moment;
use crate::base::net::Ifindex;
use crate::base::tables::Tables;
use crate::checks::routing::topology::{Candidate, Overlay, Wipe};

const MAX_DELETED: usize = 8;

impl Observations {
    /// The deleted devices that a pod or an agent still needs. Any other was removed with its
    /// network.
    pub fn missed_devices(&self) -> impl Iterator<Item = &Overlay> {
        let has_agent =
            self.runs_calico() || self.flannel.as_ref().is_some_and(|it| it.agent.is_some());
        self.deleted.iter().filter(move |gone| {
            let mut addresses = self
                .tables
                .links
                .keys()
                .flat_map(|&it| self.pods.addresses_at(it));
            has_agent || addresses.any(|it| gone.is_like_a_pod(it.addr()))
        })
    }

    pub(super) fn record_deleted(&mut self, mut overlay: Overlay, now: Moment) {
        if !overlay.is_confirmed || overlay.transport.lacks_own_device() {
            return;
        }
        self.deleted.retain(|gone| gone.name() != overlay.name());
        if self.deleted.len() == MAX_DELETED {
            self.deleted.remove(0);
        }
        overlay.wipe = Some(Wipe::DeviceDeleted);
        overlay.forget_evidence(now);
        self.deleted.push(overlay);
    }
}

/// Adds each `deleted` overlay to the `known` ones, if a new device has its name or its address.
pub(super) fn revive(
    deleted: &mut Vec<Overlay>,
    known: &mut BTreeMap<Ifindex, Overlay>,
    tunnels: &[Candidate],
    tables: &Tables,
    now: Moment,
) {
    for tunnel in tunnels {
        let is_succeeded = |gone: &Overlay| {
            gone.name() == tunnel.link.name
                || tables
                    .addresses_on(tunnel.index)
                    .any(|it| gone.addresses.contains(&it))
        };
        if let Some(at) = deleted.iter().position(is_succeeded) {
            let mut overlay = deleted.remove(at);
            overlay.index = tunnel.index;
            // Its entries may be back already, and the same as before. Its peers are unproven all the same.
            overlay.forget_evidence(now);
            known.insert(tunnel.index, overlay);
        }
    }
    deleted.retain(|gone| !gone.is_replaced(tables));
}
