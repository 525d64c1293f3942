//! Tells the API server when this node should get no pods: conditions, Events and taints.
//!
//! ```text
//! report ─> desired (what to say) ─> plan (what differs from the Node) ─> api
//! ```
//!
//! The Node is the only memory, so a restart loses nothing. It repeats one Event at most for each
//! degraded check.

mod api;
mod desired;
mod pace;
mod plan;
mod warnings;

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use strum::VariantArray;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use self::api::NodeApi;
use self::desired::{Decider, DesiredNodeState};
use self::pace::Pace;
pub use self::plan::{FAILURE_TAINT, TaintPolicy};
use self::warnings::Warnings;
use crate::base::clock::{Moment, Stamp};
use crate::base::text::{printable, roughly};
use crate::contract::report::{Check, Report};
use crate::engine::board::Board;
use crate::engine::settings::Settings;
use crate::sys::kubernetes::api::retry_after;

const TICK: Duration = Duration::from_secs(1);

pub struct Writer {
    api: NodeApi,
    taints: TaintPolicy,
    decider: Decider,
    pace: Pace<DesiredNodeState>,
    warnings: Warnings,
}

impl Writer {
    /// Reads the credentials, but sends nothing: the API server may be down.
    pub async fn new(
        settings: &Settings,
        kubeconfig: Option<&Path>,
        taints: TaintPolicy,
        jitter: Duration,
    ) -> Result<Self> {
        Ok(Self {
            api: NodeApi::new(&settings.node_name, kubeconfig).await?,
            taints,
            decider: Decider::new(settings.hold, settings.boot_grace),
            pace: Pace::new(jitter),
            warnings: Warnings::default(),
        })
    }

    pub async fn run(mut self, board: &Board) -> Infallible {
        let started = Instant::now();
        loop {
            sleep(TICK).await;
            let (report, unproven) = board.report_at(Stamp::of(Moment::now()));
            let desired = self.decider.on(&report, &unproven, started.elapsed());
            if !self.pace.is_due(&desired, started.elapsed()) {
                continue;
            }
            match self.write(&desired, &report, started.elapsed()).await {
                Ok(()) => self.pace.succeeded(desired, started.elapsed()),
                Err(error) => {
                    let pause = roughly(self.pace.failed(started.elapsed(), retry_after(&error)));
                    warn!(
                        "{}; next try in {pause}",
                        printable(format!("{error:#}"), 1000)
                    );
                }
            }
        }
    }

    async fn write(
        &mut self,
        desired: &DesiredNodeState,
        report: &Report,
        now: Duration,
    ) -> Result<()> {
        let mut node = self.api.read().await?;
        let changes = plan::conditions(&node, desired, Timestamp::now());
        if !changes.is_empty() {
            node = self
                .api
                .set_conditions(changes.iter().map(|change| &change.condition))
                .await?;
        }
        for notice in changes.iter().filter_map(|change| change.notice(report)) {
            info!("node condition: {}", notice.reason);
            // The condition is written, so a retry would find nothing to announce.
            if let Err(error) = self.api.announce(&node, notice).await {
                warn!("{}", printable(format!("{error:#}"), 1000));
            }
        }
        if let Some(taints) = plan::taints(&node, desired, &self.taints) {
            self.api.set_taints(&node, &taints).await?;
            info!(
                "node taints: {:?}",
                Vec::from_iter(taints.iter().map(|taint| &taint.key))
            );
        }
        for &check in Check::VARIANTS {
            let notice = self.warnings.notice(check, desired, report, now);
            let announced_at = notice.as_ref().map(|_| now);
            if let Some(notice) = notice {
                self.api.announce(&node, notice).await?;
            }
            self.warnings.settle(check, desired, announced_at);
        }
        Ok(())
    }
}
