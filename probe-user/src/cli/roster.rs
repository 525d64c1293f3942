//! `netvitals roster`: the watcher.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::roster::{Place, live};

#[derive(Args)]
pub struct Flags {
    /// The ConfigMap to write. It must exist, and so must NAME-changes
    #[arg(long, env = "NETVITALS_PUBLISH_TO", value_name = "NAMESPACE/NAME")]
    publish_to: Place,

    /// The labels of the witness pods, in that namespace
    #[arg(long, env = "NETVITALS_WITNESS_SELECTOR", value_name = "LABELS")]
    #[arg(default_value = "app.kubernetes.io/component=witness")]
    witness_selector: String,

    /// Credentials for the API server [default: the pod's service account]
    #[arg(long, env = "NETVITALS_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let (kubeconfig, place) = (flags.kubeconfig.as_deref(), &flags.publish_to);
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            // A container's first process is spared every signal that it does not handle.
            let mut terminate = signal(SignalKind::terminate())?;
            let mut interrupt = signal(SignalKind::interrupt())?;
            info!("netvitals {} publishes {place}", env!("CARGO_PKG_VERSION"));
            tokio::select! {
                outcome = live::publish(kubeconfig, place, &flags.witness_selector) => match outcome? {},
                _ = terminate.recv() => info!("stopping on SIGTERM"),
                _ = interrupt.recv() => info!("stopping on SIGINT"),
            }
            Ok(ExitCode::SUCCESS)
        })
}
