//! Where to look for network configuration and plugins.

use std::path::{Path, PathBuf};

use super::settings::Settings;
use crate::engine::settings::CniSettings;
use crate::sys::processes::Process;
use crate::sys::root::HostRoot;

const K3S_DATA: &str = "/var/lib/rancher/k3s";
const MICROK8S_CONFIG: &str = "/var/snap/microk8s/current/args/cni-network";
const USUAL_CONFIG: [&str; 4] = [
    "/etc/cni/net.d",
    "/var/lib/rancher/k3s/agent/etc/cni/net.d",
    MICROK8S_CONFIG,
    "/etc/kubernetes/cni/net.d",
];
pub const USUAL_PROGRAMS: [&str; 8] = [
    "/opt/cni/bin",
    "/usr/lib/cni",
    "/usr/libexec/cni",
    "/var/lib/cni/bin",
    "/home/kubernetes/bin",
    "/var/lib/rancher/k3s/data/cni",
    "/var/lib/rancher/k3s/data/current/bin",
    "/var/snap/microk8s/current/opt/cni/bin",
];

/// Each list is in search order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Folders {
    pub config: Vec<PathBuf>,
    pub programs: Vec<PathBuf>,
}

impl Folders {
    /// The folders of a distribution that bundles its own runtime: MicroK8s or k3s.
    pub fn of_distribution(root: &HostRoot, kubelet: &Process) -> Option<Self> {
        if kubelet.name == "kubelite" {
            return Some(Self {
                config: vec![MICROK8S_CONFIG.into()],
                programs: Vec::new(),
            });
        }
        kubelet
            .name
            .starts_with("k3s")
            .then(|| Self::of_k3s(root, &program_of(kubelet)))
    }

    /// k3s points containerd at its own CNI folders only while its embedded flannel is on. Stale
    /// files may remain there, so containerd's settings decide if they exist.
    fn of_k3s(root: &HostRoot, program: &Path) -> Self {
        let data = k3s_data(program);
        let settings = data.join("agent/etc/containerd/config.toml");
        if root.kind(&settings).is_ok() {
            return Settings::of_containerd(root, &settings).folders;
        }
        Self {
            config: vec![data.join("agent/etc/cni/net.d")],
            programs: vec![data.join("data/cni"), data.join("data/current/bin")],
        }
    }

    /// Our flags come first, then the runtimes' settings. The usual folders are added unless the
    /// settings leave no doubt: Docker, for example, runs a containerd that starts no pods.
    pub fn choose(flags: &CniSettings, distribution: Option<Self>, runtimes: &[Settings]) -> Self {
        let choose = |given: &[PathBuf], part: fn(&Self) -> &Vec<PathBuf>, usual: &[&str]| {
            if !given.is_empty() {
                return given.to_vec();
            }
            let stated = runtimes.iter().map(|runtime| part(&runtime.folders));
            let is_certain = distribution.is_none()
                && !runtimes.is_empty()
                && stated.clone().all(|it| !it.is_empty());
            let usual = usual.iter().filter(|_| !is_certain).map(PathBuf::from);
            let mut folders = Vec::new();
            for folder in distribution
                .iter()
                .map(part)
                .chain(stated)
                .flatten()
                .cloned()
                .chain(usual)
            {
                if !folders.contains(&folder) {
                    folders.push(folder);
                }
            }
            folders
        };
        Self {
            config: choose(&flags.config_folders, |it| &it.config, &USUAL_CONFIG),
            programs: choose(&flags.program_folders, |it| &it.programs, &USUAL_PROGRAMS),
        }
    }
}

pub fn program_of(process: &Process) -> PathBuf {
    std::fs::read_link(format!("/proc/{}/exe", process.pid)).unwrap_or_default()
}

/// k3s runs as `DATA/data/HASH/bin/k3s`, wherever `--data-dir` puts DATA.
pub fn k3s_data(program: &Path) -> &Path {
    let unpacked = program
        .ancestors()
        .nth(3)
        .filter(|folder| folder.ends_with("data"));
    unpacked.and_then(Path::parent).unwrap_or(K3S_DATA.as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runtime(config: &[&str]) -> Settings {
        let mut settings = Settings::default();
        settings
            .folders
            .config
            .extend(config.iter().map(PathBuf::from));
        settings
    }

    fn chosen(distribution: Option<Folders>, runtimes: &[Settings]) -> Vec<PathBuf> {
        Folders::choose(&CniSettings::default(), distribution, runtimes).config
    }

    #[test]
    fn a_runtime_is_believed_unless_another_may_be_the_one_in_use() {
        assert_eq!(chosen(None, &[runtime(&["/own"])]), [Path::new("/own")]);
        let beside_docker = chosen(None, &[runtime(&[]), runtime(&["/own"])]);
        assert_eq!(
            beside_docker[..2],
            ["/own", "/etc/cni/net.d"].map(Path::new)
        );
    }

    #[test]
    fn k3s_comes_before_the_settings_of_a_runtime_that_it_does_not_use() {
        let host = tempfile::tempdir().unwrap();
        let root = HostRoot::open(&host).unwrap();
        let k3s = || {
            Some(Folders::of_k3s(
                &root,
                "/srv/k3s/data/9f2c/bin/k3s".as_ref(),
            ))
        };
        let folders = chosen(k3s(), &[runtime(&["/etc/cni/net.d"])]);
        assert_eq!(
            folders[..2],
            ["/srv/k3s/agent/etc/cni/net.d", "/etc/cni/net.d"].map(Path::new)
        );

        let settings = host.path().join("srv/k3s/agent/etc/containerd");
        std::fs::create_dir_all(&settings).unwrap();
        std::fs::write(settings.join("config.toml"), "version = 3").unwrap();
        assert_eq!(chosen(k3s(), &[])[0], Path::new("/etc/cni/net.d"));
    }
}
