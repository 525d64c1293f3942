//! The CNI network configuration, read as a container runtime reads it.

mod ipam;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::host::root::{FileError, FileKind, HostRoot};
use crate::observe::setup::{Config, Network};

/// Real files have a few hundred bytes.
const MAX_SIZE: u64 = 1 << 20;
const MAX_INVALID_FILES: usize = 32;
const MAX_PLUGINS: usize = 32;
const MAX_NAME: usize = 255;

/// Plugins known to run the program that their `ipam.type` names. Others may serve it themselves.
const RUN_THEIR_IPAM: [&str; 8] = [
    "bridge",
    "calico",
    "dummy",
    "host-device",
    "ipvlan",
    "macvlan",
    "ptp",
    "vlan",
];

/// Its values stay text until they are asked for: as a tree, a file can take 100 times its size.
type Object<'a> = BTreeMap<String, &'a RawValue>;

/// What a runtime does when the first file is invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnInvalid {
    /// As containerd does.
    GiveUp,
    /// As CRI-O does.
    TryNext,
}

/// Reads the configuration in the first of `folders` that has any.
pub fn find(root: &HostRoot, folders: &[PathBuf], on_invalid: OnInvalid) -> Config {
    let (mut existing, mut ignored) = (Vec::new(), Vec::new());
    for folder in folders {
        let entries = match root.list(folder) {
            Ok(entries) => entries,
            Err(error @ (FileError::Unreadable(_) | FileError::TooManyEntries)) => {
                return unreadable(folder, error);
            }
            Err(_) => continue,
        };
        let (files, others): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|path| is_config(root, path));
        let mut configs = files.iter().map(|file| read(root, file));
        if let Some(first) = configs.next() {
            return match (&first, on_invalid) {
                (Config::Invalid { .. }, OnInvalid::TryNext) => configs
                    .take(MAX_INVALID_FILES)
                    .find(|config| !matches!(config, Config::Invalid { .. }))
                    .or_else(|| (files.len() > MAX_INVALID_FILES + 1).then(|| too_many(folder)))
                    .unwrap_or(first),
                _ => first,
            };
        }
        existing.push(folder.clone());
        ignored.extend(others.into_iter().take(3));
    }
    let folder = existing.first().or(folders.first()).cloned();
    Config::Absent {
        folder: folder.unwrap_or_default(),
        ignored,
    }
}

/// The network that Multus gives to pods that ask for no other: the next one in its folder.
pub(super) fn behind_multus(root: &HostRoot, multus: &Network) -> Option<Network> {
    let files = root.list(multus.file.parent()?).ok()?;
    let mut later = files.iter().filter(|file| **file > multus.file);
    match read(root, later.find(|file| is_config(root, file))?) {
        Config::Valid(network) => Some(network),
        _ => None,
    }
}

fn is_config(root: &HostRoot, path: &Path) -> bool {
    let name = path.to_string_lossy();
    let extensions = [".conf", ".conflist", ".json"];
    extensions.iter().any(|extension| name.ends_with(extension))
        && root.kind(path) != Ok(FileKind::Folder)
}

fn read(root: &HostRoot, file: &Path) -> Config {
    let network = match root.read(file, MAX_SIZE) {
        Ok(bytes) => parse(file, &bytes, |name| plugin_files(root, file, name)),
        Err(error @ FileError::Unreadable(_)) => return unreadable(file, error),
        Err(FileError::Missing) if root.link_target(file).is_some() => {
            Err("is a dangling link".into())
        }
        Err(error) => Err(error.to_string()),
    };
    network.map_or_else(
        |fault| Config::Invalid {
            file: file.into(),
            fault,
        },
        Config::Valid,
    )
}

fn unreadable(path: &Path, error: FileError) -> Config {
    Config::Unreadable(format!("{} {error}", path.display()))
}

fn too_many(folder: &Path) -> Config {
    let folder = folder.display();
    Config::Unreadable(format!(
        "{folder} begins with more than {MAX_INVALID_FILES} invalid files"
    ))
}

/// Since CNI 1.1, a list's plugins may also lie in a folder beside it, named for the network.
fn plugin_files(root: &HostRoot, list: &Path, network: &str) -> Vec<Box<RawValue>> {
    let files = root.list(list.with_file_name(network)).unwrap_or_default();
    files
        .iter()
        .filter(|file| file.extension().is_some_and(|ending| ending == "conf"))
        .take(MAX_PLUGINS)
        .filter_map(|file| serde_json::from_slice(&root.read(file, MAX_SIZE / 16).ok()?).ok())
        .collect()
}

/// Parses the contents of `file`. `more_plugins` gives those kept outside it, by network name.
///
/// A fault is the rest of a sentence that starts with the path. It never quotes the file, which
/// may hold credentials.
pub fn parse(
    file: &Path,
    bytes: &[u8],
    more_plugins: impl FnOnce(&str) -> Vec<Box<RawValue>>,
) -> Result<Network, String> {
    if bytes.trim_ascii().is_empty() {
        return Err("is empty".into());
    }
    if bytes.starts_with("\u{feff}".as_bytes()) {
        return Err("starts with a byte-order mark, which JSON does not allow".into());
    }
    // Go's decoder replaces what is not UTF-8, and goes on.
    let text = String::from_utf8_lossy(bytes);
    let whole: &RawValue =
        serde_json::from_str(&text).map_err(|error| format!("is not valid JSON: {error}"))?;
    let document: Object<'_> = decode(whole).ok_or("is not a JSON object")?;
    let plugins = if file.to_string_lossy().ends_with(".conflist") {
        listed_plugins(&document, more_plugins)?
    } else if document.contains_key("plugins") && field::<&RawValue>(&document, "type").is_none() {
        return Err("holds a list of plugins, but is not named .conflist".into());
    } else {
        vec![whole.to_owned()]
    };
    let mut network = Network {
        file: file.into(),
        ..Network::default()
    };
    let name: String = field(&document, "name").unwrap_or_default();
    for (index, plugin) in plugins.iter().enumerate() {
        add_plugin(&mut network, &name, plugin)
            .ok_or_else(|| format!("gives plugin {} no \"type\"", index + 1))?;
    }
    Ok(network)
}

fn listed_plugins(
    list: &Object<'_>,
    more_plugins: impl FnOnce(&str) -> Vec<Box<RawValue>>,
) -> Result<Vec<Box<RawValue>>, String> {
    let text = |key| list.get(key).map(|value| decode::<String>(value));
    if text("cniVersion") == Some(None) {
        return Err("has a \"cniVersion\" that is not a string".into());
    }
    let name = text("name")
        .flatten()
        .ok_or("gives the network no \"name\"")?;
    let plugins = match list.get("plugins") {
        Some(plugins) => {
            let plugins: Vec<&RawValue> =
                decode(plugins).ok_or("has \"plugins\" that are not a list")?;
            plugins
                .into_iter()
                .take(MAX_PLUGINS)
                .map(ToOwned::to_owned)
                .collect()
        }
        None => more_plugins(&name),
    };
    if plugins.is_empty() {
        return Err("lists no \"plugins\"".into());
    }
    Ok(plugins)
}

fn add_plugin(network: &mut Network, network_name: &str, plugin: &RawValue) -> Option<()> {
    let plugin = decode(plugin)?;
    let name = program(&plugin)?;
    let program_of = |part| program(&field(&plugin, part)?);
    let ipam = program_of("ipam");
    let is_flannel = name == "flannel";
    if ipam
        .as_ref()
        .map_or(is_flannel, |ipam| ipam == "host-local")
        && network.pool.is_none()
    {
        let section = field(&plugin, "ipam").unwrap_or_default();
        network.pool = Some(ipam::pool(network_name, &section, is_flannel));
    }
    if is_flannel {
        let delegate = program_of("delegate");
        network.delegates.extend([
            delegate.unwrap_or_else(|| "bridge".into()),
            ipam.unwrap_or_else(|| "host-local".into()),
        ]);
        network.subnet_file = field(&plugin, "subnetFile");
    } else if RUN_THEIR_IPAM.contains(&name.as_str()) {
        network.delegates.extend(ipam);
    }
    network.plugins.push(name);
    Some(())
}

fn program(plugin: &Object<'_>) -> Option<String> {
    let name: String = field(plugin, "type")?;
    (!name.is_empty()).then(|| name.chars().take(MAX_NAME).collect())
}

/// Go matches the fields of a struct without regard to case.
fn field<'a, T: Deserialize<'a>>(object: &Object<'a>, wanted: &str) -> Option<T> {
    let (_, value) = object
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case(wanted))?;
    decode(value)
}

fn decode<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Option<T> {
    serde_json::from_str(value.get()).ok()
}

#[cfg(test)]
mod tests;
