//! The name of a pod or a Service.

use std::fmt;
use std::str::FromStr;

/// `NAMESPACE/NAME`. It has only the characters that Kubernetes allows, so it is safe in a URL or a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectName {
    pub namespace: String,
    pub name: String,
}

impl ObjectName {
    /// The first such name in a comment such as `shop/db:postgres cluster IP`.
    pub fn in_text(text: &str) -> Option<Self> {
        text.split([' ', ':', ',', '"'])
            .find_map(|it| it.parse().ok())
    }
}

impl FromStr for ObjectName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
        let is_name = |word: &str| {
            word.len() <= 253
                && word.starts_with(is_plain)
                && word.chars().all(|it| is_plain(it) || "-.".contains(it))
        };
        let parts = text.split_once('/');
        let (namespace, name) = parts
            .filter(|(namespace, name)| is_name(namespace) && is_name(name))
            .ok_or("write it as NAMESPACE/NAME, such as shop/cart-5d9c7")?;
        Ok(Self {
            namespace: namespace.into(),
            name: name.into(),
        })
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
