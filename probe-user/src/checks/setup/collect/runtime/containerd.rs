//! containerd's settings. 1.x and 2.x read the same files differently, and nothing on the host says
//! which runs, so each reading is kept.

use std::path::Path;

use super::folders::Folders;
use super::settings::{MAX_DROP_INS, Stated, matching, read_text};
use super::toml;
use crate::sys::root::{FileError, HostRoot};

pub const USUAL_FILE: &str = "/etc/containerd/config.toml";
/// From 2.2 these are imported unless the main file says otherwise.
const USUAL_IMPORTS: &str = "/etc/containerd/conf.d/*.toml";
/// The names of the plugin that holds the `cni` table, in versions 1, 2 and 3 of the file.
const PLUGINS: [&str; 3] = [
    "cri",
    "io.containerd.grpc.v1.cri",
    "io.containerd.cri.v1.runtime",
];

#[derive(Default)]
struct File {
    version: Option<usize>,
    imports: Vec<String>,
    disables_cri: bool,
    /// For each of `PLUGINS` that has any setting here.
    sections: [Option<Stated>; 3],
}

pub struct Readings {
    /// Without repeats. Empty if the main file cannot be read.
    pub each: Vec<Stated>,
    /// False for one that only serves Docker.
    pub starts_pods: bool,
}

pub fn read(root: &HostRoot, path: &Path) -> Readings {
    let parsed = |path: &Path| File::parse(&read_text(root, path)?);
    let is_absent = path == Path::new(USUAL_FILE) && root.kind(path) == Err(FileError::Missing);
    let Some(main) = parsed(path).or_else(|| is_absent.then(File::default)) else {
        return Readings {
            each: Vec::new(),
            starts_pods: true,
        };
    };
    let imported = |patterns: &[String]| {
        let files = patterns
            .iter()
            .flat_map(|it| matching(root, &path.with_file_name(it)));
        Vec::from_iter(files.take(MAX_DROP_INS).filter_map(|it| parsed(&it)))
    };
    let imports = imported(&main.imports);
    let version = main.version.unwrap_or(1);
    let mut each = Vec::from_iter((version < 3).then(|| as_first_series(version, &main, &imports)));
    each.push(as_second_series(version, &main, &imports));
    if main.imports.is_empty() {
        each.push(as_second_series(
            version,
            &main,
            &imported(&[USUAL_IMPORTS.into()]),
        ));
    }
    for Stated {
        folders: Folders { config, programs },
        ..
    } in &mut each
    {
        for (folders, usual) in [(config, "/etc/cni/net.d"), (programs, "/opt/cni/bin")] {
            if folders.is_empty() {
                folders.push(usual.into());
            }
        }
    }
    each.dedup();
    Readings {
        each,
        starts_pods: !main.disables_cri,
    }
}

/// One plugin's name counts, and the last file that mentions it replaces its whole section.
fn as_first_series(version: usize, main: &File, imports: &[File]) -> Stated {
    let files = [main].into_iter().chain(imports);
    let mut sections = files.filter_map(|it| it.sections[usize::from(version == 2)].clone());
    sections.next_back().unwrap_or_default()
}

/// Older names are migrated, and each file overrides only what it sets.
fn as_second_series(version: usize, main: &File, imports: &[File]) -> Stated {
    let mut stated = Stated::default();
    for file in [main].into_iter().chain(imports) {
        let oldest = file.version.unwrap_or(version).clamp(1, 3) - 1;
        for section in file.sections[oldest..].iter().flatten() {
            stated.update(section.clone());
        }
    }
    stated
}

impl File {
    fn parse(text: &str) -> Option<Self> {
        let mut file = Self::default();
        let is_valid = toml::values(text, |keys, value| {
            // One more than the longest that matters, so that no longer one matches.
            let keys: Vec<&str> = keys.iter().take(5).map(AsRef::as_ref).collect();
            match keys[..] {
                ["version"] => file.version = value.parse().ok(),
                ["imports"] if file.imports.len() < MAX_DROP_INS => file.imports.push(value.into()),
                ["disabled_plugins"] => file.disables_cri |= PLUGINS.contains(&value),
                ["plugins", plugin, ref rest @ ..] => {
                    if let Some(at) = PLUGINS.iter().position(|it| *it == plugin) {
                        let section = file.sections[at].get_or_insert_default();
                        if let ["cni", key] = rest {
                            section.set(key, value);
                        }
                    }
                }
                _ => {}
            }
        });
        is_valid.then_some(file)
    }
}
