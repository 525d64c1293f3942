//! What each observer adds to the work of others.
//!
//! The lab has two equal pairs of nodes. Hooks on a device are measured by watching one pair and not
//! the other, and tracepoints by switching them on and off. An observer costs the product.
//!
//! The two pairs send batches of under a millisecond in random order, and then swap roles. Each
//! window of 40 batches gives a ratio of medians. The tracepoints' ratio is left out for work on
//! which none of their programs runs. The control repeats all this with no observer, and should
//! read zero.

use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::Result;
use netvitals_lab::{CniCall, Lab, Layout, Node};

use super::Options;
use super::observer::Observer;
use super::ratio::{self, Ratio};
use super::table::{self, Spread};
use super::tracepoints::Tracepoints;
use super::workload::{Workload, on_last_core};

/// The daemon looks at the packets of a new tunnel for some seconds.
const WARM_UP: Duration = Duration::from_millis(4500);
/// Programs that run less often than this in a batch are not the workload's.
const RUNS_IN_A_BATCH: f64 = 0.5;
const GLANCE: Duration = Duration::from_millis(200);
const BATCHES_IN_A_WINDOW: usize = 20;

/// A sender and its receiver.
type Pair<'a> = [&'a Node; 2];
type Work = fn(&Node, &Node) -> Workload;

struct Twins<'a> {
    pairs: [Pair<'a>; 2],
    /// How many nodes of a pair have the observer.
    watched: usize,
    time: Duration,
}

impl<'a> Twins<'a> {
    fn new(lab: &'a Lab, watched: usize, options: &Options) -> Self {
        let [a, b, c, d] = lab.nodes();
        Self {
            pairs: [[a, b], [c, d]],
            watched,
            time: Duration::from_secs(options.seconds.into()),
        }
    }

    fn workloads(&self, work: Work) -> [Workload; 2] {
        self.pairs.map(|[node, peer]| work(node, peer))
    }

    /// What `observer` adds to each of the `packets`, and then to each of the `others`, which meet
    /// no device that is watched.
    fn cost(
        &self,
        observer: Observer,
        packets: &[[Workload; 2]],
        others: &[Workload],
    ) -> Result<Vec<Ratio>> {
        let half = |watched: usize| -> Result<_> {
            let nodes = &self.pairs[watched][..self.watched];
            let running = observer.start(nodes);
            let ratios = packets.iter().map(|it| self.by_device(it, watched));
            Ok((Vec::from_iter(ratios), running.tracepoints(nodes[0])?))
        };
        let ((swapped, _), (ratios, tracepoints)) = (half(1)?, half(0)?);
        let by_device = iter::zip(ratios, swapped).map(|(it, swapped)| it.mean_with(swapped));
        let of_packets = iter::zip(by_device, packets).map(|(ratio, [_, unwatched])| {
            match tracepoints.iter().any(|it| meets(unwatched, it)) {
                true => ratio.times(self.by_tracepoints(&tracepoints, unwatched)),
                false => ratio,
            }
        });
        let of_others = (others.iter()).map(|it| self.by_tracepoints(&tracepoints, it));
        Ok(of_packets.chain(of_others).collect())
    }

    fn by_device(&self, twins: &[Workload; 2], watched: usize) -> Ratio {
        let twins = [&twins[watched], &twins[1 - watched]];
        let window = || ratio::window(BATCHES_IN_A_WINDOW, |which| twins[which].time_batch());
        on_last_core(self.pairs[0][0], || {
            let warm = Instant::now() + WARM_UP;
            while Instant::now() < warm {
                window();
            }
            Ratio::over(self.time, window)
        })
    }

    /// Switching takes longer than the machine keeps its speed, so each turn is timed against a
    /// reference.
    fn by_tracepoints(&self, tracepoints: &[Tracepoints], workload: &Workload) -> Ratio {
        let both = [workload, &Workload::reference(workload.host())];
        let turn = |which: usize| {
            let links = (tracepoints.iter().filter(|_| which == 0))
                .map(|it| it.attach().expect("it was attached before"));
            let _links = Vec::from_iter(links);
            ratio::window(BATCHES_IN_A_WINDOW, |which| both[which].time_batch())
        };
        on_last_core(workload.host(), || {
            Ratio::over(self.time, || ratio::window(1, turn))
        })
    }
}

fn meets(workload: &Workload, programs: &Tracepoints) -> bool {
    let mut batches = 0;
    let glance = || workload.host().within(|| workload.batches(GLANCE).len());
    let runs = programs.runs_during(|| batches = glance());
    (runs.expect("runs can be counted"))
        .is_none_or(|it| it as f64 > RUNS_IN_A_BATCH * batches as f64)
}

pub fn operations(options: &Options) -> Result<()> {
    let lab = Lab::flannel(4);
    let twins = Twins::new(&lab, 1, options);
    let work: [Work; 3] = [
        Workload::udp_from_pod,
        Workload::udp_to_pod,
        Workload::other_udp,
    ];
    let packets = work.map(|it| twins.workloads(it));
    let node = lab.node(1);
    let others = [
        Workload::syscall(node),
        Workload::connect(node),
        Workload::pod_connect(node, lab.node(2)),
        Workload::dns_query(node, lab.node(2)),
        Workload::exec(node),
    ];
    let all = || packets.iter().map(|[first, _]| first).chain(&others);
    let columns = Vec::from_iter(iter::once("Observer").chain(all().map(|it| it.name)));
    table::begin("Time added to each operation", &legend(options), &columns);
    let baselines = all().map(|it| table::time(it.seconds_each()));
    table::row(iter::once("time without one".into()).chain(baselines));
    let mut on_a_packet = Vec::new();
    for observer in options.observers() {
        let costs = twins.cost(observer, &packets, &others)?;
        table::row(iter::once(observer.name().into()).chain(costs.iter().map(|it| it.slowdown())));
        on_a_packet.push((observer, costs[0].added()));
    }
    let added = |wanted| Some(on_a_packet.iter().find(|(it, _)| *it == wanted)?.1);
    for ours in [Observer::Netvitals, Observer::Fallback] {
        if let Some((cost, theirs)) = added(ours).zip(added(Observer::Bpftrace)) {
            let (name, share) = (ours.name(), cost / theirs);
            println!("\nTo a packet from a pod, {name} adds {share:.3} of what bpftrace adds.");
        }
    }
    Ok(())
}

pub fn direct_routes(options: &Options) -> Result<()> {
    let lab = Lab::new(Layout::HOST_GW, 4);
    let twins = Twins::new(&lab, 2, options);
    let packets = [twins.workloads(Workload::udp_from_pod)];
    let about = format!("With the observer on both nodes. {}", legend(options));
    table::begin("Direct routes", &about, &["Observer", packets[0][0].name]);
    for observer in [Observer::Nothing, Observer::Netvitals] {
        let costs = twins.cost(observer, &packets, &[])?;
        table::row([observer.name(), &costs[0].slowdown()]);
    }
    Ok(())
}

pub fn tcp(options: &Options) -> Result<()> {
    let lab = Lab::flannel(4);
    let twins = Twins::new(&lab, 2, options);
    let transfers = [twins.workloads(Workload::bulk_tcp)];
    let about = format!(
        "From pod to pod, with the observer on both nodes. Without one: {:.1} Gbit/s. {}",
        8e-9 * Workload::TCP_BYTES as f64 / transfers[0][0].seconds_each(),
        legend(options)
    );
    table::begin("Bulk TCP", &about, &["Observer", "Throughput kept"]);
    for observer in options.observers() {
        let costs = twins.cost(observer, &transfers, &[])?;
        table::row([observer.name(), &costs[0].throughput()]);
    }
    Ok(())
}

/// The daemon attaches its syscall hook for the calls of its own node only.
pub fn cni(options: &Options) -> Result<()> {
    let lab = Lab::flannel(2);
    let nodes: [_; 2] = lab.nodes();
    let pods = nodes.map(|it| it.cni(&it.install_cni("bridge", "192.168.77.0/24"), "web-0"));
    let (syscall, time) = (
        Workload::syscall(lab.router()),
        Duration::from_secs(options.seconds.into()),
    );
    let about = format!(
        "The ADD is by the real `bridge` and `host-local` plugins, and takes {}. {}",
        table::time(Spread::from_iter([(); 9].map(|()| time_add(&pods[0]))).median),
        legend(options)
    );
    let columns = [
        "Observer",
        "CNI ADD",
        "getppid of another process, with a pod each second",
    ];
    table::begin("Time added while pods start", &about, &columns);
    for observer in [Observer::Nothing, Observer::Netvitals] {
        let [(add, other), swapped] = [0, 1].map(|watched| {
            let _running = observer.start(&[nodes[watched]]);
            let pods = [&pods[watched], &pods[1 - watched]];
            let add = || ratio::window(1, |which| time_add(pods[which]));
            let other = || ratio::window(1, |which| mean_over_median(&syscall, pods[which]));
            (Ratio::over(time, add), Ratio::over(2 * time, other))
        });
        let costs = [add.mean_with(swapped.0), other.mean_with(swapped.1)];
        table::row(iter::once(observer.name().into()).chain(costs.map(Ratio::slowdown)));
    }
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

/// How much slower than usual `workload` is in a second in which a pod starts. That takes a small
/// part of the second, so the median is what it would be without, whatever the machine's speed.
fn mean_over_median(workload: &Workload, pod: &CniCall) -> f64 {
    let batches = thread::scope(|scope| {
        scope.spawn(|| time_add(pod));
        on_last_core(workload.host(), || workload.batches(Duration::from_secs(1)))
    });
    let median = Spread::from_iter(batches.iter().copied()).median;
    // A longer one has waited for the core.
    let uninterrupted = Vec::from_iter(batches.into_iter().filter(|it| *it < 3.0 * median));
    uninterrupted.iter().sum::<f64>() / uninterrupted.len() as f64 / median
}

fn legend(options: &Options) -> String {
    format!(
        "Means over time with their 95% confidence intervals, from runs of {} s.",
        options.seconds
    )
}
