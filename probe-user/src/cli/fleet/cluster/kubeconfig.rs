//! Finds the cluster, the proxy and the credentials as kubectl does, where our client would differ.

use std::env;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use hyper::Uri;
use kube::Config;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::credential_plugin;
use crate::base::text::some_of;
use crate::sys::kubernetes::read;

pub async fn load(given: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let mut paths = given.map_or_else(usual_paths, |path| vec![path.into()]);
    // Only a file that is named by the flag must exist.
    let searched = some_of(paths.iter().map(|it| it.display()));
    paths.retain(|path| given.is_some() || path.exists());
    if paths.is_empty() {
        let in_a_pod = Config::incluster().ok().filter(|_| context.is_none());
        return in_a_pod.with_context(|| {
            format!("there is no kubeconfig at {searched}; give --kubeconfig, or --from")
        });
    }
    let mut merged = Kubeconfig::default();
    for path in &paths {
        let file =
            read(path).with_context(|| format!("cannot read the kubeconfig {}", path.display()))?;
        merged = merged.merge(file)?;
    }

    let names = some_of(merged.contexts.iter().map(|it| &it.name));
    let names = if names.is_empty() { "none" } else { &names };
    let Some(name) = context.map(String::from).or(merged.current_context.clone()) else {
        bail!("the kubeconfig {searched} has no current context; give --context (it has {names})");
    };
    let chosen = merged
        .contexts
        .iter()
        .find(|it| it.name == name)
        .and_then(|it| it.context.as_ref());
    let chosen = chosen.with_context(|| {
        format!("the kubeconfig {searched} has no context {name} (it has {names})")
    })?;
    let cluster = merged.clusters.iter().find(|it| it.name == chosen.cluster);
    let own_proxy = cluster.and_then(|it| it.cluster.as_ref()?.proxy_url.clone());

    let options = KubeConfigOptions {
        context: Some(name.clone()),
        ..KubeConfigOptions::default()
    };
    let unusable = || format!("cannot use the context {name}");
    let config = Config::from_custom_kubeconfig(merged, &options).await;
    let mut config = config.map_err(|error| anyhow!("{}: {}", unusable(), with_cause(error)))?;
    config.proxy_url = proxy(own_proxy, &config).with_context(unusable)?;
    if config.cluster_url.scheme_str() == Some("https") {
        log_in(&mut config.auth_info).with_context(unusable)?;
    } else {
        config.auth_info = AuthInfo::default();
    }
    Ok(config)
}

fn usual_paths() -> Vec<PathBuf> {
    match env::var_os("KUBECONFIG").filter(|it| !it.is_empty()) {
        Some(list) => env::split_paths(&list)
            .filter(|it| !it.as_os_str().is_empty())
            .collect(),
        None => vec![env::home_dir().unwrap_or_default().join(".kube/config")],
    }
}

fn with_cause(error: KubeconfigError) -> String {
    let (message, cause) = (error.to_string(), anyhow!(error).root_cause().to_string());
    if message.contains(&cause) {
        message
    } else {
        format!("{message}: {cause}")
    }
}

/// The proxy to use. The kubeconfig's proxy ignores `NO_PROXY`, and the environment's is never used
/// for loopback.
fn proxy(own: Option<String>, config: &Config) -> Result<Option<Uri>> {
    let host = config
        .cluster_url
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    let is_for_it = !is_loopback && config.cluster_url.scheme_str() == Some("https");
    let inherited = config
        .proxy_url
        .as_ref()
        .filter(|_| is_for_it)
        .map(Uri::to_string);
    let with_scheme = |url: String| {
        if url.contains("://") {
            url
        } else {
            format!("http://{url}")
        }
    };
    let url = own.or(inherited).map(with_scheme);
    url.map(|it| it.parse().context("its proxy is not a URL"))
        .transpose()
}

fn log_in(user: &mut AuthInfo) -> Result<()> {
    let has_token = user.token.is_some() || user.token_file.is_some();
    let has_certificate =
        user.client_certificate.is_some() || user.client_certificate_data.is_some();
    match user.exec.take() {
        Some(plugin) if !has_token && user.username.is_none() && !has_certificate => {
            credential_plugin::run(&plugin, user)
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const FILE: &str = "current-context: old
contexts: [{name: lab, context: {cluster: lab, user: me}}]
clusters: [{name: lab, cluster: {server: 'https://192.0.2.1', certificate-authority: '', proxy-url: 'proxy:3128'}}]
current-context: lab
users:
- name: me
  user: ";

    async fn load_with(user: &str) -> Result<Config> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(
            folder.path().join("config"),
            format!("\u{feff}{FILE}{user}").replace('\n', "\r\n"),
        )
        .unwrap();
        load(Some(&folder.path().join("config")), None).await
    }

    #[tokio::test]
    async fn a_file_that_kubectl_takes_is_taken() {
        let config = load_with("{token: '', tokenFile: token}").await.unwrap();
        let (token, file) = (config.auth_info.token, config.auth_info.token_file.unwrap());
        assert!(token.is_none() && file.starts_with('/') && file.ends_with("/token"));
        assert_eq!(config.proxy_url.unwrap(), "http://proxy:3128/");
    }

    #[tokio::test]
    async fn an_error_names_its_cause_and_no_secret() {
        for (user, cause) in [
            ("{token: [secret", "not a kubeconfig"),
            (
                "{exec: {command: ./absent, installHint: ask for it}}",
                "not installed; ask for it",
            ),
            (
                "{exec: {command: echo, args: [secret]}}",
                "printed no ExecCredential",
            ),
            (
                "{exec: {command: sh, args: [-c, 'echo secret; exit 3']}}",
                "exit status: 3",
            ),
        ] {
            let error = format!("{:#}", load_with(user).await.unwrap_err());
            assert!(
                error.contains(cause) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
