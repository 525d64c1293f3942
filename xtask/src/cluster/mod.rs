//! `cargo xtask cluster`: Kubernetes with real kubelets on this one machine, and the chart on it.

mod images;
mod nodes;

use std::time::Instant;

use anyhow::{Result, ensure};
use netvitals_lab::kube::{Cluster, Cni, ProxyMode};

use crate::{dist, root, test, tools};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    task: Option<Task>,
    /// How many nodes to start beside the control plane
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(..=20))]
    workers: u8,
    /// Leave out the stand-in for flannel, to install a network of your own
    #[arg(long)]
    no_cni: bool,
    /// kube-proxy's mode: iptables or nftables
    #[arg(long, value_name = "MODE", default_value = "iptables")]
    proxy_mode: ProxyMode,
    /// A value for the chart, as for helm; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Stage faults with real pods on a cluster of its own, and check what netvitals says
    Test {
        /// Run only the tests whose names hold one of these words
        words: Vec<String>,
    },
    #[command(flatten)]
    Node(nodes::Verb),
}

pub fn run(options: Options) -> Result<()> {
    match &options.task {
        Some(Task::Test { words }) => test::run_on_cluster(words),
        Some(Task::Node(verb)) => nodes::ask(verb),
        None => root::in_lab(
            || prepare().and_then(|()| dist::build()),
            || serve(&options),
        ),
    }
}

/// Installs the programs of a node, and packs the images of its pods.
pub fn install() -> Result<()> {
    tools::cluster_nodes()?;
    images::pack()
}

/// Installs everything that a cluster needs, except netvitals.
pub fn prepare() -> Result<()> {
    root::request("to make namespaces and run kubelets in them")?;
    tools::kubernetes()?;
    ensure!(
        tools::has_kubernetes(),
        "Kubernetes is missing; put micromamba on PATH to have it installed, or else these: {}",
        tools::KUBERNETES_PROGRAMS.join(" ")
    );
    install()
}

fn serve(options: &Options) -> Result<()> {
    let listener = nodes::listen()?;
    println!("Starting the control plane. Everything vanishes on Ctrl-C.");
    let started = Instant::now();
    let cni = if options.no_cni {
        Cni::None
    } else {
        Cni::StandIn
    };
    let cluster = Cluster::start_with(cni, options.proxy_mode);
    println!("Joining the workers, and installing the chart.");
    let workers = cluster.join_several(options.workers);
    if !options.no_cni {
        cluster.wait_for_dns();
    }
    cluster.install_chart(&options.set);
    println!("Up after {:.0?}:\n", started.elapsed());
    println!("{}", cluster.kubectl(&["get", "nodes", "--output=wide"]));

    println!("To use it, in another terminal:\n");
    let router = cluster.router().pid();
    for client in ["kubectl", "helm"] {
        println!(
            "  alias {client}='sudo nsenter --target={router} --net --mount --wd=. /run/cluster/{client}'"
        );
    }
    println!("  kubectl -n kube-system exec daemonset/netvitals -- netvitals check\n");
    println!("A shell on a node, whose logs are in /var/log:\n");
    for node in [cluster.control_plane()].into_iter().chain(&workers) {
        println!("{}", nodes::shell_on(node));
    }
    println!("\nTo change the nodes: cargo xtask cluster join, reboot NODE or leave NODE");
    if options.no_cni {
        println!(
            "\nNodes are Ready once /etc/cni/net.d holds a network. No image can be pulled; load one with\n\n  \
             sudo nsenter --target=PID --all ctr -n k8s.io images import - <image.tar"
        );
    }
    nodes::obey(&listener, &cluster, workers)
}
