//! Reads the node's tables, and finds the pods at the two ends of a connection.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::base::net::Ifindex;
use crate::base::object_name::ObjectName;
use crate::base::tables::{FarEnd, MAX_POD_LINKS, Tables};
use crate::sys::bpf::rights::REMEDY;
use crate::sys::namespace::NetworkNamespace;
use crate::sys::pods::{POD_LOGS, PodNames};
use crate::sys::root::{FileError, HostRoot};
use crate::sys::{netlink, processes};
use crate::why::destination::Family;
use crate::why::journey::Attempt;
use crate::why::scene::{Pod, Scene};
use crate::why::sighting::Namespace;

/// The pod that connects.
pub enum Source {
    Pod(ObjectName),
    Process(u32),
}

pub struct Node {
    pub name: String,
    pub(super) namespace: Namespace,
    pub(super) tables: Tables,
    pods: Result<PodNames, FileError>,
}

pub(super) struct Client {
    pub pod: Pod,
    pub network: NetworkNamespace,
}

impl Node {
    pub fn read(name: String, root: &HostRoot) -> Result<Self> {
        Ok(Self {
            name,
            namespace: Namespace(processes::own_network().context("cannot read /proc; mount it")?),
            tables: read_tables().context("cannot read the node's links and routes")?,
            pods: PodNames::read(root),
        })
    }

    pub(super) fn client(&self, source: &Source) -> Result<Client> {
        let pid = match source {
            Source::Process(pid) => *pid,
            Source::Pod(name) => self.process_of(name)?,
        };
        let network = NetworkNamespace::of_process(pid).map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("no process has the pid {pid}"),
            _ => anyhow!("cannot inspect pid {pid} ({error}); {REMEDY}"),
        })?;
        ensure!(
            Namespace(network.inode) != self.namespace,
            on_the_hosts_network(&format!("pid {pid}"))
        );
        let pod = self.pod(pid, &network);
        Ok(Client { pod, network })
    }

    /// A pod's sandbox may lack the files that its containers have, so those come first.
    fn process_of(&self, name: &ObjectName) -> Result<u32> {
        if let Some(blindness) = processes::blindness() {
            bail!("cannot find {name}: {blindness}");
        }
        let pods = (self.pods.as_ref()).map_err(|error| {
            anyhow!(
                "cannot find {name}: {POD_LOGS} {error}; on a node without a kubelet, give --pid"
            )
        })?;
        let pids = pods.processes_of(name)?;
        ensure!(
            !pids.is_empty(),
            "no pod {name} runs on {}; `kubectl netvitals why` finds it on any node",
            self.name
        );
        let is_in_pod =
            |pid: &u32| processes::network_of(*pid).is_ok_and(|it| Namespace(it) != self.namespace);
        let lacks_files =
            |pid: &u32| !HostRoot::of_process(*pid).is_ok_and(|it| it.kind("/etc/hosts").is_ok());
        (pids.into_iter().filter(is_in_pod))
            .min_by_key(|pid| (lacks_files(pid), *pid))
            .with_context(|| on_the_hosts_network(&name.to_string()))
    }

    /// The first address that a pod of this node has in one of `families`.
    pub(super) fn address_of(&self, name: &ObjectName, families: &[Family]) -> Result<IpAddr> {
        let pid = self.process_of(name)?;
        let addresses = self.pod(pid, &NetworkNamespace::of_process(pid)?).addresses;
        let of_family = |family: &Family| addresses.iter().find(|it| Family::of(**it) == *family);
        (families.iter().find_map(of_family).copied())
            .with_context(|| format!("{name} has no address of that family"))
    }

    fn pod(&self, pid: u32, network: &NetworkNamespace) -> Pod {
        let id = netlink::namespace_of(pid).ok().flatten();
        let links = self
            .pod_links()
            .filter(|(_, end)| Some(end.namespace) == id);
        let links = Vec::from_iter(links.map(|(link, end)| (link, addresses_at(end))));
        let tables = network.run(read_tables).and_then(|it| it).ok();
        let mut addresses = Vec::from_iter(links.iter().flat_map(|it| it.1.clone()));
        let inside = tables.iter().flat_map(Tables::addresses);
        let others = Vec::from_iter(
            inside
                .map(|it| it.1.addr())
                .filter(|it| !addresses.contains(it)),
        );
        addresses.extend(others);
        Pod {
            name: self.name_in(network.inode).cloned(),
            pid,
            namespace: Namespace(network.inode),
            addresses,
            link: links.iter().min_by_key(|it| it.1.is_empty()).map(|it| it.0),
            tables,
        }
    }

    /// Not every process of a pod tells its name: the sandbox has no log.
    fn name_in(&self, network: u64) -> Option<&ObjectName> {
        let pods = self.pods.as_ref().ok()?;
        let pids = processes::list().ok()?;
        pids.filter(|pid| processes::network_of(*pid).is_ok_and(|it| it == network))
            .find_map(|pid| pods.of_process(pid))
    }

    /// The uplink of a node that is a container leads to another namespace too.
    fn pod_links(&self) -> impl Iterator<Item = (Ifindex, FarEnd)> {
        let uplinks = self
            .tables
            .routes
            .to_anywhere()
            .filter_map(|it| it.device());
        let uplinks = HashSet::<Ifindex>::from_iter(uplinks);
        let links = self
            .tables
            .links
            .iter()
            .filter(move |(index, _)| !uplinks.contains(index));
        links
            .filter_map(|(index, link)| Some((*index, link.far_end?)))
            .take(MAX_POD_LINKS)
    }

    fn pod_with(&self, address: IpAddr) -> Option<Pod> {
        let (_, end) = (self.pod_links()).find(|(_, end)| addresses_at(*end).contains(&address))?;
        let mut asked = HashSet::new();
        let pid = processes::list().ok()?.find(|pid| {
            processes::network_of(*pid).is_ok_and(|it| asked.insert(it))
                && netlink::namespace_of(*pid).is_ok_and(|it| it == Some(end.namespace))
        })?;
        Some(self.pod(pid, &NetworkNamespace::of_process(pid).ok()?))
    }

    /// Each pod's addresses, with its name if that is known.
    pub(super) fn pod_addresses(&self) -> BTreeMap<IpAddr, Option<ObjectName>> {
        let mut names = HashMap::new();
        let mut named = HashSet::new();
        for pid in processes::list().into_iter().flatten() {
            if let (Ok(pods), Ok(network)) = (&self.pods, processes::network_of(pid))
                && Namespace(network) != self.namespace
                && !named.contains(&network)
                && let Some(name) = pods.of_process(pid)
            {
                named.insert(network);
                names.extend(netlink::namespace_of(pid).ok().flatten().zip(Some(name)));
            }
        }
        let of_link = |(_, end): (Ifindex, FarEnd)| {
            let name = names.get(&end.namespace).copied();
            addresses_at(end)
                .into_iter()
                .map(move |it| (it, name.cloned()))
        };
        self.pod_links().flat_map(of_link).collect()
    }

    pub(super) fn scene(&self, client: Option<&Client>, attempt: &Attempt) -> Scene {
        let mut here = (attempt.sightings.iter())
            .filter(|it| it.namespace == self.namespace && attempt.subject.is(it));
        let destination = here
            .next_back()
            .map_or(attempt.destination, |it| it.packet.destination);
        Scene {
            node: self.name.clone(),
            namespace: self.namespace,
            tables: self.tables.clone(),
            client: client.map(|it| it.pod.clone()),
            server: self.pod_with(destination.ip()),
        }
    }
}

impl Client {
    /// The families to try, in order: the chosen one, or else those in which the pod has an address.
    pub fn families(&self, chosen: Option<Family>) -> Vec<Family> {
        let has = |family: &Family| {
            self.pod
                .addresses
                .iter()
                .any(|it| Family::of(*it) == *family)
        };
        let held = Vec::from_iter([Family::Ipv4, Family::Ipv6].into_iter().filter(has));
        match chosen {
            Some(family) => vec![family],
            None if held.is_empty() => vec![Family::Ipv4],
            None => held,
        }
    }

    pub fn address_like(&self, other: IpAddr) -> Result<IpAddr> {
        let family = Family::of(other);
        let mut addresses = self.pod.addresses.iter().copied();
        (addresses.find(|it| Family::of(*it) == family))
            .with_context(|| format!("{} has no {family} address", self.pod.label()))
    }
}

fn on_the_hosts_network(who: &str) -> String {
    format!(
        "{who} is on the host's network, and `why` follows only pods with a network of their own; to test the host's way to an address: netvitals peers ADDRESS"
    )
}

fn addresses_at(end: FarEnd) -> Vec<IpAddr> {
    let addresses = netlink::addresses_at(end).unwrap_or_default();
    addresses.iter().map(|it| it.addr()).collect()
}

fn read_tables() -> io::Result<Tables> {
    let mut tables = Tables::default();
    netlink::read_tables(|change| _ = tables.apply(change))?;
    Ok(tables)
}
