//! `cargo xtask bench`: what netvitals costs, beside the alternatives.
//!
//! Each part prints a section of Markdown, and docs/performance.md has the figures. The first
//! comment of each file gives its method.
//!
//! | Part | Work | Target |
//! |---|---|---|
//! | `overhead` | 64-byte UDP between pods, on a healthy node | At most 0.3% added, and 1/100 of what bpftrace adds |
//! | `overhead` | The same, while a fault is looked into | At most 1% |
//! | `overhead`, `direct-routes` | Other traffic, and direct routes | At most 0.3% |
//! | `overhead` | A refused connect that is not to etcd | At most 2% |
//! | `overhead` | A pod's connect and close; its DNS query | At most 2%; 1% |
//! | `tcp` | Bulk TCP, with a daemon on both ends | At least 99.7% of the throughput |
//! | `cni` | A CNI ADD; other syscalls, with a pod each second | At most 2% added to each |
//! | `storms` | A storm of drops, connects or execs | No event for each, under 2% of a core, findings still right |
//! | `rest` | The daemon and the witness, at rest | No more CPU than node_exporter, and half the CPU and memory of it and blackbox_exporter; 16 MiB, 48 MiB at start, 300 series |
//! | `commands` | `check` and `peers` on a healthy node | 5 s, and 2 s |
//! | `services` | 10,000 Services, 50,000 endpoints, a full conntrack table | The check takes 0.2% of a core and 8 MiB, and names a fault within the hold and 5 s |
//! | `services` | The same, with 5,000 peers and a pod each second | The daemon takes 0.5% of a core and 24 MiB, with 300 series |
//! | `kernel-memory` | Maps on 128 CPUs | Within the chart's memory limit, together with the daemon |
//! | `peers` | 5,000 peers, healthy or all lost | 1% of a core, 32 MiB, 600 series, 50 probes a second, a faster scrape than node_exporter's |
//! | `peers` | 50,000 peers | At most linear growth; past the limit, a counter and a log line |
//! | `churn` | 5,000 peers, with a pod each second | 0.5% of a core, 16 MiB |
//! | `churn` | 50,000 peers, and 200,000 other routes | 5% of a core, 128 MiB; 256 MiB with `netvitals peers` beside it |
//! | `detection` | From fault to finding, among 5,000 peers | 20 s, or 5 s where the node's own state proves it |
//! | `why` | One connection, beside 100,000 packets a second and 50,000 rules | 1 s if it is accepted, 4 s if it is silent |
//! | `api-server` | `fleet` for 5,000 nodes, through a stand-in for the API server | 10 s, 100 MiB |
//! | `incident` | 200 nodes, 40% without a subnet file | Exactly those are flagged |

mod api_server;
mod blackbox;
mod bpf;
mod churn;
mod commands;
mod daemon;
mod fleet;
mod floor;
mod incident;
mod kernel_memory;
mod observer;
mod overhead;
mod peers;
mod ratio;
mod rest;
mod services;
mod storms;
mod table;
mod tracepoints;
mod why;
mod workload;

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;

use self::observer::Observer;
use crate::root;
use crate::tools::{self, debian};

#[derive(clap::Args)]
pub struct Options {
    /// Run only these parts
    parts: Vec<Part>,
    /// How many times `fleet` is timed
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// For how many seconds each comparison runs, and the daemon's CPU time is watched
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    seconds: u16,
    /// The size of the cluster in the incident, and of the one that `fleet` asks
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(5..=255))]
    nodes: u16,
    /// Compare only these
    #[arg(long, value_delimiter = ',')]
    observers: Vec<Observer>,
    /// Measure this program rather than a fresh release build
    #[arg(long)]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// Time added to a packet, a syscall, a connect and an exec
    Overhead,
    /// Time added to a packet where there is no tunnel
    DirectRoutes,
    /// Bulk TCP between pods
    Tcp,
    /// Time added to a CNI ADD, and to other syscalls meanwhile
    Cni,
    /// Storms of drops, connects and execs
    Storms,
    /// Start-up, CPU, memory and scrape on a quiet node
    Rest,
    /// How long each command and each HTTP route takes on a healthy node
    Commands,
    /// The `services` check among 10,000 Services
    Services,
    /// Maps and programs, here and on 128 CPUs
    KernelMemory,
    /// 5,000 and 50,000 peers, healthy and all lost
    Peers,
    /// The same peers, while pods and other routes come and go
    Churn,
    /// From fault to finding, among 5,000 peers
    Detection,
    /// How long `why` takes, on a quiet node and on a busy one
    Why,
    /// Many nodes, 40% of them without a subnet file, scraped by Prometheus
    Incident,
    /// `fleet` on 5,000 saved reports
    FleetMerge,
    /// `fleet` on many real daemons
    FleetCollect,
    /// `fleet` on 5,000 nodes, through a stand-in for the API server
    ApiServer,
}

pub fn run(options: Options) -> Result<()> {
    let prepare = || {
        tools::lab()?;
        debian::install(&["bpftrace", "curl", "jq", "tcpdump", "time"])?;
        debian::server("prometheus", "prometheus")?;
        debian::server("prometheus-node-exporter", "prometheus-node-exporter")?;
        debian::server(
            "prometheus-blackbox-exporter",
            "prometheus-blackbox-exporter",
        )?;
        crate::shell::given_or_release_build(&options.binary)
    };
    root::in_lab(prepare, || {
        println!("{}", machine()?);
        let parts = match &options.parts[..] {
            [] => Part::value_variants(),
            chosen => chosen,
        };
        parts.iter().try_for_each(|part| part.run(&options))
    })
}

impl Options {
    fn observers(&self) -> impl Iterator<Item = Observer> {
        let all = Observer::value_variants().iter().copied();
        all.filter(|it| self.observers.is_empty() || self.observers.contains(it))
    }
}

impl Part {
    fn run(self, options: &Options) -> Result<()> {
        let started = Instant::now();
        match self {
            Self::Overhead => overhead::operations(options),
            Self::DirectRoutes => overhead::direct_routes(options),
            Self::Tcp => overhead::tcp(options),
            Self::Cni => overhead::cni(options),
            Self::Storms => storms::run(options),
            Self::Rest => rest::run(options),
            Self::Commands => commands::run(),
            Self::Services => services::run(options),
            Self::KernelMemory => kernel_memory::run(),
            Self::Peers => peers::scale(options),
            Self::Churn => churn::run(options),
            Self::Detection => peers::detection(),
            Self::Why => why::run(),
            Self::Incident => incident::run(options),
            Self::FleetMerge => fleet::merge(options),
            Self::FleetCollect => fleet::collect(options),
            Self::ApiServer => fleet::through_the_api_server(),
        }?;
        eprintln!("({self:?} took {:.0?})", started.elapsed());
        Ok(())
    }
}

fn machine() -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
        .map_or(std::env::consts::ARCH, |(_, model)| model);
    let load = fs::read_to_string("/proc/loadavg")?;
    Ok(format!(
        "Measured on {} cores of {model} with Linux {}. The load average was {} at the start.",
        std::thread::available_parallelism()?,
        rustix::system::uname().release().to_string_lossy(),
        load.split(' ').next().unwrap_or_default(),
    ))
}
