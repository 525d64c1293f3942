//! containerd's settings. 1.x and 2.x read the same files differently, and nothing on the host says
//! which runs, so each reading is kept.

use std::path::Path;

use serde::Deserialize;

use super::folders::Folders;
use super::settings::{CniTable, MAX_DROP_INS, absolute_folders, matching, read_toml};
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

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    version: Option<usize>,
    imports: Vec<String>,
    disabled_plugins: Vec<String>,
    plugins: Plugins,
}

/// The sections named in [`PLUGINS`].
#[derive(Default, Deserialize)]
struct Plugins {
    #[serde(rename = "cri")]
    version_1: Option<Section>,
    #[serde(rename = "io.containerd.grpc.v1.cri")]
    version_2: Option<Section>,
    #[serde(rename = "io.containerd.cri.v1.runtime")]
    version_3: Option<Section>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Section {
    cni: Cni,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cni {
    conf_dir: String,
    bin_dir: String,
    bin_dirs: Vec<String>,
    use_internal_loopback: bool,
}

pub struct Readings {
    /// Without repeats. Empty if the main file cannot be read.
    pub each: Vec<CniTable>,
    /// False for one that only serves Docker.
    pub starts_pods: bool,
}

pub fn read(root: &HostRoot, path: &Path) -> Readings {
    let parsed = |path: &Path| read_toml::<File>(root, path);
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
            .take(MAX_DROP_INS)
            .flat_map(|it| matching(root, &path.with_file_name(it)));
        Vec::from_iter(files.take(MAX_DROP_INS).filter_map(|it| parsed(&it)))
    };
    let imports = imported(&main.imports);
    let version = main.version.unwrap_or(1);
    let mut each = Vec::from_iter((version < 3).then(|| merge_as_1_x(version, &main, &imports)));
    each.push(merge_as_2_x(version, &main, &imports));
    if main.imports.is_empty() {
        each.push(merge_as_2_x(
            version,
            &main,
            &imported(&[USUAL_IMPORTS.into()]),
        ));
    }
    for CniTable {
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
        starts_pods: !(main.disabled_plugins.iter()).any(|it| PLUGINS.contains(&it.as_str())),
    }
}

/// containerd 1.x reads only the section for the main file's version. The last file that has this
/// section replaces it whole.
fn merge_as_1_x(version: usize, main: &File, imports: &[File]) -> CniTable {
    let files = [main].into_iter().chain(imports);
    let mut sections = files.filter_map(|it| it.sections()[usize::from(version == 2)]);
    sections.next_back().map(Section::table).unwrap_or_default()
}

/// containerd 2.x also reads the sections of later versions, and each file overrides only what it sets.
fn merge_as_2_x(version: usize, main: &File, imports: &[File]) -> CniTable {
    let mut table = CniTable::default();
    for file in [main].into_iter().chain(imports) {
        let oldest = file.version.unwrap_or(version).clamp(1, 3) - 1;
        for section in file.sections()[oldest..].iter().flatten() {
            table.update(section.table());
        }
    }
    table
}

impl File {
    /// Oldest first.
    fn sections(&self) -> [Option<&Section>; 3] {
        let Plugins {
            version_1,
            version_2,
            version_3,
        } = &self.plugins;
        [version_1, version_2, version_3].map(Option::as_ref)
    }
}

impl Section {
    fn table(&self) -> CniTable {
        let cni = &self.cni;
        CniTable {
            folders: Folders {
                config: absolute_folders([&cni.conf_dir]),
                programs: absolute_folders([&cni.bin_dir].into_iter().chain(&cni.bin_dirs)),
            },
            network_name: None,
            has_own_loopback: cni.use_internal_loopback,
        }
    }
}
