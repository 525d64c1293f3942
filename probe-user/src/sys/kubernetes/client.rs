//! Makes the daemon's API client, from `--kubeconfig` or the pod's service account.

use std::cell::RefCell;
use std::net::Ipv6Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kube::config::KubeConfigOptions;
use kube::{Client, Config};

use super::{kubeconfig, token};
use crate::sys::kubelets::{self, KUBELETS};
use crate::sys::processes::ProcessScan;

/// The timeout of one request.
pub const TIMEOUT: Duration = Duration::from_secs(15);

/// The ways to the API server. A pod's is the `kubernetes` Service, which is gone just when this
/// node's Service rules are lost. So after each failure it and the kubelet's way take turns.
pub struct Ways {
    usual: Client,
    of_pod: Option<Config>,
    detour: RefCell<Option<Client>>,
}

pub struct Way {
    pub client: Client,
    is_detour: bool,
}

impl From<Client> for Ways {
    fn from(usual: Client) -> Self {
        Self {
            usual,
            of_pod: None,
            detour: RefCell::default(),
        }
    }
}

impl Ways {
    pub fn current(&self) -> Way {
        let detour = self.detour.borrow().clone();
        Way {
            is_detour: detour.is_some(),
            client: detour.unwrap_or_else(|| self.usual.clone()),
        }
    }

    pub async fn avoid(&self, failed: &Way) {
        let detour = match &self.of_pod {
            Some(config) if !failed.is_detour => as_the_kubelet_goes(config).await,
            _ => None,
        };
        self.detour.replace(detour);
    }
}

/// The server there must prove that it is the Service's, so the token goes to no other.
async fn as_the_kubelet_goes(of_pod: &Config) -> Option<Client> {
    let find = || {
        let running = ProcessScan::new(KUBELETS).running().ok()?;
        kubelets::api_server(kubelets::likeliest(&running)?)
    };
    let found = tokio::time::timeout(TIMEOUT, tokio::task::spawn_blocking(find));
    let (host, port) = found.await.ok()?.ok()??;
    let url = match host.parse::<Ipv6Addr>() {
        Ok(_) => format!("https://[{host}]:{port}"),
        Err(_) => format!("https://{host}:{port}"),
    };
    let mut config = of_pod.clone();
    config.tls_server_name = Some(of_pod.cluster_url.host()?.trim_matches(['[', ']']).into());
    config.cluster_url = url.parse().ok()?;
    token::client(config).ok()
}

/// Sends no request yet. `flag` is the option that needs the API server, and is named in errors.
pub async fn connect(flag: &str, kubeconfig: Option<&Path>) -> Result<Ways> {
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
    let of_pod = kubeconfig.is_none().then(|| config.clone());
    let usual = token::client(config).context("cannot use the Kubernetes credentials")?;
    Ok(Ways {
        of_pod,
        ..usual.into()
    })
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
