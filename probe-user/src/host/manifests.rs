//! The static pod manifests that tell the kubelet to run etcd on this host.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::root::{FileError, HostRoot};
use crate::observe::etcd::Manifest;

/// kubeadm, kops, GKE and OpenShift share the first; the second is rke2's.
const FOLDERS: [&str; 2] = [
    "/etc/kubernetes/manifests",
    "/var/lib/rancher/rke2/agent/pod-manifests",
];
/// etcd's own, then those of kops's etcd-manager.
const SERVER_FLAGS: [&str; 5] = [
    "listen-client-urls",
    "listen-peer-urls",
    "listen-metrics-urls",
    "client-urls",
    "peer-urls",
];
/// Words in the names of pods that only look after an etcd.
const COMPANIONS: [&str; 9] = [
    "backup", "cleanup", "defrag", "exporter", "metrics", "monitor", "proxy", "restore", "snapshot",
];
const MAX_MANIFESTS: usize = 32;
const MAX_SIZE: u64 = 256 * 1024;

/// The manifests that run etcd, each with those of `ports` on which it has etcd listen.
pub fn find(root: &HostRoot, ports: &[u16]) -> Vec<Manifest> {
    // The kubelet skips hidden files, and reads all others whatever their extension.
    let mut paths: Vec<_> = FOLDERS
        .iter()
        .flat_map(|folder| root.list(folder).unwrap_or_default())
        .filter(|path| !name(path).starts_with('.'))
        .collect();
    paths.sort_by_key(|path| !is_named_after_etcd(path));
    paths
        .into_iter()
        .take(MAX_MANIFESTS)
        .filter_map(|path| read(root, path, ports))
        .filter(|manifest| !manifest.ports.is_empty() || is_named_after_etcd(&manifest.path))
        .collect()
}

fn is_named_after_etcd(path: &Path) -> bool {
    let name = name(path);
    name.contains("etcd") && !COMPANIONS.iter().any(|word| name.contains(word))
}

fn name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn read(root: &HostRoot, path: PathBuf, watched: &[u16]) -> Option<Manifest> {
    let link = root.link_target(&path);
    let (text, is_dangling) = match root.read(&path, MAX_SIZE) {
        Ok(bytes) => (bytes, false),
        Err(FileError::Missing | FileError::LinkLoop) if link.is_some() => (Vec::new(), true),
        Err(FileError::Missing | FileError::NotAFile) => return None,
        Err(_) => (Vec::new(), false),
    };
    let text = String::from_utf8_lossy(&text);
    let mut ports = listening_ports(&text);
    // A pod with a network of its own listens where we cannot see.
    let is_in_sight = uses_host_network(&text);
    ports.retain(|port| is_in_sight && watched.contains(port));
    Some(Manifest {
        path,
        link,
        is_dangling,
        ports,
    })
}

/// The ports in flags such as `--listen-client-urls=https://127.0.0.1:2379`.
///
/// Pods that only call etcd, such as a backup's, name it with other flags.
fn listening_ports(manifest: &str) -> BTreeSet<u16> {
    words(manifest)
        .filter_map(|word| word.split_once('='))
        .filter(|(flag, _)| SERVER_FLAGS.contains(&flag.trim_start_matches(['[', '-'])))
        .flat_map(|(_, urls)| urls.split(','))
        .filter_map(|url| {
            url.rsplit_once(':')?
                .1
                .trim_end_matches(['/', ']'])
                .parse()
                .ok()
        })
        .collect()
}

fn uses_host_network(manifest: &str) -> bool {
    words(manifest)
        .flat_map(|word| word.split([':', ',', '{', '}']))
        .filter(|word| !word.is_empty())
        .skip_while(|&word| word != "hostNetwork")
        .nth(1)
        .is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Flags may stand in a YAML list, a JSON array or a shell command, so this looks at words alone.
fn words(manifest: &str) -> impl Iterator<Item = &str> {
    manifest
        .split(['\n', '\r'])
        .filter(|line| !line.trim_start().starts_with('#'))
        .flat_map(|line| line.split([' ', '\t', '"', '\'']))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ports_come_from_the_flags_of_a_server() {
        let kubeadm = "    - --listen-client-urls=https://127.0.0.1:2379,https://[fd00::1]:2379\r\n\
                       #   - --listen-peer-urls=https://10.0.0.1:2382\r\n\
                           - '--listen-metrics-urls=http://127.0.0.1:2381/'\r\n";
        let kops = "exec /etcd-manager --client-urls=https://__name__:4001 --grpc-port=3996";
        let backup = "etcdctl --endpoints=https://127.0.0.1:2379 --etcd-urls=http://a:2379";
        assert_eq!(listening_ports(kubeadm), [2379, 2381].into());
        assert_eq!(listening_ports(kops), [4001].into());
        assert_eq!(listening_ports(backup), [].into());
    }

    #[test]
    fn the_host_network_is_recognised_in_yaml_and_json() {
        assert!(uses_host_network("# etcd\rspec:\r  hostNetwork: true\r\n"));
        assert!(uses_host_network(r#"{"spec":{"hostNetwork":true}}"#));
        assert!(!uses_host_network("hostNetwork: false\nhostPID: true"));
        assert!(!uses_host_network("# hostNetwork: true"));
    }

    #[test]
    fn dangling_links_count_and_hidden_or_odd_files_do_not() {
        let host = tempfile::tempdir().unwrap();
        let folder = host.path().join("etc/kubernetes/manifests");
        fs::create_dir_all(folder.join("etcd.d")).unwrap();
        let flags = "hostNetwork: true\n--listen-client-urls=http://a:2379,http://a:9";
        for name in ["etcd.yaml", ".etcd.yaml.swp"] {
            fs::write(folder.join(name), flags).unwrap();
        }
        symlink("/mnt/volume/events", folder.join("etcd-events.manifest")).unwrap();

        let found = find(&HostRoot::open(&host).unwrap(), &[2379]);
        let dangling = Manifest {
            path: "/etc/kubernetes/manifests/etcd-events.manifest".into(),
            link: Some("/mnt/volume/events".into()),
            is_dangling: true,
            ports: [].into(),
        };
        let plain = Manifest {
            path: "/etc/kubernetes/manifests/etcd.yaml".into(),
            link: None,
            is_dangling: false,
            ports: [2379].into(),
        };
        assert_eq!(found, [dangling, plain]);
    }

    #[test]
    fn a_server_counts_under_any_name_and_a_client_under_none() {
        let host = tempfile::tempdir().unwrap();
        let folder = host.path().join("etc/kubernetes/manifests");
        fs::create_dir_all(&folder).unwrap();
        for (name, flag) in [
            ("store.yaml", "listen-client-urls"),
            ("kube-apiserver.yaml", "etcd-servers"),
            ("etcd-defrag.yaml", "endpoints"),
        ] {
            let text = format!("hostNetwork: true\n--{flag}=https://127.0.0.1:2379");
            fs::write(folder.join(name), text).unwrap();
        }
        for name in ["etcd-backup.yaml", "kube-proxy.yaml"] {
            symlink("/mnt/gone", folder.join(name)).unwrap();
        }

        let found = find(&HostRoot::open(&host).unwrap(), &[2379]);
        let names: Vec<_> = found.iter().map(|it| name(&it.path)).collect();
        assert_eq!(names, ["store.yaml"]);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_flag_is_found_amid_any_text(before: String, port: u16, after: String) {
            let text = format!("{before}\n- --listen-peer-urls=https://[::1]:{port}\n{after}");
            prop_assert!(listening_ports(&text).contains(&port));
        }
    }
}
