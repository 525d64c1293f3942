//! Kernels before 5.6 and some sandboxes refuse `openat2`. A seccomp filter imitates both.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
use netvitals_lab::{Check, Daemon, Lab, Node, Process, State};

use super::ADDRESS;

fn netvitals_refused_with(errno: i32, node: &Node, arguments: &[&str]) -> Command {
    let step = |code: u32, k, jf| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_openat2 as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let install = move || {
        let program = sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_mut_ptr(),
        };
        // SAFETY: `program` points to `len` steps, and both outlive the call.
        match unsafe {
            libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &raw const program,
            )
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    let mut command = node.netvitals(arguments);
    // SAFETY: between fork and exec, `install` makes one system call, and does not allocate.
    unsafe { command.pre_exec(install) };
    command
}

fn serve(errno: i32, node: &Node, host_root: &str) -> Daemon {
    let arguments = [
        "serve",
        "--listen",
        ADDRESS,
        "--hold=1s",
        "--host-root",
        host_root,
    ];
    let process = Process::spawn(&mut netvitals_refused_with(errno, node, &arguments));
    Daemon::adopt(process, node, ADDRESS.parse().unwrap())
}

#[track_caller]
fn expect_blind(probe: &Daemon, check: Check, remedy: &str) {
    let report = probe.expect_report(&format!("{check} blind for {remedy:?}"), |report| {
        let mut reasons = report.details[&check].blind.iter();
        reasons.any(|it| it.contains("openat2 is refused") && it.contains(remedy))
    });
    assert_eq!(report.checks[&check], State::Unknown, "{report:#?}");
}

#[test]
fn under_a_host_root_every_check_is_unknown_and_no_file_is_called_missing() {
    let lab = Lab::flannel(2);
    let node = lab.node(1);
    node.install_flannel_cni();
    node.write_subnet_file();
    let _agents = ["kubelet", "flanneld"].map(|name| node.impersonate(name));
    node.sh("mkdir /opt/host; mount --rbind / /opt/host");
    let probe = serve(libc::ENOSYS, node, "/opt/host");
    for check in [Check::Routing, Check::Setup, Check::Etcd] {
        expect_blind(&probe, check, "Linux 5.6");
    }
    probe.stays_quiet();
}

/// The kubelet might see files that the daemon's own root lacks, so their absence is no finding.
#[test]
fn on_its_own_root_only_setup_is_unknown() {
    let lab = Lab::flannel(2);
    let node = lab.node(1);
    let _kubelet = node.impersonate("kubelet");
    let probe = serve(libc::EPERM, node, "/");
    expect_blind(&probe, Check::Setup, "seccomp");
    probe.expect_state(Check::Routing, State::Ok);
    probe.stays_quiet();

    let doctor = Process::spawn(&mut netvitals_refused_with(libc::EPERM, node, &["doctor"])).wait();
    assert_eq!(doctor.code(), Some(1), "{doctor:#?}");
    assert!(doctor.stdout.contains("openat2"), "{doctor:#?}");
}
