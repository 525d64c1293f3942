//! Keeps the overlays whose device was deleted, until something takes their place.

use super::Observations;
use crate::checks::routing::topology::{DeletedDevice, Overlay, Path, Routing};

const MAX_DELETED: usize = 8;

impl Observations {
    /// The deleted devices that a pod or an agent still needs. Any other was removed with its
    /// network.
    pub fn missed_devices(&self) -> impl Iterator<Item = &DeletedDevice> {
        let has_agent =
            self.runs_calico() || self.flannel.as_ref().is_some_and(|it| it.agent.is_some());
        (self.deleted.iter())
            .filter(move |it| has_agent || it.has_local_pods(&self.tables, &self.pods))
    }

    pub(super) fn record_deleted(&mut self, overlay: Overlay) {
        if !overlay.is_confirmed || overlay.transport.is_captured_on_demand() {
            return;
        }
        // Keep the earlier device's peers if they were never restored.
        if let Some(earlier) = overlay
            .predecessor
            .clone()
            .filter(|_| self.deleted.len() < MAX_DELETED)
        {
            return self.deleted.push(earlier);
        }
        let tunnelled = overlay
            .paths
            .iter()
            .filter(|path| path.entries.routing != Routing::Direct);
        let pods = tunnelled
            .filter_map(|path| Some(path.node.ranges.first()?.addr()))
            .take(3)
            .collect();
        if self.deleted.len() == MAX_DELETED {
            self.deleted.remove(0);
        }
        self.deleted.retain(|gone| gone.name != overlay.link.name);
        let Overlay {
            link,
            transport,
            paths,
            addresses,
            ..
        } = overlay;
        self.deleted.push(DeletedDevice {
            name: link.name,
            transport,
            peers: paths.iter().filter_map(Path::address).collect(),
            addresses,
            pods,
        });
    }

    pub(super) fn find_successors(&mut self) {
        let tables = &self.tables;
        self.deleted.retain(|gone| {
            let succeeds = |overlay: &&mut Overlay| {
                overlay.name() == gone.name
                    || overlay
                        .addresses
                        .iter()
                        .any(|it| gone.addresses.contains(it))
            };
            let Some(successor) = self.overlays.values_mut().find(succeeds) else {
                return !gone.is_replaced(tables);
            };
            successor.predecessor = Some(gone.clone()).filter(|it| !it.peers.is_empty());
            false
        });
        for overlay in self.overlays.values_mut() {
            let paths = &overlay.paths;
            overlay.predecessor.take_if(|gone| {
                let is_back =
                    |path: &Path| path.address().is_some_and(|it| gone.peers.contains(&it));
                // In a recreated network, all peers may have new addresses.
                gone.is_replaced(tables)
                    || 2 * paths.len() >= gone.peers.len()
                    || paths.iter().any(is_back)
            });
        }
    }
}
