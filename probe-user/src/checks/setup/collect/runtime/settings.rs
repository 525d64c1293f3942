//! What a container runtime's flags and files say about CNI.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::folders::Folders;
use super::{containerd, toml};
use crate::sys::processes::{Process, flag};
use crate::sys::root::HostRoot;
use crate::sys::runtimes::{CONTAINERD, CRI_O};

/// A larger settings file is skipped, and the usual folders are searched instead.
const MAX_SIZE: u64 = 256 * 1024;
pub(super) const MAX_DROP_INS: usize = 32;
const MAX_FOLDERS: usize = 8;

#[derive(Debug, Default, PartialEq)]
pub struct Settings {
    /// A list is empty if its folders are unknown.
    pub folders: Folders,
    /// The folders that other versions of the runtime would take from the same settings files.
    pub other_readings: Vec<Folders>,
    pub network_name: Option<String>,
    pub starts_no_pods: bool,
    is_containerd: bool,
    has_own_loopback: bool,
}

/// What a runtime does when the first file is invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnInvalid {
    /// containerd uses no network at all.
    GiveUp,
    /// CRI-O tries the next file.
    TryNext,
}

/// containerd gives up at an invalid file. The other runtimes try the next file.
pub fn on_invalid(runtimes: &[Settings]) -> OnInvalid {
    if runtimes.iter().all(|runtime| runtime.is_containerd) {
        OnInvalid::GiveUp
    } else {
        OnInvalid::TryNext
    }
}

/// Whether the runtime runs the `loopback` plugin for each pod. containerd does, though no network
/// configuration names that plugin.
pub fn runs_loopback(runtimes: &[Settings]) -> bool {
    !runtimes.is_empty()
        && runtimes
            .iter()
            .all(|it| it.is_containerd && !it.has_own_loopback)
}

impl Settings {
    pub fn read(root: &HostRoot, runtime: &Process) -> Self {
        let arguments = runtime.arguments();
        let file = |usual| Path::new(flag(&arguments, &["--config", "-c"]).unwrap_or(usual));
        let mut settings = match runtime.name.as_str() {
            CONTAINERD => Self::of_containerd(root, file(containerd::USUAL_FILE)),
            CRI_O => {
                let drop_ins =
                    flag(&arguments, &["--config-dir", "-d"]).unwrap_or("/etc/crio/crio.conf.d");
                Self::of_cri_o(root, file("/etc/crio/crio.conf"), drop_ins.as_ref())
            }
            _ => Self::default(),
        };
        if let Some(name) = flag(&arguments, &["--cni-default-network"]) {
            settings.network_name = Some(name.into());
        }
        settings.network_name.take_if(|it| it.is_empty());
        let Folders { config, programs } = &mut settings.folders;
        for (folders, names) in [
            (config, ["--cni-conf-dir", "--cni-config-dir"]),
            (programs, ["--cni-bin-dir", "--cni-plugin-dir"]),
        ] {
            if let Some(list) = flag(&arguments, &names) {
                *folders = absolute_folders(list.split(','));
            }
        }
        settings
    }

    pub fn of_containerd(root: &HostRoot, file: &Path) -> Self {
        let readings = containerd::read(root, file);
        let has_own_loopback = readings.each.iter().any(|it| it.has_own_loopback);
        let mut folders = readings.each.into_iter().map(|it| it.folders);
        Self {
            folders: folders.next().unwrap_or_default(),
            other_readings: folders.collect(),
            network_name: None,
            starts_no_pods: !readings.starts_pods,
            is_containerd: true,
            has_own_loopback,
        }
    }

    pub fn of_folders(folders: Folders) -> Self {
        Self {
            folders,
            ..Self::default()
        }
    }

    fn of_cri_o(root: &HostRoot, main: &Path, drop_ins: &Path) -> Self {
        let drop_ins = root.list(drop_ins).unwrap_or_default();
        let files = [main.into()]
            .into_iter()
            .chain(drop_ins.into_iter().take(MAX_DROP_INS));
        let mut all = CniTable::default();
        for file in files.filter_map(|file| read_toml::<CriOFile>(root, &file)) {
            let network = file.crio.network;
            all.update(CniTable {
                folders: Folders {
                    config: absolute_folders([network.network_dir]),
                    programs: absolute_folders(network.plugin_dirs),
                },
                network_name: network.cni_default_network,
                has_own_loopback: false,
            });
        }
        Self {
            folders: all.folders,
            network_name: all.network_name,
            ..Self::default()
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CriOFile {
    crio: CriOTable,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CriOTable {
    network: CriONetwork,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CriONetwork {
    network_dir: String,
    plugin_dirs: Vec<String>,
    cni_default_network: Option<String>,
}

pub(super) fn read_text(root: &HostRoot, file: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&root.read(file, MAX_SIZE).ok()?).into())
}

pub(super) fn read_toml<T: DeserializeOwned>(root: &HostRoot, file: &Path) -> Option<T> {
    toml::parse(&read_text(root, file)?)
}

/// The CNI settings in one TOML table of containerd or CRI-O.
#[derive(Default, PartialEq)]
pub(super) struct CniTable {
    pub folders: Folders,
    pub network_name: Option<String>,
    pub has_own_loopback: bool,
}

impl CniTable {
    /// Takes each setting that `later` has, and keeps the rest.
    pub fn update(&mut self, later: Self) {
        let Folders { config, programs } = later.folders;
        if !config.is_empty() {
            self.folders.config = config;
        }
        if !programs.is_empty() {
            self.folders.programs = programs;
        }
        self.network_name = later.network_name.or(self.network_name.take());
        self.has_own_loopback |= later.has_own_loopback;
    }
}

/// Leaves out empty and relative paths.
pub(super) fn absolute_folders(paths: impl IntoIterator<Item: AsRef<str>>) -> Vec<PathBuf> {
    let paths = paths.into_iter().map(|it| PathBuf::from(it.as_ref()));
    paths.filter(|it| it.has_root()).take(MAX_FOLDERS).collect()
}

/// The files that match a path with at most one `*`, in its last part.
pub(super) fn matching(root: &HostRoot, pattern: &Path) -> Vec<PathBuf> {
    let (Some(folder), Some((start, end))) = (
        pattern.parent(),
        pattern.to_str().and_then(|it| it.split_once('*')),
    ) else {
        return vec![pattern.into()];
    };
    let mut files = root.list(folder).unwrap_or_default();
    files.retain(|file| {
        file.to_str()
            .is_some_and(|file| file.starts_with(start) && file.ends_with(end))
    });
    files
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn read(name: &str, files: &[(&str, &str)]) -> Settings {
        let host = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = host.path().join("etc").join(name).join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let runtime = Process {
            pid: 0,
            name: name.into(),
            started: Default::default(),
            is_root: true,
        };
        Settings::read(&HostRoot::open(&host).unwrap(), &runtime)
    }

    fn folders(config: &[&str], programs: &[&str]) -> Folders {
        let paths = |list: &[&str]| list.iter().map(PathBuf::from).collect();
        Folders {
            config: paths(config),
            programs: paths(programs),
        }
    }

    #[test]
    fn containerd_settings_are_read_in_both_forms_and_through_imports() {
        let two = "version = 2\r\nimports = ['conf.d/*.toml']\r\n[plugins.\"io.containerd.grpc.v1.cri\".cni]\r\n conf_dir = \"/a\" # here\r\n bin_dir = '/b'";
        let alone = read(CONTAINERD, &[("config.toml", two)]);
        assert_eq!(alone.folders, folders(&["/a"], &["/b"]));
        assert!(runs_loopback(&[alone]));

        let three = "[plugins.'io.containerd.cri.v1.runtime'.cni]\nuse_internal_loopback = true\nbin_dir = ''\nbin_dirs = ['/c',\n'/d']";
        let both = read(
            CONTAINERD,
            &[
                ("config.toml", two),
                ("conf.d/a.toml", three),
                ("conf.d/b.toml.old", two),
            ],
        );
        assert_eq!(both.folders, folders(&["/a"], &["/b"]));
        assert_eq!(both.other_readings, [folders(&["/a"], &["/c", "/d"])]);
        assert!(!runs_loopback(&[both]));
    }

    #[test]
    fn where_the_versions_of_containerd_differ_each_reading_is_kept() {
        let usual = || folders(&["/etc/cni/net.d"], &["/opt/cni/bin"]);
        let own = || folders(&["/a"], &["/opt/cni/bin"]);
        let table = "[plugins.'io.containerd.grpc.v1.cri'.cni]\nconf_dir = '/a'";
        let registry = "[plugins.'io.containerd.grpc.v1.cri'.registry]\nconfig_path = '/r'";
        for (start, expected) in [
            ("", vec![usual(), own()]),
            ("version = 2", vec![own()]),
            (
                "version = 2\nimports = ['registry.toml']",
                vec![usual(), own()],
            ),
            ("version = 3", vec![usual()]),
        ] {
            let main = format!("{start}\n{table}");
            let read = read(
                CONTAINERD,
                &[("config.toml", &main), ("registry.toml", registry)],
            );
            let all = Vec::from_iter([read.folders].into_iter().chain(read.other_readings));
            assert_eq!(all, expected, "{start}");
        }
        assert_eq!(read(CONTAINERD, &[]).folders, usual());
        assert_eq!(
            read(CONTAINERD, &[("config.toml", "[")]).folders,
            Folders::default()
        );
        assert!(read(CONTAINERD, &[("config.toml", "disabled_plugins = ['cri']")]).starts_no_pods);
    }

    #[test]
    fn every_form_of_a_table_is_read_alike() {
        for text in [
            "\u{feff}[plugins.cri.cni]\nconf_dir = '/a'",
            "[plugins]\n'cri' . cni.conf_dir = \"\\u002fa\"",
            "plugins = { other = 1, cri = { cni = { conf_dir = '''/a''' } } }",
        ] {
            let settings = read(CONTAINERD, &[("config.toml", text)]);
            assert_eq!(
                settings.folders,
                folders(&["/a"], &["/opt/cni/bin"]),
                "{text}"
            );
        }
    }

    #[test]
    fn a_drop_in_of_cri_o_overrides_only_what_it_sets() {
        let nested = format!("a = {}", "[".repeat(100_000));
        let settings = read(
            CRI_O,
            &[
                (
                    "crio.conf",
                    "[crio.network]\nnetwork_dir = '/a'\nplugin_dirs = ['/b']",
                ),
                ("crio.conf.d/1", "[crio.network]\nnetwork_dir = '/c'"),
                ("crio.conf.d/2", &nested),
            ],
        );
        assert_eq!(settings.folders, folders(&["/c"], &["/b"]));
        assert_eq!(on_invalid(&[settings]), OnInvalid::TryNext);
    }

    #[test]
    fn the_last_value_of_a_flag_wins_in_either_form() {
        let words = ["--config=/a", "-c", "/b", "--other"].map(String::from);
        assert_eq!(flag(&words, &["--config", "-c"]), Some("/b"));
        assert_eq!(flag(&words, &["--other"]), None);
    }
}
