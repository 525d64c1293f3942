//! A Kubernetes node: a host with an uplink and one pod.

use std::any::Any;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use crate::cluster::ENABLE_FORWARDING;
use crate::{ECHO_PORT, Host, Layout, Overlay, Process, Server, Vtep};

/// A handle to a node, which is also a [`Host`]. Its uplink is `ens5`.
///
/// On a layout with several overlays the handle refers to the first; see [`Self::on_overlay`].
#[derive(Clone)]
pub struct Node {
    pub(crate) layout: Layout,
    pub(crate) cluster_size: u16,
    pub(crate) miss_agent: Arc<Mutex<Option<Process>>>,
    pub(crate) router: Host,
    /// The network plugin's processes and open files.
    kept: Arc<Mutex<Vec<Arc<dyn Any + Send + Sync>>>>,
    overlay: Overlay,
    number: u16,
    _echo: Arc<Server>,
    pod: Host,
    host: Host,
}

impl Node {
    pub(crate) fn boot(layout: Layout, number: u16, cluster_size: u16, router: &Host) -> Self {
        let pod = Host::sandbox();
        let node = Self {
            layout,
            cluster_size,
            miss_agent: Arc::default(),
            router: router.clone(),
            kept: Arc::default(),
            overlay: layout.overlays[0],
            number,
            _echo: Arc::new(pod.echo_server(ECHO_PORT)),
            pod,
            host: Host::with_private_files(),
        };
        node.sh(ENABLE_FORWARDING);
        node.plug_into(router);
        node.plugin().install(&node);
        node
    }

    /// The same node, as a member of another of the layout's overlays.
    pub fn on_overlay(&self, index: usize) -> Self {
        Self {
            overlay: self.layout.overlays[index],
            ..self.clone()
        }
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn name(&self) -> String {
        format!("node-{}", self.number)
    }

    pub fn overlay(&self) -> Overlay {
        self.overlay
    }

    /// The name of the tunnel device, or else of the uplink.
    pub fn device(&self) -> &'static str {
        self.overlay.device
    }

    pub fn vtep(&self) -> Vtep {
        self.vtep_of(self.number)
    }

    /// The host's own address.
    pub fn address(&self) -> IpAddr {
        self.layout.underlay(self.overlay.family, self.number)
    }

    /// The router, as this node sees it.
    pub fn gateway(&self) -> IpAddr {
        self.layout.gateway(self.overlay.family, self.number).addr()
    }

    /// The pod, which echoes TCP on [`ECHO_PORT`].
    pub fn pod(&self) -> &Host {
        &self.pod
    }

    pub fn pod_address(&self) -> IpAddr {
        self.vtep().pod
    }

    pub(crate) fn vtep_of(&self, number: u16) -> Vtep {
        self.layout.vtep(&self.overlay, number)
    }

    pub(crate) fn peers(&self) -> Vec<Vtep> {
        (1..=self.cluster_size)
            .filter(|number| *number != self.number)
            .map(|number| self.vtep_of(number))
            .collect()
    }

    pub(crate) fn shares_subnet_with(&self, peer: &Vtep) -> bool {
        self.layout.rack(peer.number) == self.layout.rack(self.number)
    }

    /// Keeps `thing` for as long as the node lives.
    pub(crate) fn keep(&self, thing: impl Any + Send + Sync) {
        let mut kept = self.kept.lock().expect("no panic holds this lock");
        kept.push(Arc::new(thing));
    }

    /// The latest thing of this type that was given to [`Self::keep`].
    pub(crate) fn kept<T: Any + Send + Sync>(&self) -> Arc<T> {
        let kept = self.kept.lock().expect("no panic holds this lock");
        let found = kept.iter().rev().find_map(|it| it.clone().downcast().ok());
        found.expect("this node's network plugin has no such thing")
    }

    fn plug_into(&self, router: &Host) {
        let Self { layout, number, .. } = self;
        let mut port = format!("node{number}");
        let mut theirs = vec![format!(
            "link add {port} up type veth peer ens5 netns {}",
            self.pid()
        )];
        if layout.rack_size > 1 {
            let switch = format!("rack{}", layout.rack(*number));
            if (number - 1) % layout.rack_size == 0 {
                theirs.push(format!("link add {switch} up type bridge"));
            }
            theirs.push(format!("link set {port} master {switch}"));
            port = switch;
        }
        let mut ours = vec!["link set ens5 up".to_owned()];
        for family in layout.families() {
            let gateway = layout.gateway(family, *number);
            let address = layout.underlay(family, *number);
            theirs.push(format!("address replace {gateway} dev {port}"));
            ours.push(format!(
                "address add {address}/{} dev ens5",
                gateway.prefix_len()
            ));
            ours.push(format!("route add default via {}", gateway.addr()));
        }
        router.batch("ip", &theirs);
        self.batch("ip", &ours);
    }
}

impl Deref for Node {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}
