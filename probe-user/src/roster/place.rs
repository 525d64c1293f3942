//! Where the roster is published.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

/// The ConfigMap with the whole list. The one with the changes has `-changes` after its name.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub namespace: String,
    pub name: String,
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_allowed = |it: char| matches!(it, 'a'..='z' | '0'..='9' | '-' | '.');
        let is_name =
            |it: &str| it.starts_with(char::is_alphanumeric) && it.chars().all(is_allowed);
        match text.trim().split_once('/') {
            Some((namespace, name)) if is_name(namespace) && is_name(name) => Ok(Self {
                namespace: namespace.into(),
                name: name.into(),
            }),
            _ => Err("write a namespace and a ConfigMap, as kube-system/netvitals-roster"),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(text, "{}/{}", self.namespace, self.name)
    }
}
