//! Tests that need a kernel of their own: they change its global limits or its clock, or depend on
//! which modules it has loaded. `cargo xtask vm` runs them one by one, in the order of their names.

mod lockdown;
mod old_kernels;

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;
use std::{fs, iter};

use netvitals_lab::{Cause, Check, Host, Lab, Layout, State, Subject, repeat};

#[track_caller]
fn require_guest() {
    let command_line = fs::read_to_string("/proc/cmdline").unwrap();
    assert!(
        command_line.contains("netvitals.guest"),
        "this would change your machine; use `cargo xtask vm`"
    );
}

/// A limit that all namespaces share, restored when this is dropped.
struct GlobalLimit {
    path: String,
    before: String,
}

impl GlobalLimit {
    fn set(name: &str, value: u32) -> Self {
        require_guest();
        let path = format!("/proc/sys/net/{name}");
        let before = fs::read_to_string(&path).unwrap();
        fs::write(&path, value.to_string()).unwrap();
        Self { path, before }
    }
}

impl Drop for GlobalLimit {
    fn drop(&mut self) {
        fs::write(&self.path, &self.before).unwrap();
    }
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn a_fault_of_each_signal_is_named_though_vxlan_loads_after_the_daemon() {
    require_guest();
    let lab = Lab::without_overlay(Layout::FLANNEL, 3);
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    assert!(!Path::new("/sys/module/vxlan").exists());
    lab.start_overlay();
    let traffic = (a.chatter(&[b, c]), b.chatter(&[a]));
    probe.expect_state(Check::Routing, State::Ok);
    probe.expect_metric(r#"netvitals_vxlan_packets_total{direction="tx"}"#, 10.0..);
    probe.expect_metric(r#"netvitals_vxlan_packets_total{direction="rx"}"#, 10.0..);

    assert!(
        !probe.log().contains("refused the program"),
        "{}",
        probe.log()
    );

    let blocked = lab.block_tunnel_to(c);
    probe.expect_only(Cause::TunnelBlocked, c.address());
    blocked.repair();
    a.remove_neighbor(b);
    probe.expect(Cause::NeighborMissing, b);
    probe.expect_metric(r#"netvitals_misses_total{layer="l3"}"#, 1.0..);
    a.program(b);
    a.remove_fdb_entry(c);
    probe.expect_metric(r#"netvitals_misses_total{layer="l2"}"#, 1.0..);
    a.program(c);
    probe.expect_clear();

    let firewall = a.firewall("input", format!("{} drop", a.tunnel_packets()));
    probe.expect_only(Cause::LocalFirewall, Subject::Any);
    firewall.repair();
    probe.expect_clear();
    drop(traffic);

    let pod = a.cni(&a.install_flannel_cni(), "api-0");
    let (client, etcd) = (a.clone(), SocketAddr::new(c.address(), 2379));
    let _kubelet = repeat(Duration::from_secs(1), move || pod.cycle());
    let _api_server = repeat(Duration::from_millis(500), move || client.connect(etcd));
    probe.expect(Cause::EtcdRefused, etcd);
    probe
        .expect(Cause::SubnetFileMissing, Subject::Any)
        .expect_mention("api-0");
    probe.expect_metric(
        r#"netvitals_cni_syscall_errors_total{errno="ENOENT"}"#,
        1.0..,
    );
    a.write_subnet_file();
    let _etcd = c.echo_server(2379);
    probe.expect_clear();
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn full_neighbor_table_is_named() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    let _traffic = a.chatter(&[b, c]);
    // Loopback needs an entry too, and with it our view of the daemon.
    a.sh("ip neigh replace 0.0.0.0 lladdr 00:00:00:00:00:00 dev lo nud permanent");
    let limit = GlobalLimit::set("ipv4/neigh/default/gc_thresh3", 1);
    // The kernel admits a new entry whenever it can evict a stale one, so one flush is not enough.
    let node = a.clone();
    let expiry = repeat(Duration::from_millis(500), move || {
        node.sh("ip -4 neigh flush dev ens5")
    });
    probe
        .expect_only(Cause::NeighborTableFull, Subject::Any)
        .expect_mention("gc_thresh3");
    probe.expect_state(Check::Routing, State::Failed);
    drop((expiry, limit));
    probe.expect_clear();
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn full_conntrack_table_is_not_taken_for_a_firewall() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    a.firewall("forward", "ct state new accept");
    // A full table drops new connections on loopback too, and with them our view of the daemon.
    for hook in ["prerouting", "output"] {
        a.sh(format!(
            "nft 'table ip raw {{ chain {hook} {{ type filter hook {hook} priority raw; ip daddr 127.0.0.1 notrack; }}; }}'"
        ));
    }
    let probe = a.serve();
    let limit = GlobalLimit::set("netfilter/nf_conntrack_max", 64);
    // The kernel makes room by evicting entries, but never those of established connections.
    let _server = a.echo_server(7100);
    let hogs: Vec<_> = iter::from_fn(|| a.connect((a.address(), 7100)).ok())
        .take(100)
        .collect();
    assert!(hogs.len() < 100, "the table never filled");
    let _traffic = (a.chatter(&[b, c]), b.chatter(&[a]));
    probe
        .expect_only(Cause::ConntrackFull, Subject::Any)
        .expect_mention("nf_conntrack_max");
    drop(limit);
    probe.expect_clear();
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn jumps_of_the_wall_clock_neither_open_nor_close_a_finding() {
    require_guest();
    let jump = |seconds: i32| Host::sandbox().sh(format!("date -s @$(($(date +%s) + {seconds}))"));
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let (probe, patient) = (a.serve(), a.serve_with(&["--hold", "10m"]));
    let fault = lab.block_tunnel_to(b);
    probe.expect(Cause::TunnelBlocked, b.address());
    jump(86_400);
    patient.stays_quiet_for(Duration::from_secs(3));
    assert_eq!(probe.report().causes(), [Cause::TunnelBlocked]);
    jump(-2 * 86_400);
    fault.repair();
    probe.expect_clear();
    assert_eq!(probe.get("/healthz").status, 200);
}
