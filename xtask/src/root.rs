//! Running single steps as root, so that cargo itself never has to.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::tools;

/// Set in the second run of a task, which has everything that the first prepared.
const PREPARED: &str = "XTASK_PREPARED";

/// Asks for the password now, and says `why`, rather than in the middle of a build.
pub fn request(why: &str) -> Result<()> {
    if !is_root() {
        eprintln!("Root is needed {why}; asking sudo.");
        let granted = Command::new("sudo")
            .arg("true")
            .status()
            .is_ok_and(|end| end.success());
        ensure!(
            granted,
            "root is needed {why}; run this as root, or as a user who may use sudo"
        );
    }
    Ok(())
}

/// The words that make the command after them run as root, with our tools on its path.
pub fn prefix() -> Vec<OsString> {
    let mut path = OsString::from("PATH=");
    path.push(tools::search_path());
    let sudo: &[_] = if is_root() {
        &[]
    } else {
        &["sudo", "--preserve-env"]
    };
    sudo.iter()
        .chain(&["env"])
        .map(OsString::from)
        .chain([path])
        .collect()
}

pub fn command(program: impl AsRef<OsStr>) -> Command {
    let prefix = prefix();
    let mut command = Command::new(&prefix[0]);
    command.args(&prefix[1..]).arg(program);
    command
}

/// Runs `prepare`, which returns a netvitals binary, as this user, and then `task` as root.
pub fn in_lab(
    prepare: impl FnOnce() -> Result<PathBuf>,
    task: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if env::var_os(PREPARED).is_some() {
        return task();
    }
    request("to make network namespaces and load kernel programs")?;
    let binary = prepare()?;
    let error = command(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(PREPARED, "1")
        .env("NETVITALS_BINARY", binary)
        .exec();
    Err(error).context("cannot continue as root")
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
