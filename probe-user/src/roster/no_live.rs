//! Stands in for `live` in a build without the feature `kubernetes`.

use std::convert::Infallible;
use std::path::Path;
use std::sync::mpsc::Receiver;

use anyhow::{Result, bail};

use super::{News, Node, Place};

const NOT_BUILT: &str = "the roster needs a build with the feature `kubernetes`";

pub fn follow(_: Option<&Path>, _: Option<&Place>, _: bool) -> Result<Receiver<News>> {
    bail!(NOT_BUILT)
}

pub fn look_up(_: Option<&Path>, _: Option<&Place>, _: &str) -> Result<Option<Node>> {
    bail!(NOT_BUILT)
}

pub async fn publish(_: Option<&Path>, _: &Place, _: &str) -> Result<Infallible> {
    bail!(NOT_BUILT)
}
