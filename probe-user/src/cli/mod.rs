//! The command line: one module for each command.
//!
//! It reads flags, joins the layers below and prints. It judges nothing, and only `main` is public.

#[cfg(target_os = "linux")]
mod check;
mod daemon_client;
#[cfg(target_os = "linux")]
mod doctor;
#[cfg(target_os = "linux")]
mod evidence_file;
#[cfg(target_os = "linux")]
mod exec_session;
mod explain;
mod flags;
mod fleet;
mod history;
#[cfg(target_os = "linux")]
mod interrupt;
#[cfg_attr(not(feature = "kubernetes"), path = "no_kubernetes.rs")]
#[cfg(target_os = "linux")]
mod kubernetes;
#[cfg(target_os = "linux")]
mod local_daemon;
mod log;
mod manual;
#[cfg(target_os = "linux")]
mod monitor;
mod no_proxy;
#[cfg(target_os = "linux")]
mod peers;
mod plugin;
#[cfg(target_os = "linux")]
mod record;
mod replay;
#[cfg(target_os = "linux")]
mod roster;
mod saved;
mod schema;
#[cfg(target_os = "linux")]
mod serve;
mod stderr;
mod stdout;
#[cfg(target_os = "linux")]
mod top;
#[cfg(target_os = "linux")]
mod trace;
mod verdict;
mod why;
mod window;
#[cfg(target_os = "linux")]
mod witness;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::base::text::printable;

/// The exit status for "could not look", and for bad usage.
const NO_VERDICT: u8 = 2;

const EXAMPLES: &str = "\
For a whole cluster, with a kubeconfig:
  netvitals fleet                    which nodes are at fault, and why?

As root on one node:
  netvitals check                    is something broken, and why? (10 to 35 s)
  netvitals explain tunnel_blocked   what a cause means, and how to fix it
  netvitals why shop/cart db:5432    where does this pod's connection end?
  netvitals peers 10.244.7.12        does the way to this pod or host work?
  netvitals history                  what went wrong before you arrived
  netvitals trace --kind miss,drop   watch packets being lost

Each --some-flag also reads the variable NETVITALS_SOME_FLAG.";

/// Says why a Kubernetes node's network is broken: overlay routing, pod setup or etcd.
#[derive(Parser)]
#[command(name = "netvitals", version, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// error, warn, info or debug [default: info for serve and roster, else error]
    #[arg(long, global = true, env = "NETVITALS_LOG_LEVEL", value_name = "LEVEL")]
    #[arg(help_heading = "Logging")]
    log_level: Option<LevelFilter>,
}

#[derive(Subcommand)]
enum Command {
    /// Watch this node for a few seconds, and say what is wrong
    #[command(after_help = check::EXAMPLES)]
    #[cfg(target_os = "linux")]
    Check(check::Flags),
    /// Follow one connection of a pod, and say where it ends
    #[command(after_help = why::EXAMPLES)]
    Why(why::Flags),
    /// List the overlay's peers, or test the way to one step by step
    #[command(after_help = peers::EXAMPLES)]
    #[cfg(target_os = "linux")]
    Peers(peers::Flags),
    /// Show checks, findings, peers and running CNI calls, live
    #[cfg(target_os = "linux")]
    Top(top::Flags),
    /// Stream overlay traffic, misses, drops, etcd connects and CNI calls
    #[command(after_help = trace::EXAMPLES)]
    #[cfg(target_os = "linux")]
    Trace(trace::Flags),
    /// Show the daemon's recent findings, with the events around them
    History(history::Flags),
    /// Merge every node's report into one incident for each fault; runs anywhere
    #[command(after_help = fleet::EXAMPLES)]
    Fleet(fleet::Flags),
    /// Print the report that a recording holds; needs no rights
    #[command(after_help = replay::EXAMPLES)]
    Replay(replay::Flags),
    /// Say what a cause means, how to confirm it and how to fix it
    Explain(explain::Flags),
    /// Run the daemon: metrics and findings over HTTP
    #[cfg(target_os = "linux")]
    Serve(serve::Flags),
    /// Follow the cluster's Nodes and witnesses, and publish them for the daemons
    #[cfg(target_os = "linux")]
    Roster(roster::Flags),
    /// Run the witness, in an ordinary pod: it lets the daemons prove the way between pods
    #[cfg(target_os = "linux")]
    Witness,
    /// Say whether netvitals can see everything here, and what to do if not
    #[cfg(target_os = "linux")]
    Doctor(doctor::Flags),
    /// Print the JSON Schema of an output
    Schema { document: schema::Document },
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Manual { folder: std::path::PathBuf },
}

/// Runs the `netvitals` command with this process's arguments.
pub fn main() -> ExitCode {
    no_proxy::drop_unusable_entries();
    let cli = match adjust(Cli::command())
        .try_get_matches_from(plugin::with_implied_command(std::env::args_os().collect()))
        .and_then(|it| Cli::from_arg_matches(&it))
    {
        Ok(cli) => cli,
        Err(error) => return refuse(&error),
    };
    #[cfg(target_os = "linux")]
    if matches!(cli.command, Command::Serve(_)) {
        crate::sys::memory::use_one_heap();
    }
    let usual = match cli.command {
        #[cfg(target_os = "linux")]
        Command::Serve(_) | Command::Witness | Command::Roster(_) => LevelFilter::INFO,
        _ => LevelFilter::ERROR,
    };
    if let Err(error) = log::start(cli.log_level.unwrap_or(usual)) {
        return fail(&format!("cannot start the log: {error}"));
    }
    let outcome = match cli.command {
        #[cfg(target_os = "linux")]
        Command::Check(flags) => check::run(flags),
        #[cfg(target_os = "linux")]
        Command::Peers(flags) => peers::run(flags),
        #[cfg(target_os = "linux")]
        Command::Top(flags) => top::run(flags),
        #[cfg(target_os = "linux")]
        Command::Trace(flags) => trace::run(flags),
        #[cfg(target_os = "linux")]
        Command::Witness => witness::run(),
        Command::Why(flags) => why::run(flags),
        Command::History(flags) => history::run(flags),
        Command::Fleet(flags) => fleet::run(flags),
        Command::Replay(flags) => replay::run(flags),
        Command::Explain(flags) => explain::run(flags),
        Command::Schema { document } => schema::print(document),
        #[cfg(target_os = "linux")]
        Command::Serve(flags) => serve::run(flags),
        #[cfg(target_os = "linux")]
        Command::Roster(flags) => roster::run(flags),
        #[cfg(target_os = "linux")]
        Command::Doctor(flags) => doctor::run(flags),
        Command::Completions { shell } => manual::print_completions(shell),
        Command::Manual { folder } => manual::write_pages(&folder),
    };
    log::flush();
    outcome.unwrap_or_else(|error| fail(&format!("{error:#}")))
}

fn adjust(command: clap::Command) -> clap::Command {
    command
        .mut_args(with_variable_rules)
        .mut_subcommands(adjust)
}

/// The variables follow one rule, which the help states once. An empty variable counts as unset, since
/// that is what a template or an environment file makes of a value that was left out.
fn with_variable_rules(flag: clap::Arg) -> clap::Arg {
    let takes_a_value = flag.get_action().takes_values();
    let flag = flag.ignore_case(takes_a_value);
    let value = flag.get_env().and_then(std::env::var_os);
    if value.is_some_and(|value| value.is_empty()) {
        flag.env(None)
    } else {
        flag.hide_env(true)
    }
}

/// Prints help in full, and a usage error as one line.
fn refuse(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let parts = text
        .split("\n\n")
        .filter(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    let parts: Vec<_> = parts
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    fail(&format!(
        "{}; see --help",
        parts.join("; ").trim_start_matches("error: ")
    ))
}

fn fail(message: &str) -> ExitCode {
    stderr::remark(format!("netvitals: {}", printable(message, 4000)));
    ExitCode::from(NO_VERDICT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_reads_the_variable_of_its_name() {
        let cli = Cli::command();
        let commands = cli.get_subcommands().chain([&cli]);
        for flag in commands.flat_map(clap::Command::get_opts) {
            let name = flag.get_long().unwrap().replace('-', "_").to_uppercase();
            assert_eq!(flag.get_env(), Some(format!("NETVITALS_{name}").as_ref()));
        }
    }
}
