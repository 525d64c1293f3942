//! The flags of `serve` that concern the API server.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;

use super::flags::duration;
use crate::engine::board::Board;
use crate::engine::settings::Settings;
use crate::output::kubernetes::{FAILURE_TAINT, TaintPolicy, Writer};

#[derive(Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubernetesFlags {
    /// Write the node conditions OverlayRoutingFailed, PodNetworkSetupFailed and ServicesFailed, and Events
    #[arg(long, env = "NETVITALS_KUBERNETES", value_parser = BoolishValueParser::new())]
    kubernetes: bool,

    /// Taint the node netvitals/failed:NoSchedule while one of those conditions is true
    #[arg(long, env = "NETVITALS_TAINT", value_parser = BoolishValueParser::new())]
    taint: bool,

    /// Remove the taint with this key once routing is proven
    #[arg(long, env = "NETVITALS_STARTUP_TAINT", value_name = "KEY", value_parser = taint_key)]
    startup_taint: Option<String>,

    /// Wait a random time, up to this long, before going to the API server
    #[arg(long, env = "NETVITALS_KUBERNETES_JITTER", value_name = "TIME", value_parser = duration, default_value = "30s")]
    kubernetes_jitter: Duration,
}

impl KubernetesFlags {
    /// Checks the flags and credentials now, and returns the task that writes to the API server.
    /// Without `--kubernetes`, that task does nothing.
    pub async fn output(
        self,
        settings: &Settings,
    ) -> Result<impl AsyncFnOnce(Arc<Board>) -> Infallible + use<>> {
        let writer = self.writer(settings).await?;
        Ok(async move |board: Arc<Board>| match writer {
            Some(writer) => writer.run(&board).await,
            None => std::future::pending().await,
        })
    }

    async fn writer(self, settings: &Settings) -> Result<Option<Writer>> {
        if !self.kubernetes {
            let has_idle_credentials = settings.kubeconfig.is_some() && !settings.roster;
            let unused = self.taint || self.startup_taint.is_some() || has_idle_credentials;
            ensure!(
                !unused,
                "--taint, --startup-taint and --kubeconfig do nothing alone; add --kubernetes"
            );
            return Ok(None);
        }
        let taints = TaintPolicy {
            on_failure: self.taint,
            startup: self.startup_taint,
        };
        Writer::new(
            settings,
            settings.kubeconfig.as_deref(),
            taints,
            self.kubernetes_jitter,
        )
        .await
        .map(Some)
    }
}

fn taint_key(text: &str) -> Result<String, &'static str> {
    let allowed = |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
    if text.is_empty() || !text.chars().all(allowed) {
        Err("give the key alone, as example.com/unproven, with no value or effect")
    } else if text == FAILURE_TAINT {
        Err("that is the taint of --taint; choose another key")
    } else {
        Ok(text.into())
    }
}
