//! Finding the netvitals binary, and running it on a node.

use std::path::PathBuf;
use std::process::{self, Command};
use std::{env, fs};

use crate::{Host, Outcome, Process};

/// The program under test: `NETVITALS_BINARY`, or else the one built beside this program.
pub fn binary() -> PathBuf {
    let path = env::var_os("NETVITALS_BINARY").map_or_else(built_binary, PathBuf::from);
    let path = fs::canonicalize(&path).unwrap_or_else(|error| {
        panic!(
            "{}: {error}; run `cargo build`, or set NETVITALS_BINARY",
            path.display()
        )
    });
    // Nodes mount their own folders over these.
    if ["/run", "/opt", "/var/lib"]
        .iter()
        .any(|hidden| path.starts_with(hidden))
    {
        return format!("/proc/{}/root{}", process::id(), path.display()).into();
    }
    path
}

fn built_binary() -> PathBuf {
    let mut folder = env::current_exe().expect("/proc is mounted");
    folder.pop();
    if folder.ends_with("deps") {
        folder.pop();
    }
    folder.join("netvitals")
}

impl Host {
    /// The netvitals command with `arguments`, without a boot grace unless they set one.
    pub fn netvitals(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.args(arguments).env("NETVITALS_BOOT_GRACE", "0s");
        command
    }

    /// Runs netvitals to its end.
    #[track_caller]
    pub fn run_netvitals(&self, arguments: &[&str]) -> Outcome {
        Process::spawn(&mut self.netvitals(arguments)).wait()
    }
}
