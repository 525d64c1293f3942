//! Stands in for `reader.rs` in a build without the feature `kubernetes`.

use std::path::Path;

use anyhow::{Result, bail};

use crate::checks::routing::topology::roster::{ListedNode, NodeDetails};

pub enum NodeReader {}

impl NodeReader {
    pub fn open(_: Option<&Path>) -> Result<Self> {
        bail!("--roster needs a build with the feature `kubernetes`")
    }

    pub fn list(&self) -> Result<Vec<ListedNode>> {
        match *self {}
    }

    pub fn describe(&self, _: &str) -> Result<Option<NodeDetails>> {
        match *self {}
    }
}
