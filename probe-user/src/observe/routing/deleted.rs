//! Overlays whose device was deleted, and what has taken their place.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Observations, Overlay, Path, Routing, Tables, Transport};

const MAX_DELETED: usize = 8;

#[derive(Clone, Debug)]
pub struct DeletedDevice {
    pub name: String,
    pub(crate) transport: Transport,
    /// The address that named each.
    pub peers: Vec<IpAddr>,
    pub(crate) addresses: Vec<IpNet>,
    /// An address in each of a few peers' ranges.
    pods: Vec<IpAddr>,
}

impl DeletedDevice {
    /// Whether its peers' pods are routed again, by whatever device.
    fn is_replaced(&self, tables: &Tables) -> bool {
        let is_routed = |&pod: &IpAddr| tables.own_route_to(&self.addresses, pod).is_some();
        !self.pods.is_empty() && self.pods.iter().all(is_routed)
    }
}

impl Observations {
    pub(super) fn record_deleted(&mut self, overlay: Overlay) {
        if !overlay.is_confirmed || overlay.transport.is_sampled() {
            return;
        }
        // One that never got its peers back is still owed them.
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
                // In a network that was made anew, the peers may all have other addresses.
                gone.is_replaced(tables)
                    || 2 * paths.len() >= gone.peers.len()
                    || paths.iter().any(is_back)
            });
        }
    }
}
