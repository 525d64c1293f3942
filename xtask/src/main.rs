//! The project's chores.

mod architecture;
mod bench;
mod cluster;
mod demo;
mod dist;
mod ebpf;
mod fuzz;
mod release;
mod root;
mod root_folder;
mod shell;
mod soak;
mod test;
mod tools;
mod vm;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Watch netvitals find four faults in a cluster of network namespaces
    Demo(demo::Options),
    /// Run the lints and the tests of CI, after installing what they need
    Test(test::Options),
    /// Start a Kubernetes cluster with real kubelets and the chart on it, change its nodes, or run its tests
    Cluster(cluster::Options),
    /// Compile the kernel programs into the objects that are committed in probe-user/bpf
    BuildEbpf {
        /// Change nothing; lint the programs, and fail if a committed object is stale
        #[arg(long)]
        check: bool,
    },
    /// Make the binaries, packages, image, chart and kubectl plugin in target/dist
    Dist(dist::Options),
    /// Run all the other tests, which take hours, and check the files of a release
    Release(release::Options),
    /// Run the end-to-end tests on Debian's 5.10, 6.1 and 6.12 kernels and on arm64, in QEMU
    Vm(vm::Options),
    /// Put one daemon through a long run of random faults, repairs and pod churn
    Soak(soak::Options),
    /// Measure what netvitals costs, beside the alternatives, and print it as Markdown
    Bench(bench::Options),
    /// Fuzz the parsers
    Fuzz(fuzz::Options),
}

fn main() -> ExitCode {
    match run(Chore::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(chore: Chore) -> Result<()> {
    match chore {
        Chore::Demo(options) => demo::run(options),
        Chore::Test(options) => test::run(options),
        Chore::Cluster(options) => cluster::run(options),
        Chore::BuildEbpf { check: true } => ebpf::lint().and_then(|()| ebpf::check()),
        Chore::BuildEbpf { check: false } => ebpf::build(),
        Chore::Dist(options) => dist::run(options),
        Chore::Release(options) => release::run(options),
        Chore::Vm(options) => vm::run(options),
        Chore::Soak(options) => soak::run(options),
        Chore::Bench(options) => bench::run(options),
        Chore::Fuzz(options) => fuzz::run(options),
    }
}
