//! On a kernel that runs none of the programs, tables, files, sockets and probes are left.

use std::net::SocketAddr;
use std::time::Duration;

use netvitals_lab::{Cause, Check, Lab, State, Subject, repeat};

/// Requires that node 1 says `why` it is blind, never reads `ok`, and still names faults.
#[track_caller]
pub fn expect_a_fault_of_each_check(lab: &Lab, why: &str) {
    let [a, b, c] = lab.nodes();
    let probe = a.serve();
    probe.expect_metric(r#"netvitals_peers{state="ok"}"#, 2.0..=2.0);
    let report = probe.report();
    for check in [Check::Routing, Check::Setup, Check::Etcd] {
        let blind = &report.details[&check].blind;
        assert_eq!(report.checks[&check], State::Unknown, "{report:#?}");
        assert!(blind.len() == 1 && blind[0].contains(why), "{report:#?}");
    }
    let log = probe.log();
    assert_eq!(log.matches("to see everything").count(), 1, "{log}");
    assert!(!log.contains("is not attached"), "{log}");

    lab.block_tunnel_to(b);
    lab.drop_in_transit("tcp dport 2379");
    let _flanneld = a.impersonate("flanneld");
    let (client, etcd) = (a.clone(), SocketAddr::new(c.address(), 2379));
    let _api_server = repeat(Duration::from_millis(100), move || client.connect(etcd));
    probe.expect(Cause::TunnelBlocked, b.address());
    probe.expect(Cause::SubnetFileMissing, Subject::Any);
    probe.expect(Cause::EtcdTimeout, etcd);
    assert_eq!(probe.get("/healthz").status, 200);
}

#[test]
fn without_btf_a_fault_of_each_check_is_named() {
    let lab = Lab::flannel(3);
    lab.node(1).sh("mount -t tmpfs empty /sys/kernel/btf");
    expect_a_fault_of_each_check(&lab, "no BTF");
}

#[test]
fn without_btf_a_new_connection_closes_the_finding_about_etcd() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    a.sh("mount -t tmpfs empty /sys/kernel/btf");
    let (_server, probe) = (b.echo_server(2379), a.serve());
    let fault = lab.drop_in_transit("tcp dport 2379");
    let (client, etcd) = (a.clone(), SocketAddr::new(b.address(), 2379));
    let dials = repeat(Duration::from_millis(100), move || client.connect(etcd));
    probe.expect_only(Cause::EtcdTimeout, etcd);
    drop(dials);
    fault.repair();
    let _session = a.connect(etcd).unwrap();
    probe.expect_clear();
}

/// Linux 5.4 has BTF, but no ring buffers. Here only their name is taken out of the types.
#[test]
fn kernel_that_is_too_old_is_named_before_the_rights_that_it_lacks() {
    let host = netvitals_lab::Host::with_private_files();
    let mut types = std::fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let name = b"\0BPF_MAP_TYPE_RINGBUF\0";
    let at = types.windows(name.len()).position(|it| it == name).unwrap();
    types[at + 1] = b'X';
    host.write("/run/types", types);
    host.sh("mount --bind /run/types /sys/kernel/btf/vmlinux");
    let binary = netvitals_lab::binary();
    let without = ["setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin"];
    let check = [binary.to_str().unwrap(), "check", "--duration=1s"];
    let outcome = host.run(&[&without[..], &check].concat());
    assert_eq!(outcome.code(), Some(2), "{outcome:#?}");
    assert_eq!(outcome.stdout.matches("too old").count(), 4, "{outcome:#?}");
}
