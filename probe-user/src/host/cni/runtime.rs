//! Where the container runtime looks for CNI configuration and plugins.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::config::OnInvalid;
use crate::host::processes::Process;
use crate::host::root::HostRoot;

pub const NAMES: [&str; 3] = ["containerd", "crio", "cri-dockerd"];

const MAX_SIZE: u64 = 256 * 1024;
const MAX_DROP_INS: usize = 32;
const MAX_FOLDERS: usize = 8;

/// Empty lists where the runtime keeps to its defaults, or its settings cannot be read.
#[derive(Debug, Default, PartialEq)]
pub struct Folders {
    pub config: Vec<PathBuf>,
    pub programs: Vec<PathBuf>,
}

/// CRI-O passes over a file that it rejects.
pub fn on_invalid(runtimes: &[&Process]) -> OnInvalid {
    if runtimes.iter().any(|runtime| runtime.name != "containerd") {
        OnInvalid::TryNext
    } else {
        OnInvalid::GiveUp
    }
}

/// What the flags and settings of the running runtimes say. Docker has a containerd of its own,
/// which says nothing.
pub fn folders(root: &HostRoot, runtimes: &[&Process]) -> Folders {
    let mut all = Folders::default();
    for runtime in runtimes {
        let arguments = runtime.arguments();
        let mut folders = Folders::default();
        for file in settings_files(root, &runtime.name, &arguments) {
            folders.update(&root.read(file, MAX_SIZE).unwrap_or_default());
        }
        let listed = |names| {
            flag(&arguments, names).map(|list| list.split(',').map(PathBuf::from).collect())
        };
        all.config
            .extend(listed(&["--cni-conf-dir", "--cni-config-dir"]).unwrap_or(folders.config));
        all.programs
            .extend(listed(&["--cni-bin-dir", "--cni-plugin-dir"]).unwrap_or(folders.programs));
    }
    for list in [&mut all.config, &mut all.programs] {
        list.retain(|folder| folder.is_absolute());
        list.dedup();
        list.truncate(MAX_FOLDERS);
    }
    all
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

/// Later files override earlier ones.
fn settings_files(root: &HostRoot, runtime: &str, arguments: &[String]) -> Vec<PathBuf> {
    let given = flag(arguments, &["--config", "-c"]);
    match runtime {
        "containerd" => vec![given.unwrap_or("/etc/containerd/config.toml").into()],
        "crio" => {
            let main = Path::new(given.unwrap_or("/etc/crio/crio.conf"));
            let drop_ins = root.list("/etc/crio/crio.conf.d").unwrap_or_default();
            [main.into()]
                .into_iter()
                .chain(drop_ins.into_iter().take(MAX_DROP_INS))
                .collect()
        }
        _ => Vec::new(),
    }
}

impl Folders {
    fn update(&mut self, settings: &[u8]) {
        let Ok(settings) = String::from_utf8_lossy(settings)
            .parse::<Table>()
            .map(Value::Table)
        else {
            return;
        };
        // containerd has renamed the plugin that holds this table twice.
        let plugins = settings
            .get("plugins")
            .and_then(Value::as_table)
            .into_iter()
            .flat_map(Table::values);
        let crio = settings.get("crio").and_then(|crio| crio.get("network"));
        for table in plugins.filter_map(|plugin| plugin.get("cni")).chain(crio) {
            replace(&mut self.config, table, &["conf_dir", "network_dir"]);
            replace(
                &mut self.programs,
                table,
                &["bin_dir", "bin_dirs", "plugin_dirs"],
            );
        }
    }
}

fn replace(folders: &mut Vec<PathBuf>, table: &Value, keys: &[&str]) {
    let values = keys.iter().filter_map(|key| table.get(key));
    let paths = values.flat_map(|value| {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
    });
    let found: Vec<PathBuf> = paths
        .filter_map(Value::as_str)
        .filter(|it| !it.is_empty())
        .map(Into::into)
        .collect();
    if !found.is_empty() {
        *folders = found;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(files: &[&str]) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let mut folders = Folders::default();
        files
            .iter()
            .for_each(|text| folders.update(text.as_bytes()));
        (folders.config, folders.programs)
    }

    #[test]
    fn both_forms_of_containerd_settings_are_read() {
        let two = "version = 2\r\n[plugins.\"io.containerd.grpc.v1.cri\".cni]\r\n conf_dir = \"/a\" # here\r\n bin_dir = '/b'";
        assert_eq!(after(&[two]), (vec!["/a".into()], vec!["/b".into()]));
        let three =
            "[plugins.'io.containerd.cri.v1.runtime'.cni]\nbin_dir = ''\nbin_dirs = ['/b',\n'/c']";
        assert_eq!(after(&[three]), (vec![], vec!["/b".into(), "/c".into()]));
    }

    #[test]
    fn a_drop_in_of_cri_o_overrides_only_what_it_sets() {
        let main = "[crio.network]\nnetwork_dir = '/a'\nplugin_dirs = ['/b']";
        let nested = format!("a = {}", "[".repeat(100_000));
        let files = [
            main,
            "[crio.network]\nnetwork_dir = '/c'",
            "not TOML",
            &nested,
        ];
        assert_eq!(after(&files), (vec!["/c".into()], vec!["/b".into()]));
    }

    #[test]
    fn the_last_value_of_a_flag_wins_in_either_form() {
        let words = ["--config=/a", "-c", "/b", "--other"].map(String::from);
        assert_eq!(flag(&words, &["--config", "-c"]), Some("/b"));
        assert_eq!(flag(&words, &["--other"]), None);
    }
}
