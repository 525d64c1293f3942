//! The files that a manifest's flags name, and where they lie on the host.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{flag_name, words};
use crate::checks::etcd::state::Role;
use crate::sys::root::{FileError, HostRoot};

const CERTIFICATE_FLAGS: [(&str, Role); 6] = [
    ("cert-file", Role::Server),
    ("trusted-ca-file", Role::ServerCa),
    ("peer-cert-file", Role::Peer),
    ("peer-trusted-ca-file", Role::PeerCa),
    ("etcd-certfile", Role::Client),
    ("etcd-cafile", Role::ClientCa),
];
const KEY_FLAGS: [&str; 3] = ["key-file", "peer-key-file", "etcd-keyfile"];
/// The most files of one manifest that are looked at. Further certificates get no expiry date.
const MAX_FILES: usize = 16;

pub struct NamedFile {
    pub path: PathBuf,
    /// `None` for a key.
    pub role: Option<Role>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    containers: Vec<Container>,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    volume_mounts: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    name: String,
    mount_path: PathBuf,
    sub_path: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    host_path: Option<HostPath>,
}

#[derive(Deserialize)]
struct HostPath {
    path: PathBuf,
}

/// The certificates and keys that a manifest names, except those in volumes other than `hostPath`.
pub fn named_in(manifest: &str) -> Vec<NamedFile> {
    let pairs = words(manifest).filter(|it| *it != "-");
    let (mut flag, mut named) = ("", Vec::new());
    for word in pairs {
        let role = CERTIFICATE_FLAGS
            .iter()
            .find(|(name, _)| *name == flag)
            .map(|(_, role)| *role);
        if word.starts_with('/')
            && (role.is_some() || KEY_FLAGS.contains(&flag))
            && named.len() < MAX_FILES
        {
            named.push((Path::new(word.trim_end_matches(']')), role));
        }
        flag = flag_name(word).unwrap_or_default();
    }
    if named.is_empty() {
        return Vec::new();
    }
    let Pod { spec } = serde_saphyr::from_str(manifest).unwrap_or_default();
    let on_host = |(path, role)| {
        Some(NamedFile {
            path: spec.on_host(path)?,
            role,
        })
    };
    named.into_iter().filter_map(on_host).collect()
}

impl Spec {
    fn on_host(&self, path: &Path) -> Option<PathBuf> {
        let mounts = self.containers.iter().flat_map(|it| &it.volume_mounts);
        let covering = mounts.filter_map(|it| Some((it, path.strip_prefix(&it.mount_path).ok()?)));
        let Some((mount, rest)) = covering.min_by_key(|(_, rest)| rest.as_os_str().len()) else {
            return Some(path.into());
        };
        let volume = self.volumes.iter().find(|it| it.name == mount.name)?;
        let folder = &volume.host_path.as_ref()?.path;
        Some(
            folder
                .join(&mount.sub_path)
                .join(rest)
                .components()
                .collect(),
        )
    }
}

impl NamedFile {
    /// Only looks up the path, so a key is never opened.
    pub fn is_missing(&self, root: &HostRoot) -> bool {
        root.kind(&self.path) == Err(FileError::Missing)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MANIFEST: &str = "spec:
  containers:
  - command:
    - etcd
    - --cert-file=/pki/server.crt
    - --key-file
    - /pki/server.key
    - --peer-cert-file=/secret/peer.crt
    - --trusted-ca-file=/ca.crt
    volumeMounts:
    - {name: pki, mountPath: /pki}
    - {name: secret, mountPath: /secret}
    - {name: ca, mountPath: /ca.crt}
  volumes:
  - {name: pki, hostPath: {path: /srv/pki}}
  - {name: secret, emptyDir: {}}
  - {name: ca, hostPath: {path: /srv/authority.crt}}
";

    #[test]
    fn a_path_leads_through_its_volume_to_the_host() {
        for manifest in [MANIFEST.into(), MANIFEST.replace('\n', "\r\n")] {
            let named =
                Vec::from_iter(named_in(&manifest).into_iter().map(|it| (it.path, it.role)));
            let expected = [
                ("/srv/pki/server.crt".into(), Some(Role::Server)),
                ("/srv/pki/server.key".into(), None),
                ("/srv/authority.crt".into(), Some(Role::ServerCa)),
            ];
            assert_eq!(named, expected);
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn damage_never_makes_a_certificate_of_a_key(at in 0..MANIFEST.len(), noise in "[ -~\n]{0,6}") {
            let damaged = format!("{}{noise}{}", &MANIFEST[..at], &MANIFEST[at..]);
            for file in named_in(&damaged) {
                prop_assert!(file.role.is_none() || !file.path.ends_with("server.key"));
            }
        }
    }
}
