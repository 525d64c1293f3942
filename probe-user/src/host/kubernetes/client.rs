//! The credentials for the API server.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

/// For one request.
pub const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_KUBECONFIG_BYTES: u64 = 1 << 20;

/// Sends nothing. `flag` is the one that asks for the API server.
pub async fn connect(flag: &str, kubeconfig: Option<&Path>) -> Result<Client> {
    // Not `Config::infer`, which would pick up the administrator's ~/.kube/config.
    let mut config = match kubeconfig {
            Some(path) => from_file(path)
                .await
                .map_err(|error| anyhow!("cannot use --kubeconfig {}: {error}", path.display()))?,
            None => Config::incluster().map_err(|error| {
                anyhow!("{flag} has no credentials ({error}); run in a pod with a service account, or give --kubeconfig")
            })?,
        };
    // Retries are paced by the caller.
    config.default_retry = false;
    Client::try_from(config)
        .map_err(|error| anyhow!("cannot use the Kubernetes credentials: {error}"))
}

async fn from_file(path: &Path) -> Result<Config> {
    // The client would read a device or a pipe without end.
    let file = path.metadata()?;
    ensure!(
        file.is_file() && file.len() <= MAX_KUBECONFIG_BYTES,
        "it is not a file of at most 1 MiB"
    );
    // The parser's own message quotes the file, and so perhaps a token.
    let kubeconfig = Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::ReadConfig(error, _) => anyhow!(error),
        _ => anyhow!("it is not a kubeconfig; `kubectl config view --kubeconfig FILE` says where it goes wrong"),
    })?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // The client would run it as root, and stall the thread that answers scrapes while it waits.
    ensure!(
        config.auth_info.exec.is_none() && config.auth_info.auth_provider.is_none(),
        "netvitals runs no credential plugin; use a token or a client certificate"
    );
    Ok(config)
}
