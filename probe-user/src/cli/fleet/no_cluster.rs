//! Stands in for `cluster` in a build without the Kubernetes client.

use anyhow::{Result, bail};

use super::daemons::{Limits, Question};
use crate::fleet::Gathered;

#[derive(clap::Args)]
pub struct ClusterFlags {}

impl ClusterFlags {
    pub async fn gather(&self, _: &Question, _: Limits) -> Result<Gathered> {
        bail!("this build has no Kubernetes client; give --from")
    }
}
