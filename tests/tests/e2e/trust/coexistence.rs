//! Sharing a device with the network plugin's programs, and with other copies of ourselves.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::time::Duration;

use libbpf_rs::libbpf_sys::{
    BPF_ALU64, BPF_EXIT, BPF_JMP, BPF_MOV, BPF_PROG_TYPE_SCHED_CLS, BPF_TCX_EGRESS,
    BPF_TCX_INGRESS, bpf_attach_type, bpf_insn, bpf_link_create, bpf_prog_load,
};
use netvitals_lab::{Cause, Check, Lab, Node, Process, State, wait_until};

use crate::signals::send_datagrams;

const TCX_DROP: i32 = 2;

/// Attaches a TCX program that drops everything, last in the chain, as a plugin's policy would be.
/// A packet that arrives all the same has skipped it.
fn attach_dropper(node: &Node, direction: bpf_attach_type) -> OwnedFd {
    let instruction = |code: u32, imm| bpf_insn {
        code: code as u8,
        imm,
        ..Default::default()
    };
    let code = [
        instruction(BPF_ALU64 | BPF_MOV, TCX_DROP),
        instruction(BPF_JMP | BPF_EXIT, 0),
    ];
    let index = node.device_index() as i32;
    let own = |descriptor: i32| {
        assert!(descriptor >= 0, "libbpf failed with errno {}", -descriptor);
        // SAFETY: libbpf has just opened this descriptor, and nothing else owns it.
        unsafe { OwnedFd::from_raw_fd(descriptor) }
    };
    let (name, license) = (c"dropper".as_ptr(), c"GPL".as_ptr());
    // SAFETY: the strings end in NUL, `code` holds two instructions, and the options may be null.
    let program = own(unsafe {
        bpf_prog_load(
            BPF_PROG_TYPE_SCHED_CLS,
            name,
            license,
            code.as_ptr(),
            2,
            ptr::null_mut(),
        )
    });
    // SAFETY: the only pointer is to the options, which may be null.
    own(node
        .within(|| unsafe { bpf_link_create(program.as_raw_fd(), index, direction, ptr::null()) }))
}

/// How many of 100 datagrams from one pod reach the other.
fn delivered(from: &Node, to: &Node) -> usize {
    let ((sink, address), socket) = (to.udp_sink(), from.pod().udp_socket(0));
    for _ in 0..100 {
        socket.send_to(b"x", address).unwrap();
    }
    sink.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    (0..).take_while(|_| sink.recv(&mut [0]).is_ok()).count()
}

#[test]
fn tcx_programs_attached_before_and_after_ours_see_every_packet() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let earlier = attach_dropper(a, BPF_TCX_EGRESS);
    let probe = a.serve_with(&["--active", "off"]);
    let later = attach_dropper(a, BPF_TCX_INGRESS);

    assert_eq!((delivered(a, b), delivered(b, a)), (0, 0));
    probe.expect_metric(r#"netvitals_vxlan_packets_total{direction="tx"}"#, 100.0..);
    probe.expect_metric(r#"netvitals_vxlan_packets_total{direction="rx"}"#, 100.0..);
    drop((earlier, later));
    wait_until("the droppers are gone", || a.reaches(b));
    assert_eq!((delivered(a, b), delivered(b, a)), (100, 100));
}

#[test]
fn classic_filter_sees_every_packet() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let probe = a.serve_with(&["--active", "off"]);
    a.sh(format!(
        "tc qdisc add dev {0} clsact
         tc filter add dev {0} ingress u32 match u8 0 0 action mirred egress redirect dev lo",
        a.device()
    ));
    assert_eq!(delivered(b, a), 0);
    probe.expect_metric(r#"netvitals_vxlan_packets_total{direction="rx"}"#, 100.0..);
}

#[test]
fn two_daemons_and_a_trace_each_see_everything() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let (first, second) = (a.serve(), a.serve());
    let trace = Process::spawn(&mut a.netvitals(&["trace"]));
    send_datagrams(a, c, 1000);
    let _traffic = a.chatter(&[c]);
    let fault = lab.block_tunnel_to(b);
    for probe in [&first, &second] {
        probe.expect_metric(r#"netvitals_vxlan_packets_total{direction="tx"}"#, 1000.0..);
        probe.expect_only(Cause::TunnelBlocked, b.address());
    }
    wait_until("the trace shows traffic", || {
        trace.stdout().contains(&c.address().to_string())
    });

    drop((first, trace));
    fault.repair();
    second.expect_clear();
    second.expect_state(Check::Routing, State::Ok);
}
