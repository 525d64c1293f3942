//! Recognises other uses of etcd's ports: the kubelet's probes of pods, and other programs that
//! listen there.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::sockets;
use crate::base::clock::Moment;
use crate::checks::etcd::state::{Client, Manifest};
use crate::sys::kubelets::{KUBELETS, may_embed_api_server};
use crate::sys::{netlink, processes};

const MAX_ADDRESSES: usize = 256;
const ADDRESS_CACHE_TIME: Duration = Duration::from_secs(60);
/// The kernel truncates a process's name to this length.
const NAME_LENGTH: usize = 15;

pub struct OtherPrograms {
    kubelet_names: Vec<String>,
    /// For each address, whether it belongs to a pod, and when that was looked up.
    addresses: HashMap<IpAddr, (bool, Moment)>,
    /// The owner of each listener, by inode. `None` for the manifest's own etcd, or if not found.
    holders: HashMap<u32, Option<Client>>,
}

impl OtherPrograms {
    pub fn new(more_kubelets: &[String]) -> Self {
        let names = more_kubelets.iter().map(String::as_str).chain(KUBELETS);
        Self {
            kubelet_names: names
                .map(|it| it.chars().take(NAME_LENGTH).collect())
                .collect(),
            addresses: HashMap::new(),
            holders: HashMap::new(),
        }
    }

    /// Whether this connect is a kubelet's probe of a pod other than the node's etcd.
    pub fn is_probe(
        &mut self,
        client: Option<&Client>,
        to: SocketAddr,
        is_local: bool,
        manifests: &[Manifest],
        now: Moment,
    ) -> bool {
        let Some(Client { name, .. }) = client.filter(|it| self.kubelet_names.contains(&it.name))
        else {
            return false;
        };
        let is_only_a_kubelet = KUBELETS.contains(&name.as_str()) && !may_embed_api_server(name);
        match (is_local, is_only_a_kubelet) {
            (true, true) => !manifests
                .iter()
                .any(|it| it.ports.is_empty() || it.ports.contains(&to.port())),
            (true, false) => false,
            (false, true) => true,
            (false, false) => self.is_pod_address(to.ip(), now),
        }
    }

    fn is_pod_address(&mut self, address: IpAddr, now: Moment) -> bool {
        self.addresses
            .retain(|_, (_, at)| now.since(*at) < ADDRESS_CACHE_TIME);
        if self.addresses.len() == MAX_ADDRESSES && !self.addresses.contains_key(&address) {
            return false;
        }
        self.addresses
            .entry(address)
            .or_insert_with(|| (netlink::is_pod_address(address), now))
            .0
    }

    /// The other programs that listen on a manifest's ports. A manifest is checked only if some,
    /// but not all, of its ports are open. `listeners` has each listener's inode.
    pub fn port_holders(
        &mut self,
        manifests: &[Manifest],
        listeners: &BTreeMap<SocketAddr, u32>,
    ) -> Vec<(u16, Client)> {
        let listeners = BTreeMap::from_iter(listeners.iter().map(|(on, &it)| (on.port(), it)));
        let incomplete = manifests
            .iter()
            .filter(|it| it.ports.iter().any(|port| !listeners.contains_key(port)));
        let open = incomplete
            .flat_map(|it| &it.ports)
            .filter_map(|port| listeners.get_key_value(port));
        let open = BTreeMap::from_iter(open.map(|(&port, &inode)| (port, inode)));
        self.holders
            .retain(|inode, _| open.values().any(|it| it == inode));
        let holder = |(port, inode)| {
            let holder = self
                .holders
                .entry(inode)
                .or_insert_with(|| sockets::owner(inode).filter(is_other_program));
            Some((port, holder.clone()?))
        };
        open.into_iter().filter_map(holder).collect()
    }
}

/// A Linux distribution's etcd package starts `etcd.service`, which is not the manifest's etcd.
fn is_other_program(owner: &Client) -> bool {
    let groups = processes::read(owner.pid, "cgroup", 4096).unwrap_or_default();
    !owner.name.contains("etcd") || groups.trim_ascii_end().ends_with(b"/etcd.service")
}
