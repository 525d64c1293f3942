//! Finds the socket through which the kubelet reaches its runtime.

use std::path::Path;

use serde::Deserialize;

use crate::checks::setup::state::Endpoint;
use crate::sys::processes::flag;
use crate::sys::root::HostRoot;

const MAX_SIZE: u64 = 256 * 1024;
const MAX_DROP_INS: usize = 32;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct KubeletConfiguration {
    container_runtime_endpoint: Option<String>,
}

/// As in the kubelet, the flag overrides the drop-ins, and the drop-ins override the main file.
pub fn of_kubelet(root: &HostRoot, name: &str, arguments: &[String]) -> Endpoint {
    let in_file = |file: &Path| {
        let text = root.read(file, MAX_SIZE).ok()?;
        let configuration: KubeletConfiguration = serde_saphyr::from_slice(&text).ok()?;
        configuration.container_runtime_endpoint
    };
    let in_drop_ins = || {
        let files = root.list(flag(arguments, &["--config-dir"])?).ok()?;
        let files = files.iter().rev();
        files
            .filter(|file| file.extension().is_some_and(|ending| ending == "conf"))
            .take(MAX_DROP_INS)
            .find_map(|file| in_file(file))
    };
    let stated = flag(arguments, &["--container-runtime-endpoint"])
        .map(String::from)
        .or_else(in_drop_ins)
        .or_else(|| in_file(flag(arguments, &["--config"])?.as_ref()));
    let stated = stated
        .as_deref()
        .map(|url| url.strip_prefix("unix://").unwrap_or(url))
        .filter(|path| path.starts_with('/'));
    Endpoint {
        socket: stated.unwrap_or(usual_socket(name)).into(),
        is_stated: stated.is_some(),
    }
}

fn usual_socket(kubelet: &str) -> &'static str {
    match kubelet {
        "k3s" | "k3s-server" | "k3s-agent" | "rke2" => "/run/k3s/containerd/containerd.sock",
        "kubelite" => "/var/snap/microk8s/common/run/containerd.sock",
        "microshift" => "/run/crio/crio.sock",
        _ => "/run/containerd/containerd.sock",
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn stated(arguments: &str, configuration: &str) -> Option<String> {
        let host = tempfile::tempdir().unwrap();
        fs::write(host.path().join("config"), configuration).unwrap();
        fs::create_dir(host.path().join("more")).unwrap();
        for (name, socket) in [("1.conf", "/early"), ("2.conf", "/late"), ("3.bak", "/old")] {
            let text = format!("containerRuntimeEndpoint: unix://{socket}");
            fs::write(host.path().join("more").join(name), text).unwrap();
        }
        let arguments: Vec<_> = arguments.split(' ').map(String::from).collect();
        let endpoint = of_kubelet(&HostRoot::open(&host).unwrap(), "kubelet", &arguments);
        (endpoint.is_stated).then(|| endpoint.socket.display().to_string())
    }

    #[test]
    fn the_file_is_read_as_people_save_it() {
        for text in [
            "kind: KubeletConfiguration\ncontainerRuntimeEndpoint: unix:///a.sock\n",
            "\u{feff}---\r\n# ours\r\ncontainerRuntimeEndpoint: 'unix:///a.sock'  # here\r\n",
            "{\n\t\"maxPods\": 110,\n\t\"containerRuntimeEndpoint\": \"/a.sock\"\n}",
        ] {
            assert_eq!(stated("--config /config", text).unwrap(), "/a.sock");
        }
    }

    #[test]
    fn a_flag_overrides_the_last_drop_in_and_that_the_file() {
        let (arguments, text) = (
            "--config=/config --config-dir=/more",
            "containerRuntimeEndpoint: /a",
        );
        assert_eq!(stated(arguments, text).unwrap(), "/late");
        let arguments = format!("{arguments} --container-runtime-endpoint=unix:///flag");
        assert_eq!(stated(&arguments, text).unwrap(), "/flag");
    }

    #[test]
    fn an_empty_or_unreadable_setting_leaves_the_default() {
        let nested = format!("a: {}", "[".repeat(100_000));
        for text in ["containerRuntimeEndpoint: \"\"", "", "\0", &nested] {
            assert_eq!(stated("--config=/config", text), None);
        }
    }
}
