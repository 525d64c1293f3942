//! The project's chores.

mod ebpf;

use std::path::Path;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Compile the kernel programs into the objects that are committed in probe-user/bpf
    BuildEbpf {
        /// Change nothing; lint the programs, and fail if a committed object is stale
        #[arg(long)]
        check: bool,
    },
}

fn main() -> Result<()> {
    match Chore::parse() {
        Chore::BuildEbpf { check: true } => ebpf::lint().and_then(|()| ebpf::check()),
        Chore::BuildEbpf { check: false } => ebpf::build(),
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask lies in the workspace")
}
