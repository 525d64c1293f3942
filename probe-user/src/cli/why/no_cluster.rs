//! Stands in for `cluster` in a build without the Kubernetes client.

use anyhow::{Result, bail};

use super::Flags;
use crate::contract::why::Explanation;

pub fn explain(_: &Flags) -> Result<Explanation> {
    bail!("this build has no Kubernetes client; run `why` on the pod's node")
}
