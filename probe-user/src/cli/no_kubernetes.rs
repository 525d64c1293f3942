//! Stands in for `kubernetes.rs` in a build without that feature: no flags, and no writes.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;

use crate::engine::board::Board;
use crate::engine::settings::Settings;

#[derive(clap::Args)]
pub struct KubernetesFlags {}

impl KubernetesFlags {
    pub async fn output(
        self,
        _: &Settings,
    ) -> Result<impl AsyncFnOnce(Arc<Board>) -> Infallible + use<>> {
        Ok(async |_| std::future::pending().await)
    }
}
