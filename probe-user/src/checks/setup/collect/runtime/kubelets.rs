//! Recognises processes that have a kubelet's name, such as `k3s`, but run no kubelet.

use serde::Deserialize;

use super::folders::{k3s_data, program_of};
use super::settings::{MAX_DROP_INS, read_text};
use crate::sys::processes::Process;
use crate::sys::root::HostRoot;

/// A process with any of these arguments runs no kubelet.
const NON_KUBELET_ARGUMENTS: [&str; 5] = [
    "kubectl",
    "crictl",
    "ctr",
    "etcd-snapshot",
    "--disable-agent",
];
const K3S_SETTINGS: &str = "/etc/rancher/k3s/config.yaml";

#[derive(Deserialize)]
struct K3sSettings {
    #[serde(rename = "disable-agent")]
    disables_agent: Option<bool>,
}

pub fn is_other_subcommand(process: &Process) -> bool {
    let arguments = process.arguments();
    arguments
        .iter()
        .any(|word| NON_KUBELET_ARGUMENTS.contains(&word.as_str()))
}

/// Whether this is a k3s server that runs no kubelet. k3s erases its arguments, so
/// `--disable-agent` shows only in its settings file, or in the absence of all agent files.
pub fn is_agentless(root: &HostRoot, process: &Process, has_runtime: bool) -> bool {
    if !matches!(process.name.as_str(), "k3s" | "k3s-server") {
        return false;
    }
    let drop_ins = root.list(format!("{K3S_SETTINGS}.d")).unwrap_or_default();
    let files = [K3S_SETTINGS.into()]
        .into_iter()
        .chain(drop_ins.into_iter().take(MAX_DROP_INS));
    let mut stated = files.filter_map(|file| {
        serde_saphyr::from_str::<K3sSettings>(&read_text(root, &file)?)
            .ok()?
            .disables_agent
    });
    stated.next_back().unwrap_or_else(|| {
        let program = program_of(process);
        let own = ["cni", "containerd"].map(|it| k3s_data(&program).join("agent/etc").join(it));
        let mut traces = own.into_iter().chain(["/var/lib/kubelet".into()]);
        let has_network = root.list("/etc/cni/net.d").is_ok_and(|it| !it.is_empty());
        !has_runtime && !has_network && traces.all(|it| root.kind(it).is_err())
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_k3s_server_is_a_kubelet_only_with_some_sign_of_its_agent() {
        let host = tempfile::tempdir().unwrap();
        let root = HostRoot::open(&host).unwrap();
        let server = Process {
            pid: 0,
            name: "k3s-server".into(),
            started: Default::default(),
            is_root: true,
        };
        assert!(is_agentless(&root, &server, false));
        assert!(!is_agentless(&root, &server, true));
        fs::create_dir_all(host.path().join("var/lib/kubelet")).unwrap();
        assert!(!is_agentless(&root, &server, false));
        fs::create_dir_all(host.path().join("etc/rancher/k3s")).unwrap();
        let settings = "token: a\r\ndisable-agent: true\r\n";
        fs::write(host.path().join(&K3S_SETTINGS[1..]), settings).unwrap();
        assert!(is_agentless(&root, &server, true));
    }
}
