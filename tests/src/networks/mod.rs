//! What each network plugin leaves in a node's kernel.
//!
//! None of the plugins' agents runs here. Each file makes the devices, routes and maps that its
//! agent would, and names the source that it follows. BIRD, Open vSwitch and OVN are the real ones.

mod antrea;
mod bird;
mod calico;
mod calico_ebpf;
mod cilium;
mod cloud;
mod flannel;
mod open_vswitch;
mod ovn;
mod point_to_point;
mod weave;
mod wireguard;

pub use self::cilium::Ipcache;
pub use self::cloud::AWS_SECOND_UPLINK;
use crate::overlay::ThreeTables;
use crate::{Node, Style, Transport, Vtep};

pub(crate) trait Plugin {
    /// Connects the pod, and does all else that is done once in a node's life.
    fn install(&self, node: &Node);

    /// The host's end of the pod's link.
    fn pod_link(&self) -> &'static str;

    /// Makes the tunnel device, if there is one, and adds every peer.
    fn create_device(&self, node: &Node) {
        node.program_all();
    }

    /// Writes what leads to `peers`, whether or not it is there already.
    fn add_peers(&self, _node: &Node, _peers: &[Vtep]) {}

    fn remove_peer(&self, _node: &Node, _peer: Vtep) {
        panic!("on this network a node has no entry of its own for a peer");
    }

    /// Removes only the entry that chooses the peer for a packet.
    fn remove_route(&self, node: &Node, peer: Vtep) {
        self.remove_peer(node, peer);
    }
}

impl Node {
    pub(crate) fn plugin(&self) -> &'static dyn Plugin {
        match (self.overlay().style, self.overlay().transport) {
            (Style::EarlyFlannel | Style::FlowBased, _)
            | (Style::Flannel | Style::Calico, Transport::Vxlan) => &ThreeTables,
            (Style::Flannel, _) => &flannel::Flannel,
            (Style::Calico, Transport::Direct) => &bird::CalicoWithBird,
            (Style::Calico | Style::Felix, _) => &calico::Calico,
            (Style::CalicoEbpf, _) => &calico_ebpf::CalicoEbpf,
            (Style::KubeRouter, _) => &point_to_point::KubeRouter,
            (Style::PointToPoint, _) => &point_to_point::GeneveMesh,
            (Style::Cilium(_), _) => &cilium::Cilium,
            (Style::Aws, _) => &cloud::Aws,
            (Style::Azure, _) => &cloud::Azure,
            (Style::Gke, _) => &cloud::Gke,
            (Style::Antrea, _) => &antrea::Antrea,
            (Style::Ovn, _) => &ovn::OvnKubernetes,
            (Style::Weave, _) => &weave::Weave,
        }
    }

    /// The host's end of the pod's link.
    pub fn pod_link(&self) -> &'static str {
        self.plugin().pod_link()
    }

    /// Makes the tunnel device, if there is one, and programs every peer.
    pub fn create_device(&self) {
        self.plugin().create_device(self);
    }

    pub fn device_index(&self) -> u32 {
        self.index_of(self.device())
    }

    pub fn index_of(&self, link: &str) -> u32 {
        let path = self.path(format!("/sys/class/net/{link}/ifindex"));
        let index = std::fs::read_to_string(path).expect("the link exists");
        index.trim().parse().expect("sysfs gives a number")
    }

    pub fn delete_device(&self) {
        self.sh(format!("ip link del {}", self.device()));
    }

    /// Writes every entry for every peer.
    pub fn program_all(&self) {
        self.plugin().add_peers(self, &self.peers());
    }

    /// Writes every entry for `peer`.
    pub fn program(&self, peer: &Node) {
        self.plugin()
            .add_peers(self, &[self.vtep_of(peer.number())]);
    }

    /// Removes every entry for `peer`, as when it leaves the cluster.
    pub fn forget(&self, peer: &Node) {
        self.plugin().remove_peer(self, self.vtep_of(peer.number()));
    }

    /// Removes the routes to `peer` and nothing else. In WireGuard, that is the peer itself.
    pub fn remove_route(&self, peer: &Node) {
        self.plugin()
            .remove_route(self, self.vtep_of(peer.number()));
    }

    /// Runs `ip` commands, one to a line.
    #[track_caller]
    fn ip(&self, commands: impl AsRef<str>) {
        self.batch("ip", &[commands.as_ref().to_owned()]);
    }

    /// Routes each block of each of `peers` as `way` says.
    fn route_blocks(&self, peers: &[Vtep], way: impl Fn(&Vtep) -> String) {
        let mut commands = vec![];
        for peer in peers {
            let way = way(peer);
            let route = |block| format!("route replace {block} {way}");
            commands.extend(peer.blocks.iter().map(route));
        }
        self.batch("ip", &commands);
    }

    fn unroute_blocks(&self, peer: &Vtep, table: &str) {
        let route = |block| format!("route del {block} table {table}");
        self.batch("ip", &Vec::from_iter(peer.blocks.iter().map(route)));
    }

    /// Makes the pod's link, with the MAC of [`Vtep::pod_mac`] inside. `options` are for our end.
    fn add_pod_link(&self, mtu: u16, options: &str) {
        let (link, mac, pod) = (self.pod_link(), self.vtep().pod_mac(), self.pod().pid());
        self.ip(format!(
            "link add {link} up mtu {mtu} {options} \
             type veth peer eth0 address {mac} mtu {mtu} netns {pod}"
        ));
    }

    /// Gives the pod its address in the node's subnet, and the subnet's first as its gateway.
    fn address_pod_in_subnet(&self) {
        let (pod, gateway) = (self.pod_address(), self.vtep().pod_gateway());
        self.pod().sh(format!(
            "ip link set eth0 up; ip address add {pod}/{} dev eth0; ip route add default via {}",
            gateway.prefix_len(),
            gateway.addr()
        ));
    }

    /// Connects the pod as the reference `bridge` plugin does.
    fn bridge_pod(&self, bridge: &str) {
        let (mtu, gateway) = (self.overlay().mtu(), self.vtep().pod_gateway());
        self.ip(format!(
            "link add {bridge} up mtu {mtu} type bridge
             address add {gateway} dev {bridge}"
        ));
        self.add_pod_link(mtu, &format!("master {bridge}"));
        self.address_pod_in_subnet();
    }
}
