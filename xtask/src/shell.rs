//! Running other programs, with errors that say which one failed.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask lies in the workspace")
}

pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(workspace());
    // These describe xtask, and build scripts that watch them would be run again and again.
    remove_variables(&mut command, &["CARGO_PKG_", "CARGO_MANIFEST_"]);
    command
}

/// Keeps from `command` each of our variables whose name starts with one of `prefixes`.
pub fn remove_variables(command: &mut Command, prefixes: &[&str]) {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if prefixes.iter().any(|prefix| text.starts_with(prefix)) {
            command.env_remove(&name);
        }
    }
}

pub trait Run {
    /// Runs with the output on our own.
    fn run(&mut self) -> Result<()>;
    /// Runs silently, and returns the standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let words = words(self);
        let status = self
            .status()
            .with_context(|| format!("cannot start {words}"))?;
        ensure!(status.success(), "{words} ended with {status}");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let words = words(self);
        let output = self
            .stdin(Stdio::null())
            .output()
            .with_context(|| format!("cannot start {words}"))?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{words} ended with {}:\n{errors}",
            output.status
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// The command as a person would have typed it, without its folder and environment.
fn words(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words = program.into_iter().chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    format!("`{}`", words.join(" "))
}

/// Builds netvitals with optimisation, and returns its path.
pub fn release_build() -> Result<PathBuf> {
    cargo().args(["build", "--release", "--locked"]).run()?;
    Ok(workspace().join("target/release/netvitals"))
}

/// The program that `--binary` names, or else a fresh release build.
pub fn given_or_release_build(given: &Option<PathBuf>) -> Result<PathBuf> {
    given.clone().map_or_else(release_build, Ok)
}
