//! The names under which a kubelet runs, and the API server that it dials.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::processes::{self, Process, flag};
use super::root::HostRoot;
use super::{go_proxy, http};

pub const MAX_FILE_BYTES: u64 = 1 << 20;
const USUAL_KUBECONFIGS: [&str; 3] = [
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/kubelet/kubeconfig",
];

/// Processes that are or embed the kubelet, in order of preference.
pub const KUBELETS: [&str; 7] = [
    "kubelet",
    "kubelite",
    "k3s-server",
    "k3s-agent",
    "k3s",
    "microshift",
    "rke2",
];

/// Whether a kubelet of this name may also run an API server in the same process.
pub fn may_embed_api_server(name: &str) -> bool {
    KUBELETS.contains(&name) && !matches!(name, "kubelet" | "k3s-agent")
}

#[derive(Deserialize)]
struct Kubeconfig {
    #[serde(rename = "current-context", default)]
    current_context: String,
    #[serde(default)]
    contexts: Vec<Named<Context>>,
    clusters: Vec<Named<Cluster>>,
}

#[derive(Deserialize)]
struct Named<T> {
    name: String,
    #[serde(alias = "context", alias = "cluster")]
    value: T,
}

#[derive(Deserialize)]
struct Context {
    cluster: String,
}

#[derive(Deserialize)]
struct Cluster {
    server: String,
    #[serde(rename = "proxy-url")]
    proxy: Option<String>,
}

/// One of the kubelet's YAML files.
pub fn read<T: DeserializeOwned>(root: &HostRoot, file: &Path) -> Option<T> {
    serde_saphyr::from_str(&String::from_utf8_lossy(
        &root.read(file, MAX_FILE_BYTES).ok()?,
    ))
    .ok()
}

/// The one of these processes that is most surely the kubelet.
pub fn likeliest<'a>(running: impl IntoIterator<Item = &'a Process>) -> Option<&'a Process> {
    let rank = |it: &&Process| KUBELETS.iter().position(|name| *name == it.name);
    running.into_iter().filter(|it| it.is_root).min_by_key(rank)
}

/// The host and port that `kubelet` dials. `None` if it goes through a proxy.
pub fn api_server(kubelet: &Process) -> Option<(String, u16)> {
    let root = HostRoot::of_process(kubelet.pid).ok()?;
    let environment = processes::environment(kubelet.pid).unwrap_or_default();
    let variable = |name: &str| processes::variable_in(&environment, name);
    of_kubeconfig(&root, &kubelet.arguments())
        .filter(|(host, port)| !go_proxy::is_used(host, *port, variable))
}

fn of_kubeconfig(root: &HostRoot, arguments: &[String]) -> Option<(String, u16)> {
    let files =
        flag(arguments, &["--kubeconfig"]).map_or(USUAL_KUBECONFIGS.to_vec(), |it| vec![it]);
    let kubeconfig: Kubeconfig = files.into_iter().find_map(|it| read(root, Path::new(it)))?;
    let context = kubeconfig
        .contexts
        .iter()
        .find(|it| it.name == kubeconfig.current_context)?;
    let cluster = &kubeconfig
        .clusters
        .iter()
        .find(|it| it.name == context.value.cluster)?
        .value;
    let uri = cluster
        .server
        .parse()
        .ok()
        .filter(|_| cluster.proxy.is_none())?;
    http::host_and_port(&uri).map(|(host, port)| (host.into(), port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_server_is_that_of_the_current_context() {
        let kubeconfig = "current-context: b
contexts: [{name: a, context: {cluster: old}}, {name: b, context: {cluster: new, user: node}}]
clusters: [{name: old, cluster: {server: 'https://10.0.0.1:6443'}}, {name: new, cluster: {server: 'https://[fd00::1]'}}]";
        let host = tempfile::tempdir().unwrap();
        let server = |text| {
            std::fs::write(host.path().join("k.conf"), text).unwrap();
            of_kubeconfig(
                &HostRoot::open(&host).unwrap(),
                &["--kubeconfig=/k.conf".into()],
            )
        };
        assert_eq!(server(kubeconfig), Some(("fd00::1".into(), 443)));
        assert_eq!(server("{{ not yaml"), None);
    }
}
