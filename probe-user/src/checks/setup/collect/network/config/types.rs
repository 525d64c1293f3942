//! Checks the JSON types of the fields that libcni decodes itself. libcni runs no plugin if a field
//! has the wrong type. Go accepts `null` for any type.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Object, decode, field};

type Texts = Vec<Option<String>>;

/// The error is the rest of a sentence that starts with "gives plugin 1".
pub fn check_plugin(plugin: &RawValue) -> Result<(), String> {
    let Some(plugin) = decode::<Object<'_>>(plugin) else {
        return Ok(());
    };
    for key in ["cniVersion", "name", "type"] {
        require::<String>(&plugin, "", key, "a string")?;
    }
    for key in ["capabilities", "ipam", "dns", "prevResult"] {
        require::<Object<'_>>(&plugin, "", key, "an object")?;
    }
    let section = |key| field::<Object<'_>>(&plugin, key).unwrap_or_default();
    let capabilities = section("capabilities");
    // An error names only well-known keys, since the file may hold credentials.
    for key in ["portMappings", "bandwidth", "ipRanges", "ips", "mac", "dns"] {
        require::<bool>(&capabilities, "capabilities.", key, "true or false")?;
    }
    if capabilities
        .values()
        .any(|it| decode::<Option<bool>>(it).is_none())
    {
        return Err("\"capabilities\" that are not all true or false".into());
    }
    require::<String>(&section("ipam"), "ipam.", "type", "a string")?;
    let dns = section("dns");
    require::<String>(&dns, "dns.", "domain", "a string")?;
    for key in ["nameservers", "search", "options"] {
        require::<Texts>(&dns, "dns.", key, "a list of strings")?;
    }
    match field::<String>(&plugin, "type") {
        Some(name) if name.contains('/') => Err("a \"type\" that is a path, not a name".into()),
        _ => Ok(()),
    }
}

fn require<'a, T: Deserialize<'a>>(
    object: &Object<'a>,
    section: &str,
    key: &str,
    kind: &str,
) -> Result<(), String> {
    let mut values = object
        .iter()
        .filter(|(name, _)| name.eq_ignore_ascii_case(key));
    match values.all(|(_, value)| decode::<Option<T>>(value).is_some()) {
        true => Ok(()),
        false => Err(format!("a \"{section}{key}\" that is not {kind}")),
    }
}
