//! The MACs of peers on a bridge that spans the nodes. No table has them, so they are learned from
//! the answers to probes.

use std::collections::HashMap;
use std::net::IpAddr;

use crate::base::net::MacAddress;
use crate::checks::routing::topology::{PEER_LIMIT, Path};

#[derive(Default)]
pub struct BridgeMacs(HashMap<IpAddr, MacAddress>);

impl BridgeMacs {
    pub fn learn(&mut self, host: IpAddr, mac: MacAddress) {
        if self.0.len() >= PEER_LIMIT {
            self.0.clear();
        }
        self.0.insert(host, mac);
    }

    /// A broadcast reaches every pod of the cluster, so it is used only if the peer's MAC is
    /// unknown or may have changed.
    pub fn destination(&self, path: &Path, host: IpAddr, is_small: bool) -> MacAddress {
        let may_have_changed = is_small && path.evidence.probes.lost().is_some();
        let known = self.0.get(&host).copied().filter(|_| !may_have_changed);
        known.unwrap_or(MacAddress::BROADCAST)
    }
}
