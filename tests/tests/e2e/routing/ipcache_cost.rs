//! What a large ipcache costs a daemon. docs/routing.md has the figures.

use std::thread;
use std::time::{Duration, Instant};

use netvitals_lab::{Check, Lab, Layout, State};

/// Several whole readings, each with its pause.
const WATCHED: Duration = Duration::from_secs(900);

#[test]
#[ignore = "a measurement that takes minutes"]
fn ipcache_of_a_quarter_million_entries() {
    let lab = Lab::new(Layout::CILIUM, 3);
    let [a, b, c] = lab.nodes();
    a.cache_pods_of(c, 250_000);
    let began = Instant::now();
    let probes = [("250,000 pods", a.serve()), ("3 pods", b.serve())];
    thread::sleep(WATCHED);
    for (size, probe) in probes {
        let share = 100.0 * probe.process().cpu_seconds() / began.elapsed().as_secs_f64();
        let heap = probe.process().anonymous_kib();
        println!("{size}: {share:.2}% of a core, {heap} KiB of heap and stacks");
        probe.expect_state(Check::Routing, State::Ok);
    }
}
