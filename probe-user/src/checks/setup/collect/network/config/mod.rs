//! Reads the CNI network configuration as a container runtime does. Its errors never quote a file,
//! which may hold credentials.

mod ipam;
mod types;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::base::text::printable;
use crate::checks::setup::collect::runtime::settings::OnInvalid;
use crate::checks::setup::state::{Config, Network, PoolConfig};
use crate::sys::root::{FileError, FileKind, HostRoot};

/// Real files have a few hundred bytes.
const MAX_SIZE: u64 = 1 << 20;
/// How many files after the first are tried. If all are invalid and more remain, the check is
/// blind.
const MAX_INVALID_FILES: usize = 32;
const MAX_PLUGINS: usize = 32;
const MAX_NAME: usize = 255;

/// Plugins known to run the program that `ipam.type` names. Other plugins may have it built in.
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

/// A JSON object whose values are parsed only on demand. A fully parsed file can take 100 times its
/// size in memory.
type Object<'a> = BTreeMap<String, &'a RawValue>;

/// How a runtime chooses among the files of its folder.
pub struct Choice<'a> {
    pub on_invalid: OnInvalid,
    /// CRI-O's `cni_default_network`.
    pub network_name: Option<&'a str>,
    /// Whether a network's plugins can run. CRI-O skips a network whose plugins cannot.
    pub has_its_plugins: &'a dyn Fn(&Network) -> bool,
}

/// Reads the configuration in the first of `folders` that has a configuration file.
pub fn find(root: &HostRoot, folders: &[PathBuf], choice: &Choice<'_>) -> Config {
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
        if let Some(first) = files.first() {
            let chosen = match choice.on_invalid {
                OnInvalid::GiveUp => read(root, first),
                OnInvalid::TryNext => first_usable(root, folder, &files, choice),
            };
            return with_valid_name(chosen, choice.on_invalid);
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

/// The first usable network. If there is none, the file that best explains why.
fn first_usable(root: &HostRoot, folder: &Path, files: &[PathBuf], choice: &Choice<'_>) -> Config {
    let (mut without_plugins, mut invalid) = (None, None);
    for file in files.iter().take(MAX_INVALID_FILES + 1) {
        match read(root, file) {
            Config::Valid(it) if choice.network_name.is_some_and(|name| name != it.name) => {}
            Config::Valid(it) if !(choice.has_its_plugins)(&it) => {
                without_plugins.get_or_insert(Config::Valid(it));
            }
            config @ Config::Invalid { .. } => _ = invalid.get_or_insert(config),
            config => return config,
        }
    }
    if files.len() > MAX_INVALID_FILES + 1 {
        return too_many(folder);
    }
    without_plugins
        .or(invalid)
        .unwrap_or_else(|| Config::Invalid {
            file: folder.into(),
            fault: format!(
                "has no network named {}, which cni_default_network asks for",
                printable(choice.network_name.unwrap_or_default(), MAX_NAME)
            ),
        })
}

/// Rejects a network with an invalid name. libcni checks the name only when a pod starts, so no
/// runtime skips such a file.
fn with_valid_name(config: Config, on_invalid: OnInvalid) -> Config {
    let Some(Network { file, name, .. }) = config.network() else {
        return config;
    };
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_.-".contains(it);
    let fault = match name.chars().next() {
        // CRI-O names an unnamed network after its file.
        None if on_invalid == OnInvalid::TryNext => return config,
        None => "gives the network no \"name\"",
        Some(first) if first.is_ascii_alphanumeric() && name.chars().all(is_allowed) => {
            return config;
        }
        Some(_) => {
            "has a \"name\" that is not a letter or digit followed by letters, digits, _ . or -"
        }
    };
    Config::Invalid {
        file: file.clone(),
        fault: fault.into(),
    }
}

/// The valid networks whose files sort after the file of `network`.
pub(super) fn after<'a>(
    root: &'a HostRoot,
    network: &'a Network,
) -> impl Iterator<Item = Network> + 'a {
    let files = network
        .file
        .parent()
        .and_then(|folder| root.list(folder).ok());
    let later = files
        .into_iter()
        .flatten()
        .filter(|file| *file > network.file && is_config(root, file));
    later
        .take(MAX_INVALID_FILES)
        .filter_map(|file| read(root, &file).network().cloned())
}

/// Multus's default network, which is the next valid file in its folder.
pub fn behind_multus(root: &HostRoot, multus: &Network) -> Option<Network> {
    after(root, multus).next()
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

/// Since CNI 1.1, a conflist's plugins may also be files in a folder named after the network.
fn plugin_files(root: &HostRoot, list: &Path, network: &str) -> Vec<Box<RawValue>> {
    let files = root.list(list.with_file_name(network)).unwrap_or_default();
    files
        .iter()
        .filter(|file| file.extension().is_some_and(|ending| ending == "conf"))
        .take(MAX_PLUGINS)
        .filter_map(|file| serde_json::from_slice(&root.read(file, MAX_SIZE / 16).ok()?).ok())
        .collect()
}

/// Parses the contents of `file`. `more_plugins` gives the plugins that are kept in separate files,
/// by network name.
///
/// The error is the rest of a sentence that starts with the path. It never quotes the file, which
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
    // Go's JSON decoder replaces invalid UTF-8 instead of failing.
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
    let name: String = field(&document, "name").unwrap_or_default();
    let mut network = Network {
        file: file.into(),
        name: name.chars().take(MAX_NAME).collect(),
        ..Network::default()
    };
    for (number, plugin) in (1..).zip(&plugins) {
        types::check_plugin(plugin).map_err(|fault| format!("gives plugin {number} {fault}"))?;
        add_plugin(&mut network, &name, plugin)
            .ok_or_else(|| format!("gives plugin {number} no \"type\""))?;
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
    let is_flag = |value: &&RawValue| {
        let word = decode::<String>(value).map(|it| it.to_lowercase());
        decode::<bool>(value).is_some() || matches!(word.as_deref(), Some("true" | "false"))
    };
    if !list.get("disableCheck").is_none_or(is_flag) {
        return Err("has a \"disableCheck\" that is not true or false".into());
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
        network.pool = Some(PoolConfig {
            bridge: gateway_bridge(&name, &plugin),
            ..ipam::pool(network_name, &section, is_flannel)
        });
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

/// The bridge on which this plugin puts the gateway address. flannel does so by default, through
/// the `bridge` plugin.
fn gateway_bridge(name: &str, plugin: &Object<'_>) -> Option<String> {
    let (settings, by_default) = match name {
        "bridge" => (plugin.clone(), false),
        "flannel" => (field(plugin, "delegate").unwrap_or_default(), true),
        _ => return None,
    };
    let is_gateway = field(&settings, "isGateway").unwrap_or(by_default)
        || field(&settings, "isDefaultGateway").unwrap_or(false);
    let bridge: String = field(&settings, "bridge").unwrap_or_else(|| "cni0".into());
    (is_gateway && program(&settings).is_none_or(|it| it == "bridge"))
        .then(|| printable(bridge, MAX_NAME))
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
