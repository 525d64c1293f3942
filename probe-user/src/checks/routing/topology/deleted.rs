//! What is remembered of an overlay whose device was deleted.

use std::net::IpAddr;

use ipnet::IpNet;

use super::overlay::wider_network;
use super::{LocalPods, Transport};
use crate::base::tables::Tables;

#[derive(Clone, Debug)]
pub struct DeletedDevice {
    pub name: String,
    pub transport: Transport,
    /// The address that identified each peer.
    pub peers: Vec<IpAddr>,
    pub addresses: Vec<IpNet>,
    /// One pod address from each of a few peers.
    pub pods: Vec<IpAddr>,
}

impl DeletedDevice {
    /// Whether a pod here still has an address of the device's network.
    pub fn has_local_pods(&self, tables: &Tables, pods: &LocalPods) -> bool {
        let known = self
            .addresses
            .iter()
            .map(IpNet::addr)
            .chain(self.pods.iter().copied());
        let networks = Vec::from_iter(known.map(wider_network));
        let mut addresses = tables
            .links
            .keys()
            .flat_map(|&link| pods.addresses_at(link));
        addresses.any(|it| networks.contains(&wider_network(it.addr())))
    }

    /// Whether the peers' pods are routed again, through any device.
    pub fn is_replaced(&self, tables: &Tables) -> bool {
        let is_routed = |&pod: &IpAddr| tables.own_route_to(&self.addresses, pod).is_some();
        !self.pods.is_empty() && self.pods.iter().all(is_routed)
    }
}
