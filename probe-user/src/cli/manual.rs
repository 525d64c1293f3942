//! `netvitals completions` and `netvitals manual`: help for shells and for man(1).

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, stdout};

pub fn print_completions(shell: Shell) -> Result<ExitCode> {
    // Generate into a buffer, since the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "netvitals", &mut script);
    stdout::print(String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

pub fn write_pages(folder: &Path) -> Result<ExitCode> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .with_context(|| format!("cannot write manual pages to {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
