//! Makes the daemon's API client, from `--kubeconfig` or the pod's service account.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kube::config::KubeConfigOptions;
use kube::{Client, Config};

use super::{kubeconfig, token};

/// The timeout of one request.
pub const TIMEOUT: Duration = Duration::from_secs(15);

/// Sends no request yet. `flag` is the option that needs the API server, and is named in errors.
pub async fn connect(flag: &str, kubeconfig: Option<&Path>) -> Result<Client> {
    // Not `Config::infer`, which would pick up the administrator's ~/.kube/config.
    let mut config = match kubeconfig {
        Some(path) => from_file(path)
            .await
            .map_err(|error| anyhow!("cannot use --kubeconfig {}: {error}", path.display()))?,
        None => Config::incluster().map_err(|error| {
            let remedy = "run in a pod with a service account, or give --kubeconfig";
            anyhow!("{flag} has no credentials ({error}); {remedy}")
        })?,
    };
    // Retries are paced by the caller.
    config.default_retry = false;
    token::client(config).context("cannot use the Kubernetes credentials")
}

async fn from_file(path: &Path) -> Result<Config> {
    // Opening a pipe would block forever.
    ensure!(path.metadata()?.is_file(), "it is not a file");
    let kubeconfig = kubeconfig::read(path)?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // The client would run a credential plugin as root, and stall the thread that answers scrapes while it waits.
    ensure!(
        config.auth_info.exec.is_none() && config.auth_info.auth_provider.is_none(),
        "netvitals runs no credential plugin; use a token or a client certificate"
    );
    Ok(config)
}
