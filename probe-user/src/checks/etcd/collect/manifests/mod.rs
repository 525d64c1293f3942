//! Reads the static pod manifests that tell the kubelet to run etcd on this host. It never opens a
//! private key that a manifest names.

mod certificates;
mod files;
mod membership;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, UdpSocket};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::checks::etcd::state::{Certificate, Manifest, Role};
use crate::sys::root::{FileError, HostRoot};

/// kubeadm, kops, GKE and OpenShift use the first folder, and rke2 the second.
const FOLDERS: [&str; 2] = [
    "/etc/kubernetes/manifests",
    "/var/lib/rancher/rke2/agent/pod-manifests",
];
/// The flags that name a server's URLs: three of etcd, and two of kops's etcd-manager.
const SERVER_FLAGS: [&str; 5] = [
    "listen-client-urls",
    "listen-peer-urls",
    "listen-metrics-urls",
    "client-urls",
    "peer-urls",
];
/// Words in the names of pods that maintain an etcd, but do not run one.
const HELPER_POD_WORDS: [&str; 9] = [
    "backup", "cleanup", "defrag", "exporter", "metrics", "monitor", "proxy", "restore", "snapshot",
];
/// The most manifests that are read. Manifests named after etcd are read first.
const MAX_MANIFESTS: usize = 32;
/// A larger manifest is judged by its name alone.
const MAX_SIZE: u64 = 256 * 1024;

/// The manifests that run etcd, each with the watched `ports` on which its etcd listens.
pub fn find(root: &HostRoot, ports: &[u16]) -> Result<Vec<Manifest>> {
    let mut found = Vec::new();
    for path in paths(root)? {
        found.extend(read(root, path, ports)?);
    }
    found.retain(|manifest| !manifest.ports.is_empty() || is_named_after_etcd(&manifest.path));
    Ok(found)
}

/// The certificates that the `servers` manifests name, and the API server's certificates for etcd.
pub fn certificates(root: &HostRoot, servers: &[Manifest]) -> Vec<Certificate> {
    let mut named = Vec::new();
    for path in paths(root).unwrap_or_default() {
        let text = root.read(&path, MAX_SIZE).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let is_server = servers.iter().any(|it| it.path == path);
        if is_server || text.contains("-etcd-servers") {
            let files = files::named_in(&text).into_iter();
            named.extend(files.filter(|it| {
                is_server || matches!(it.role, None | Some(Role::Client | Role::ClientCa))
            }));
        }
    }
    certificates::read(root, &named, jiff::Timestamp::now())
}

fn paths(root: &HostRoot) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for folder in FOLDERS {
        match root.list(folder) {
            Err(error @ (FileError::Unreadable(_) | FileError::TooManyEntries)) => {
                bail!("{folder} {error}")
            }
            listed => paths.extend(listed.unwrap_or_default()),
        }
    }
    // The kubelet skips hidden files, and reads all others whatever their extension.
    paths.retain(|path| !name(path).starts_with('.'));
    paths.sort_by_key(|path| !is_named_after_etcd(path));
    paths.truncate(MAX_MANIFESTS);
    Ok(paths)
}

fn is_named_after_etcd(path: &Path) -> bool {
    let name = name(path);
    name.contains("etcd") && !HELPER_POD_WORDS.iter().any(|word| name.contains(word))
}

fn name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn read(root: &HostRoot, path: PathBuf, watched: &[u16]) -> Result<Option<Manifest>> {
    let link = root.link_target(&path);
    let (text, is_dangling) = match root.read(&path, MAX_SIZE) {
        Ok(bytes) => (bytes, false),
        Err(FileError::Missing | FileError::LinkLoop) if link.is_some() => (Vec::new(), true),
        Err(FileError::Missing | FileError::NotAFile) => return Ok(None),
        Err(error @ (FileError::Unreadable(_) | FileError::TooManyEntries)) => {
            bail!("{} {error}", path.display())
        }
        Err(FileError::LinkLoop | FileError::TooLarge { .. }) => (Vec::new(), false),
    };
    let text = String::from_utf8_lossy(&text);
    let (mut ports, addresses) = listeners(&text);
    // We cannot see the listeners of a pod that has its own network namespace.
    let is_on_host_network = uses_host_network(&text);
    ports.retain(|port| is_on_host_network && watched.contains(port));
    Ok(Some(Manifest {
        path,
        link,
        is_dangling,
        ports,
        missing_files: (files::named_in(&text).into_iter())
            .filter(|it| it.is_missing(root))
            .map(|it| it.path)
            .collect(),
        absent_addresses: addresses
            .into_iter()
            .filter(|it| is_on_host_network && is_absent(*it))
            .collect(),
        membership: membership::stated_in(&text),
    }))
}

fn is_absent(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
}

/// The ports and addresses in flags such as `--listen-client-urls=https://127.0.0.1:2379`.
///
/// Pods that are only clients of etcd, such as backups, use other flags.
fn listeners(manifest: &str) -> (BTreeSet<u16>, BTreeSet<IpAddr>) {
    const MAX_ADDRESSES: usize = 8;
    let address_of = |url: &str| {
        let host = url.split_once("://")?.1.rsplit_once(':')?.0;
        host.trim_matches(['[', ']']).parse::<IpAddr>().ok()
    };
    let mut addresses = BTreeSet::new();
    let port_of = |url: &str| {
        url.rsplit_once(':')?
            .1
            .trim_end_matches(['/', ']', '}'])
            .parse::<u16>()
            .ok()
    };
    let (mut ports, mut is_listening) = (BTreeSet::new(), false);
    for word in words(manifest) {
        if word.contains("://") {
            ports.extend(port_of(word).filter(|_| is_listening));
            addresses.extend(
                address_of(word).filter(|_| is_listening && addresses.len() < MAX_ADDRESSES),
            );
        } else if word != "-" {
            // A lone dash starts the next YAML list item, which may be the flag's value.
            is_listening = flag_name(word).is_some_and(|flag| SERVER_FLAGS.contains(&flag));
        }
    }
    (ports, addresses)
}

/// Go accepts a flag with one dash or two.
fn flag_name(word: &str) -> Option<&str> {
    let name = word.trim_start_matches('[').strip_prefix('-')?;
    Some(name.trim_start_matches('-'))
}

fn uses_host_network(manifest: &str) -> bool {
    words(manifest)
        .flat_map(|word| word.split([':', '{', '}']))
        .filter(|word| !word.is_empty())
        .skip_while(|&word| word != "hostNetwork")
        .nth(1)
        .is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Splits a manifest into words, since flags may be in a YAML list, a JSON array or a shell
/// command.
fn words(manifest: &str) -> impl Iterator<Item = &str> {
    manifest
        .split(['\n', '\r'])
        .map(without_comment)
        .flat_map(|line| line.split([' ', '\t', '"', '\'', '\\', '=', ',']))
        .filter(|word| !word.is_empty())
}

/// In YAML and in a shell, a comment begins at a `#` that starts a word outside quotes.
fn without_comment(line: &str) -> &str {
    let (mut is_quoted, mut starts_word) = (false, true);
    for (at, letter) in line.char_indices() {
        if letter == '#' && starts_word && !is_quoted {
            return &line[..at];
        }
        is_quoted ^= letter == '"';
        starts_word = letter.is_whitespace();
    }
    line
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use proptest::prelude::*;

    use super::*;
    use crate::sys::root::MAX_ENTRIES;

    #[test]
    fn ports_come_from_the_flags_of_a_server() {
        let kubeadm = "    - --listen-client-urls=https://127.0.0.1:2379,https://[fd00::1]:2379\r\n\
                       #   - --listen-peer-urls=https://10.0.0.1:2382\r\n\
                           - '--listen-metrics-urls=http://127.0.0.1:2381/'\r\n";
        let kops = "exec /etcd-manager --client-urls=https://__name__:4001 --grpc-port=3996";
        let backup = "etcdctl --endpoints=https://127.0.0.1:2379 --etcd-urls=http://a:2379";
        assert_eq!(listeners(kubeadm).0, [2379, 2381].into());
        assert_eq!(listeners(kops).0, [4001].into());
        assert_eq!(listeners(backup).0, [].into());
    }

    #[test]
    fn a_value_is_found_however_it_is_written() {
        for flag in [
            r#"- --listen-client-urls="https://a:2379" # not https://a:1"#,
            "- --listen-client-urls\n- https://a:2379\n- --endpoints\n- https://a:1",
            "etcd -listen-client-urls \\\n 'https://a:2379' --endpoints https://a:1",
            r#"{"note": "a #1", "args": ["--listen-client-urls","https://a:2379"]}"#,
            "args: [--listen-client-urls=https://a:2379]",
        ] {
            assert_eq!(listeners(flag).0, [2379].into(), "{flag}");
        }
    }

    #[test]
    fn a_comment_at_the_end_of_a_line_says_nothing() {
        let client = "- --etcd-servers=https://a:2379 # has --listen-client-urls=https://a:2379";
        assert_eq!(listeners(client).0, [].into());
        assert!(uses_host_network(
            "spec: # hostNetwork is needed\n  hostNetwork: true"
        ));
    }

    #[test]
    fn a_folder_that_cannot_be_listed_is_not_an_empty_one() {
        let host = tempfile::tempdir().unwrap();
        let folder = host.path().join("etc/kubernetes/manifests");
        fs::create_dir_all(&folder).unwrap();
        for number in 0..=MAX_ENTRIES {
            fs::write(folder.join(number.to_string()), "").unwrap();
        }
        let error = find(&HostRoot::open(&host).unwrap(), &[2379]).unwrap_err();
        assert_eq!(
            error.to_string(),
            "/etc/kubernetes/manifests has more than 4096 entries"
        );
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

        let found = find(&HostRoot::open(&host).unwrap(), &[2379]).unwrap();
        let dangling = Manifest {
            membership: Default::default(),
            missing_files: Vec::new(),
            absent_addresses: BTreeSet::new(),
            path: "/etc/kubernetes/manifests/etcd-events.manifest".into(),
            link: Some("/mnt/volume/events".into()),
            is_dangling: true,
            ports: [].into(),
        };
        let plain = Manifest {
            membership: Default::default(),
            missing_files: Vec::new(),
            absent_addresses: BTreeSet::new(),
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

        let found = find(&HostRoot::open(&host).unwrap(), &[2379]).unwrap();
        let names: Vec<_> = found.iter().map(|it| name(&it.path)).collect();
        assert_eq!(names, ["store.yaml"]);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_flag_is_found_amid_any_text(before: String, port: u16, after: String) {
            let text = format!("{before}\n- --listen-peer-urls=https://[::1]:{port}\n{after}");
            prop_assert!(listeners(&text).0.contains(&port));
        }
    }
}
