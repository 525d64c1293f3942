//! What a container runtime's flags and files say about CNI.

use std::path::{Path, PathBuf};

use super::config::OnInvalid;
use super::folders::Folders;
use super::toml;
use crate::host::processes::Process;
use crate::host::root::HostRoot;

const CONTAINERD: &str = "containerd";
const CRI_O: &str = "crio";
pub const NAMES: [&str; 3] = [CONTAINERD, CRI_O, "cri-dockerd"];

const MAX_SIZE: u64 = 256 * 1024;
const MAX_DROP_INS: usize = 32;
const MAX_FOLDERS: usize = 8;

#[derive(Debug, Default, PartialEq)]
pub struct Settings {
    /// Empty lists where the runtime keeps to its defaults, or its files cannot be read.
    pub folders: Folders,
    is_containerd: bool,
    has_own_loopback: bool,
}

/// containerd gives up at a file that it rejects, and the others try the next.
pub fn on_invalid(runtimes: &[Settings]) -> OnInvalid {
    if runtimes.iter().all(|runtime| runtime.is_containerd) {
        OnInvalid::GiveUp
    } else {
        OnInvalid::TryNext
    }
}

/// containerd runs the `loopback` plugin for each pod, though no network names it.
pub fn runs_loopback(runtimes: &[Settings]) -> bool {
    !runtimes.is_empty()
        && runtimes
            .iter()
            .all(|it| it.is_containerd && !it.has_own_loopback)
}

/// The value of a flag, given after `=` or as the next word.
pub fn flag<'a>(arguments: &'a [String], names: &[&str]) -> Option<&'a str> {
    arguments
        .iter()
        .enumerate()
        .rev()
        .find_map(|(index, word)| match word.split_once('=') {
            Some((name, value)) => names.contains(&name).then_some(value),
            None => arguments
                .get(index + 1)
                .filter(|_| names.contains(&word.as_str()))
                .map(String::as_str),
        })
}

impl Settings {
    pub fn read(root: &HostRoot, runtime: &Process) -> Self {
        let arguments = runtime.arguments();
        let file = |usual| Path::new(flag(&arguments, &["--config", "-c"]).unwrap_or(usual));
        let mut settings = Self::default();
        match runtime.name.as_str() {
            CONTAINERD => settings = Self::of_containerd(root, file("/etc/containerd/config.toml")),
            CRI_O => settings.read_files(root, file("/etc/crio/crio.conf"), Some("crio.conf.d/*")),
            _ => {}
        }
        let Folders { config, programs } = &mut settings.folders;
        for (folders, names) in [
            (config, ["--cni-conf-dir", "--cni-config-dir"]),
            (programs, ["--cni-bin-dir", "--cni-plugin-dir"]),
        ] {
            if let Some(list) = flag(&arguments, &names) {
                folders.clear();
                list.split(',').for_each(|path| add_folder(folders, path));
            }
        }
        settings
    }

    pub fn of_containerd(root: &HostRoot, file: &Path) -> Self {
        let mut settings = Self {
            is_containerd: true,
            ..Self::default()
        };
        settings.read_files(root, file, None);
        settings
    }

    /// Reads `main`, then the files that it imports or that match `drop_ins`, which override it.
    fn read_files(&mut self, root: &HostRoot, main: &Path, drop_ins: Option<&str>) {
        let read =
            |file: &Path| Stated::parse(&String::from_utf8_lossy(&root.read(file, MAX_SIZE).ok()?));
        let first = read(main).unwrap_or_default();
        let patterns = first.imports.iter().map(String::as_str).chain(drop_ins);
        let files = patterns.flat_map(|pattern| matching(root, &main.with_file_name(pattern)));
        let others: Vec<_> = files.take(MAX_DROP_INS).collect();
        self.update(first);
        for stated in others.iter().filter_map(|file| read(file)) {
            self.update(stated);
        }
    }

    fn update(&mut self, stated: Stated) {
        let Folders { config, programs } = stated.folders;
        if !config.is_empty() {
            self.folders.config = config;
        }
        if !programs.is_empty() {
            self.folders.programs = programs;
        }
        self.has_own_loopback |= stated.has_own_loopback;
    }
}

/// What one file of containerd or CRI-O says.
#[derive(Default)]
struct Stated {
    imports: Vec<String>,
    folders: Folders,
    has_own_loopback: bool,
}

impl Stated {
    fn parse(text: &str) -> Option<Self> {
        let mut stated = Self::default();
        let is_valid = toml::values(text, |keys, value| {
            // One more than the longest that matters, so that no longer one matches.
            let keys: Vec<&str> = keys.iter().take(5).map(AsRef::as_ref).collect();
            match keys[..] {
                ["imports"] if stated.imports.len() < MAX_DROP_INS => {
                    stated.imports.push(value.into())
                }
                // containerd has renamed the plugin that holds this table twice.
                ["plugins", _, "cni", key] | ["crio", "network", key] => stated.set(key, value),
                _ => {}
            }
        });
        is_valid.then_some(stated)
    }

    fn set(&mut self, key: &str, value: &str) {
        match key {
            "conf_dir" | "network_dir" => add_folder(&mut self.folders.config, value),
            "bin_dir" | "bin_dirs" | "plugin_dirs" => add_folder(&mut self.folders.programs, value),
            "use_internal_loopback" => self.has_own_loopback |= value == "true",
            _ => {}
        }
    }
}

fn add_folder(folders: &mut Vec<PathBuf>, path: &str) {
    if path.starts_with('/') && folders.len() < MAX_FOLDERS {
        folders.push(path.into());
    }
}

/// The files that match a path with at most one `*`, in its last part.
fn matching(root: &HostRoot, pattern: &Path) -> Vec<PathBuf> {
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
        let two = "imports = ['conf.d/*.toml']\r\n[plugins.\"io.containerd.grpc.v1.cri\".cni]\r\n conf_dir = \"/a\" # here\r\n bin_dir = '/b'";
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
        assert_eq!(both.folders, folders(&["/a"], &["/c", "/d"]));
        assert!(!runs_loopback(&[both]));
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
