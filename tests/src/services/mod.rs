//! Services, cluster DNS and a world outside, for a lab of three nodes or more.
//!
//! The rules are imitations of kube-proxy's, and DNS is a thread. `kube` has the real parts.

mod dns;
mod proxy;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

pub use self::dns::DnsServer;
pub use self::proxy::{Backend, Service};
use crate::{
    ECHO_PORT, Family, Host, Lab, Layout, Node, Process, Repeat, Server, repeat, wait_until,
};

pub const API_PORT: u16 = 6443;
const ERRAND_PAUSE: Duration = Duration::from_millis(300);

/// DNS runs in the pods of the first two nodes, which also back `web`. The third pod is only a client.
pub struct ServiceLab {
    pub lab: Lab,
    pub backend: Backend,
    pub api: Service,
    pub dns: Service,
    pub web: Service,
    pub dns_servers: Vec<DnsServer>,
    /// A host behind the router, which echoes TCP and is the upstream of DNS.
    pub outside: Host,
    pub outside_address: IpAddr,
    /// It runs on the router.
    pub api_server: Option<Server>,
    /// For each node.
    pub proxies: Vec<Option<Process>>,
    _kubelets: Vec<Process>,
    _outside: (Server, DnsServer),
}

impl Node {
    /// Adds UDP entries that last for 15 minutes.
    pub fn fill_conntrack(&self, entries: u32) {
        // This table ends NAT for these flows, so that they need not pass the Services' rules.
        self.sh("echo 900 >/proc/sys/net/netfilter/nf_conntrack_udp_timeout; nft 'table ip fill { chain out { type nat hook output priority -101; ip daddr 127.0.0.0/8 dnat to ip daddr; }; }'");
        let socket = self.udp_socket(0);
        for number in 0..entries {
            let address = Ipv4Addr::from_bits(0x7f01_0000 + number / 50_000);
            let sent = socket.send_to(&[0], (address, 10_000 + (number % 50_000) as u16));
            sent.expect("loopback takes a datagram");
        }
        self.sh(
            "echo 30 >/proc/sys/net/netfilter/nf_conntrack_udp_timeout; nft delete table ip fill",
        );
    }
}

impl ServiceLab {
    pub fn new(backend: Backend) -> Self {
        Self::on(Layout::FLANNEL, backend)
    }

    pub fn on(layout: Layout, backend: Backend) -> Self {
        Self::in_lab(Lab::new(layout, 3), backend)
    }

    pub fn in_lab(lab: Lab, backend: Backend) -> Self {
        let [a, b] = lab.nodes();
        let is_ipv6 = a.overlay().family == Family::V6;
        let address = |v4: &str, v6: &str| -> IpAddr {
            if is_ipv6 { v6 } else { v4 }.parse().expect("an address")
        };
        let of_service = |last: u8| address(&format!("10.143.0.{last}"), &format!("fd43::{last}"));
        let of_pods = |port| {
            [a, b]
                .map(|it| SocketAddr::new(it.pod_address(), port))
                .to_vec()
        };
        let api = Service::tcp(
            "default/kubernetes",
            (of_service(1), 443),
            vec![(a.gateway(), API_PORT).into()],
        );
        let dns = Service {
            is_udp: true,
            ..Service::tcp("kube-system/kube-dns", (of_service(10), 53), of_pods(53))
        };
        let web = Service::tcp("shop/web", (of_service(77), 80), of_pods(ECHO_PORT));
        let (outside, outside_address) = (Host::sandbox(), address("192.0.2.9", "2001:db8:9::9"));
        let (gateway, length) = (
            address("192.0.2.1", "2001:db8:9::1"),
            if is_ipv6 { 64 } else { 24 },
        );
        lab.router().sh(format!("ip link add outside up type veth peer eth0 netns {}; ip address add {gateway}/{length} dev outside", outside.pid()));
        outside.sh(format!("ip address add {outside_address}/{length} dev eth0; ip link set eth0 up; ip route add default via {gateway}"));
        let answer = api.address.ip();
        let mut this = Self {
            dns_servers: [a, b]
                .map(|it| DnsServer::start(it.pod(), answer, Some(outside_address)))
                .into(),
            _outside: (
                outside.echo_server(ECHO_PORT),
                DnsServer::start(&outside, outside_address, None),
            ),
            api_server: Some(lab.router().echo_server(API_PORT)),
            proxies: lab
                .all_nodes()
                .iter()
                .map(|it| Some(it.impersonate("kube-proxy")))
                .collect(),
            _kubelets: Vec::new(),
            lab,
            backend,
            api,
            dns,
            web,
            outside,
            outside_address,
        };
        this._kubelets = this
            .lab
            .all_nodes()
            .iter()
            .map(|it| this.prepare(it))
            .collect();
        this.sync_all();
        wait_until("Services work", || {
            this.resolves(this.client(), true) && this.reaches(this.client(), &this.web)
        });
        this
    }

    /// Gives the node a pod network that `setup` finds in order, and returns its kubelet.
    fn prepare(&self, node: &Node) -> Process {
        node.install_flannel_cni();
        node.write_subnet_file();
        self.set_cluster_dns(node, self.dns.address.ip());
        let server = self.api.endpoints[0];
        node.write(
            "/etc/kubernetes/kubelet.conf",
            format!("current-context: a\ncontexts: [{{name: a, context: {{cluster: b}}}}]\nclusters: [{{name: b, cluster: {{server: 'https://{server}'}}}}]"),
        );
        self.masquerade(node);
        // The bridge plugin's `hairpinMode`.
        node.sh("bridge link set dev pod0 hairpin on || :");
        node.write_executable("/opt/agents/kubelet", "#!/bin/sh\nsleep 86400\nexit\n");
        node.spawn(&[
            "/opt/agents/kubelet",
            "--kubeconfig=/etc/kubernetes/kubelet.conf",
        ])
    }

    pub fn set_cluster_dns(&self, node: &Node, address: IpAddr) {
        node.write(
            "/var/lib/kubelet/config.yaml",
            format!("clusterDomain: cluster.local\nclusterDNS: ['{address}']\n"),
        );
    }

    /// What leaves the pod network takes the node's address, by the table `inet egress`.
    pub fn masquerade(&self, node: &Node) {
        let (pods, family) = (node.overlay().pods(), proxy::nft_family(node.pod_address()));
        node.sh(format!(
            "nft 'table inet egress {{ chain out {{ type nat hook postrouting priority 101; {family} saddr {pods} {family} daddr != {pods} masquerade; }}; }}'"
        ));
    }

    pub fn client(&self) -> &Node {
        self.lab.node(3)
    }

    /// Writes the node's rules anew.
    pub fn sync(&self, node: &Node) {
        self.backend.write(node, &[&self.api, &self.dns, &self.web]);
    }

    pub fn sync_all(&self) {
        self.lab.all_nodes().iter().for_each(|it| self.sync(it));
    }

    pub fn reaches(&self, node: &Node, service: &Service) -> bool {
        node.pod().echoes(service.address, 16)
    }

    pub fn resolves(&self, node: &Node, is_outside: bool) -> bool {
        dns::resolves(node.pod(), self.dns.address, is_outside)
    }

    /// The pod of `node` keeps resolving names, and using each Service and the outside host.
    #[must_use = "the traffic stops when this is dropped"]
    pub fn errands(&self, node: &Node) -> Vec<Repeat> {
        let connects = [
            self.api.address,
            self.web.address,
            (self.outside_address, ECHO_PORT).into(),
        ]
        .map(|address| {
            let pod = node.pod().clone();
            repeat(ERRAND_PAUSE, move || pod.echoes(address, 16))
        });
        let lookups =
            [false, true].map(|is_outside| self.lookups(node, self.dns.address, is_outside));
        connects.into_iter().chain(lookups).collect()
    }

    pub fn lookups(&self, node: &Node, server: SocketAddr, is_outside: bool) -> Repeat {
        let pod = node.pod().clone();
        repeat(ERRAND_PAUSE, move || {
            dns::resolves(&pod, server, is_outside)
        })
    }

    /// A client that asks DNS again and again from one port, as nginx and Envoy do.
    pub fn lookups_from_one_port(&self, node: &Node) -> Repeat {
        let (socket, server) = (node.pod().udp_socket(0), self.dns.address);
        repeat(ERRAND_PAUSE, move || {
            socket.send_to(&dns::question(false), server)
        })
    }
}
