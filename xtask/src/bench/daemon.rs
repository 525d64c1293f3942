//! A daemon as users run it, and what it uses.
//!
//! CPU time is that of all its threads. It leaves out the kernel programs, whose time shows in the
//! ratios of `overhead`. Memory is the resident set, most of which is pages of the binary. How many
//! of those are mapped depends on how the page cache holds the file, so a copy made by `cp` can
//! show more.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};
use std::{fs, thread};

use netvitals_lab::{Daemon, Host, Metrics, Node, Process, http, wait_until};

use super::table::Spread;

pub const PORT: u16 = 19480;
const NODE_EXPORTER_PORT: u16 = 9100;
const SCRAPE_SECONDS: u16 = 15;
const SCRAPES: usize = 9;
/// node_exporter takes seconds to read the neighbors of a large cluster.
const SCRAPING_TIME: Duration = Duration::from_secs(3);

/// Starts netvitals with its default flags, but for `flags` and the boot grace.
pub fn spawn(node: &Node, flags: &[&str]) -> Process {
    Process::spawn(
        node.netvitals(&["serve", "--node-name", &node.name()])
            .args(flags),
    )
}

pub fn start(node: &Node, flags: &[&str]) -> Daemon {
    Daemon::adopt(spawn(node, flags), node, local(PORT))
}

pub fn local(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A program that serves metrics.
#[derive(Clone, Copy)]
pub struct Exporter<'a> {
    host: &'a Host,
    process: &'a Process,
    port: u16,
}

/// What an exporter used during some time, in which it was scraped every 15 s.
pub struct Usage {
    pub core_share: f64,
    pub wakeups_per_second: f64,
    pub resident_kib: u64,
}

pub fn start_node_exporter(node: &Node) -> Process {
    let process = node.spawn(&["prometheus-node-exporter"]);
    wait_until("node_exporter answers", || {
        http::get(node, local(NODE_EXPORTER_PORT), "/metrics").is_ok()
    });
    process
}

impl<'a> Exporter<'a> {
    pub fn on_port(host: &'a Host, process: &'a Process, port: u16) -> Self {
        Self {
            host,
            process,
            port,
        }
    }

    pub fn netvitals(host: &'a Host, daemon: &'a Daemon) -> Self {
        Self::on_port(host, daemon.process(), PORT)
    }

    pub fn node_exporter(host: &'a Host, process: &'a Process) -> Self {
        Self::on_port(host, process, NODE_EXPORTER_PORT)
    }

    pub fn scrape(self) -> Metrics {
        Metrics(
            http::get(self.host, local(self.port), "/metrics")
                .expect("the exporter answers")
                .body,
        )
    }

    fn wakeups(self) -> f64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.pid()));
        let of_thread = |thread: fs::DirEntry| {
            let status = fs::read_to_string(thread.path().join("status")).ok()?;
            let count = status
                .lines()
                .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))?;
            count.trim().parse::<f64>().ok()
        };
        threads
            .expect("the exporter is alive")
            .flatten()
            .filter_map(of_thread)
            .sum()
    }
}

/// Watches all `exporters` over the same `seconds`.
pub fn usage<const N: usize>(exporters: [Exporter; N], seconds: u16) -> [Usage; N] {
    let started = Instant::now();
    let before =
        exporters.map(|exporter| (exporter, exporter.process.cpu_seconds(), exporter.wakeups()));
    for second in (0..seconds).step_by(SCRAPE_SECONDS.into()) {
        for exporter in exporters {
            exporter.scrape();
        }
        let next = seconds.min(second.saturating_add(SCRAPE_SECONDS));
        thread::sleep(Duration::from_secs(next.into()).saturating_sub(started.elapsed()));
    }
    let elapsed = started.elapsed().as_secs_f64();
    before.map(|(exporter, cpu, wakeups)| Usage {
        core_share: (exporter.process.cpu_seconds() - cpu) / elapsed,
        wakeups_per_second: (exporter.wakeups() - wakeups) / elapsed,
        resident_kib: exporter.process.resident_kib(),
    })
}

/// The seconds that a scrape of each takes. They are scraped in turn.
pub fn scrape_times<const N: usize>(exporters: [Exporter; N]) -> [Spread; N] {
    let time = |exporter: Exporter| {
        let started = Instant::now();
        exporter.scrape();
        started.elapsed().as_secs_f64()
    };
    let (started, mut rounds) = (Instant::now(), vec![]);
    while rounds.len() < SCRAPES && started.elapsed() < SCRAPING_TIME {
        rounds.push(exporters.map(time));
    }
    std::array::from_fn(|index| rounds.iter().map(|round| round[index]).collect())
}
