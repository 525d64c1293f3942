//! After `kill -9`, at any point, the host is as it was. libbpf is the witness.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{fs, thread};

use libbpf_rs::libbpf_sys::{bpf_link_get_next_id, bpf_map_get_next_id, bpf_prog_get_next_id};
use netvitals_lab::{Lab, Node, PATIENCE, Process, Repeat, repeat, wait_until};
use rustix::process::Signal;

/// Kernel objects by kind and id. Ids are not reused, so other tests' objects never match ours.
type Objects = BTreeSet<(&'static str, u32)>;

/// It opens no object. Closing a map of programs while the kernel empties it would leak that map.
fn in_the_kernel() -> Objects {
    type Next = unsafe extern "C" fn(u32, *mut u32) -> i32;
    let kinds: [(_, Next); 3] = [
        ("prog_id", bpf_prog_get_next_id),
        ("link_id", bpf_link_get_next_id),
        ("map_id", bpf_map_get_next_id),
    ];
    let mut objects = Objects::new();
    for (kind, next) in kinds {
        let mut id = 0;
        // SAFETY: it writes only to `id`.
        while unsafe { next(id, &raw mut id) } == 0 {
            objects.insert((kind, id));
        }
    }
    objects
}

fn held_by(process: &Process) -> Objects {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", process.pid())).unwrap();
    let details: String = descriptors
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
        .collect();
    let object = |line: &str| {
        let (key, id) = line.split_once(":\t")?;
        let kind = ["prog_id", "link_id", "map_id"]
            .into_iter()
            .find(|kind| *kind == key)?;
        Some((kind, id.parse().ok()?))
    };
    details.lines().filter_map(object).collect()
}

fn configuration(node: &Node) -> String {
    let device = node.device();
    node.sh(format!(
        "tc qdisc show; tc filter show dev {device} ingress; tc filter show dev {device} egress
         ip -4 route show table all; ip neigh show nud permanent; bridge fdb show dev {device}
         nft list ruleset; ls -A /sys/fs/bpf; grep -r . /proc/sys/net/ipv4/conf"
    ))
}

/// Sends datagrams from pod to pod, and fails the test if a single one is lost.
fn lossless_traffic(from: &Node, to: &Node) -> Repeat {
    let ((sink, address), socket) = (to.udp_sink(), from.pod().udp_socket(0));
    sink.set_read_timeout(Some(PATIENCE)).unwrap();
    repeat(Duration::from_millis(2), move || {
        socket.send_to(b"still there", address).unwrap();
        sink.recv(&mut [0; 16]).expect("no packet is lost")
    })
}

#[track_caller]
fn kill_and_expect_nothing_left(process: &Process) -> Objects {
    process.signal(Signal::STOP);
    let objects = held_by(process);
    process.signal(Signal::KILL);
    process.wait();
    wait_until("the kernel has freed every object", || {
        in_the_kernel().is_disjoint(&objects)
    });
    objects
}

#[test]
fn killed_daemon_leaves_nothing_and_loses_no_packet() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let before = configuration(a);
    let _traffic = (lossless_traffic(a, b), lossless_traffic(b, a));

    let started = Instant::now();
    let probe = a.serve();
    let start_up = started.elapsed();
    wait_until("libbpf sees what the daemon holds", || {
        held_by(probe.process()).is_subset(&in_the_kernel())
    });
    let objects = kill_and_expect_nothing_left(probe.process());
    let kinds: BTreeSet<_> = objects.iter().map(|(kind, _)| kind).collect();
    assert_eq!(
        kinds.len(),
        3,
        "a daemon holds programs, links and maps: {objects:?}"
    );

    for sixths in 1..6 {
        let starting = Process::spawn(&mut a.netvitals(&["serve"]));
        thread::sleep(start_up * sixths / 6);
        kill_and_expect_nothing_left(&starting);
    }
    assert_eq!(configuration(a), before);
}
