//! What each observer adds to the work of others.

use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::Result;
use netvitals_lab::{CNI_BIN, CniCall, Lab, Node, wait_until};
use serde_json::{Value, json};

use super::Options;
use super::observer::Observer;
use super::paired::{Pairs, compare};
use super::table::{self, Spread};
use super::workload::{Workload, last_core};

const SAMPLE: Duration = Duration::from_millis(40);
const TCP_BYTES: u32 = 256 << 20;
const ADDS_PER_SAMPLE: usize = 7;

pub fn operations(options: &Options) -> Result<()> {
    let lab = Lab::flannel(2);
    let [node, peer] = lab.nodes();
    let workloads = [
        Workload::overlay_udp(node, peer),
        Workload::other_udp(node, peer),
        Workload::syscall(node),
        Workload::connect(node),
        Workload::exec(node),
    ];
    let results = compare(
        options.rounds,
        &Observer::ALL,
        |observer| observer.start(&[node]),
        || {
            workloads
                .each_ref()
                .map(|workload| workload.seconds_each(SAMPLE))
        },
    );
    print_slowdowns(
        "Time added to each operation",
        &format!("The observer runs on the sender. {}", legend(options)),
        workloads.each_ref().map(|workload| workload.name),
        &Observer::ALL,
        &results,
    );

    let added = |wanted| {
        let found = iter::zip(Observer::ALL, &results).find(|(observer, _)| *observer == wanted);
        found.map_or(f64::NAN, |(_, [overlay_udp, ..])| overlay_udp.added())
    };
    let ours = added(Observer::Netvitals);
    println!(
        "\nTo a packet between pods, netvitals adds {} more than the floor, and {:.2} of what bpftrace adds.",
        table::time(ours - added(Observer::Floor)),
        ours / added(Observer::Bpftrace)
    );
    Ok(())
}

pub fn tcp(options: &Options) -> Result<()> {
    let lab = Lab::flannel(2);
    let [client, server] = lab.nodes();
    // With both ends on one core, all that an observer costs comes out of the throughput.
    let core = last_core().to_string();
    let listener = server
        .pod()
        .spawn(&["iperf3", "--server", "--forceflush", "--affinity", &core]);
    let mut transfers = 0;
    let transfer = || {
        transfers += 1;
        wait_until("iperf3 listens", || {
            listener.stdout().matches("listening").count() >= transfers
        });
        let target = server.pod_address();
        let outcome = client.pod().sh(format!(
            "iperf3 --client {target} --bytes {TCP_BYTES} --affinity {core} --json"
        ));
        let outcome: Value = serde_json::from_str(&outcome).expect("iperf3 prints JSON");
        let speed = outcome["end"]["sum_received"]["bits_per_second"].as_f64();
        [1.0 / speed.expect("iperf3 reports a speed")]
    };
    let start = |observer: Observer| observer.start(&[client, server]);
    let results = compare(options.rounds, &Observer::ALL, start, transfer);

    let about = format!(
        "iperf3 from pod to pod, with the observer on both nodes. Without one: {:.1} Gbit/s. {}",
        1e-9 / results[0][0].baseline(),
        legend(options)
    );
    table::begin("Bulk TCP", &about, &["Observer", "Throughput kept"]);
    for (observer, [pairs]) in iter::zip(Observer::ALL, results) {
        table::row([observer.name(), &pairs.throughput()]);
    }
    Ok(())
}

pub fn cni(options: &Options) -> Result<()> {
    const OBSERVERS: [Observer; 3] = [Observer::Nothing, Observer::Netvitals, Observer::Bpftrace];
    let lab = Lab::flannel(2);
    let node = lab.node(1);
    let pod = node.cni(&node.install_cni("bridge", "192.168.77.0/24"), "web-0");
    let (slow, syscall) = (slow_plugin(node), Workload::syscall(node));
    let measure = || {
        let add = Spread::from_iter([(); ADDS_PER_SAMPLE].map(|()| time_add(&pod))).median;
        let _running = slow.start("ADD");
        thread::sleep(SAMPLE);
        [add, syscall.seconds_each(SAMPLE)]
    };
    let results = compare(
        options.rounds,
        &OBSERVERS,
        |observer| observer.start(&[node]),
        measure,
    );
    print_slowdowns(
        "Time added while pods start",
        &format!(
            "The ADD is by the real `bridge` and `host-local` plugins. {}",
            legend(options)
        ),
        ["CNI ADD", "getppid of another process, during a call"],
        &OBSERVERS,
        &results,
    );
    Ok(())
}

fn time_add(pod: &CniCall) -> f64 {
    let started = Instant::now();
    let outcome = pod.run("ADD");
    let seconds = started.elapsed().as_secs_f64();
    assert!(
        outcome.succeeded() && pod.run("DEL").succeeded(),
        "{outcome:#?}"
    );
    seconds
}

fn slow_plugin(node: &Node) -> CniCall {
    node.write_executable(&format!("{CNI_BIN}/slow"), "#!/bin/sh\nsleep 10\n");
    node.cni(&json!({"type": "slow"}), "web-1")
}

fn legend(options: &Options) -> String {
    format!(
        "Medians of {} paired rounds, with their quartiles.",
        options.rounds
    )
}

fn print_slowdowns<const N: usize>(
    title: &str,
    about: &str,
    workloads: [&str; N],
    observers: &[Observer],
    results: &[[Pairs; N]],
) {
    table::begin(title, about, &[&["Observer"], &workloads[..]].concat());
    let baselines = results[0].iter().map(|pairs| table::time(pairs.baseline()));
    table::row(iter::once("time without one".into()).chain(baselines));
    for (observer, row) in iter::zip(observers, results) {
        table::row(iter::once(observer.name().into()).chain(row.iter().map(Pairs::slowdown)));
    }
}
