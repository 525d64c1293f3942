//! Lets a node join, reboot or leave. The process that holds the cluster does it, when asked over a
//! Unix socket.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use netvitals_lab::kube::{Cluster, KubeNode};
use serde::{Deserialize, Serialize};

use crate::root;
use crate::shell::workspace;

#[derive(clap::Subcommand, Serialize, Deserialize)]
pub enum Verb {
    /// Add a worker to the running cluster
    Join,
    /// Cut a worker's power, and start it again
    Reboot {
        /// As in `kubectl get nodes`
        node: String,
        /// How long it stays off
        #[arg(long, default_value_t = 10)]
        seconds: u64,
    },
    /// Drain a worker, delete its Node, and remove its machine
    Leave {
        /// As in `kubectl get nodes`
        node: String,
    },
}

fn socket() -> PathBuf {
    workspace().join("target/cluster/socket")
}

pub fn ask(verb: &Verb) -> Result<()> {
    let ask = || {
        let stream = UnixStream::connect(socket())
            .context("no cluster runs; start one with `cargo xtask cluster`")?;
        serde_json::to_writer(&stream, verb)?;
        stream.shutdown(Shutdown::Write)?;
        let answer: Result<String, String> =
            serde_json::from_reader(&stream).context("the cluster has ended")?;
        println!("{}", answer.map_err(|why| anyhow!(why))?);
        Ok(())
    };
    // Only root may write to the socket. No netvitals binary is needed.
    root::in_lab(|| Ok(env::current_exe()?), ask)
}

pub fn listen() -> Result<UnixListener> {
    ensure!(
        UnixStream::connect(socket()).is_err(),
        "a cluster of this checkout runs already"
    );
    match fs::remove_file(socket()) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => UnixListener::bind(socket()).with_context(|| socket().display().to_string()),
    }
}

/// Carries out one verb at a time, until the process ends.
pub fn obey(listener: &UnixListener, cluster: &Cluster, workers: Vec<KubeNode>) -> Result<()> {
    let mut workers = BTreeMap::from_iter(workers.into_iter().map(|it| (it.name().into(), it)));
    for stream in listener.incoming() {
        let mut stream = stream?;
        let Ok(verb) = serde_json::from_reader(Read::take(&stream, 4096)) else {
            continue;
        };
        // The lab panics when a step fails, and the cluster should outlast that.
        let outcome = catch_unwind(AssertUnwindSafe(|| carry_out(verb, cluster, &mut workers)));
        let outcome =
            outcome.unwrap_or_else(|_| bail!("it failed; the cluster's terminal says why"));
        let answer = serde_json::to_vec(&outcome.map_err(|error| error.to_string()))?;
        // Whoever asked may have stopped waiting.
        let _ = stream.write_all(&answer);
    }
    Ok(())
}

fn carry_out(
    verb: Verb,
    cluster: &Cluster,
    workers: &mut BTreeMap<String, KubeNode>,
) -> Result<String> {
    let unknown = |name: &str| anyhow!("no worker is named {name}; see `kubectl get nodes`");
    match verb {
        Verb::Join => {
            let node = cluster.join();
            let answer = format!("{} has joined:\n{}", node.name(), shell_on(&node));
            workers.insert(node.name().into(), node);
            Ok(answer)
        }
        Verb::Reboot {
            node: name,
            seconds,
        } => {
            let node = workers.get(&name).ok_or_else(|| unknown(&name))?;
            node.reboot(Duration::from_secs(seconds));
            Ok(format!("{name} has started again"))
        }
        Verb::Leave { node: name } => {
            cluster.remove(workers.remove(&name).ok_or_else(|| unknown(&name))?);
            Ok(format!("{name} has left"))
        }
    }
}

pub fn shell_on(node: &KubeNode) -> String {
    let (pid, name) = (node.pid(), node.name());
    format!("  sudo nsenter --target={pid} --all bash   # {name}")
}
