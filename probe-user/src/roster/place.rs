//! Where the roster is published.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::base::object_name::ObjectName;

/// The ConfigMap with the whole list. The one with the changes has `-changes` after its name.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub namespace: String,
    pub name: String,
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse() {
            Ok(ObjectName { namespace, name }) => Ok(Self { namespace, name }),
            Err(_) => Err("write a namespace and a ConfigMap, as kube-system/netvitals-roster"),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(text, "{}/{}", self.namespace, self.name)
    }
}
