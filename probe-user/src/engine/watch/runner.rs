//! The loop that every watch runs in.

use std::any::Any;
use std::convert::Infallible;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::registry::Registry;
use tracing::error;

use super::{Context, Watch};
use crate::base::clock::Moment;
use crate::sys::bpf::Loader;

const ASSESSMENT_PERIOD: Duration = Duration::from_secs(1);

/// What a check needs to start its watch.
pub struct Launcher<'a> {
    pub context: Context,
    pub loader: &'a mut Loader,
    pub registry: &'a mut Registry,
}

/// A watch that runs until the process ends.
pub struct Running(Arc<dyn Any + Send + Sync>);

impl Running {
    /// Lets a command ask the watch what it has seen. `None` if the watch is of another type.
    pub fn as_watch<W: Watch>(&self) -> Option<Arc<Mutex<W>>> {
        Arc::clone(&self.0).downcast().ok()
    }
}

impl Launcher<'_> {
    pub fn launch<W: Watch>(
        self,
        start: fn(&Context, &mut Loader, &mut Registry) -> Result<W>,
    ) -> Result<Running> {
        let watch = start(&self.context, self.loader, self.registry)
            .with_context(|| format!("cannot start the {} check", W::CHECK))?;
        Ok(Running(spawn(watch, self.context)?))
    }
}

fn spawn<W: Watch>(watch: W, context: Context) -> io::Result<Arc<Mutex<W>>> {
    let watch = Arc::new(Mutex::new(watch));
    let handle = Arc::clone(&watch);
    std::thread::Builder::new()
        .name(W::CHECK.to_string())
        .spawn(move || {
            let reason = match catch_unwind(AssertUnwindSafe(|| run(&watch, &context))) {
                Ok(Err(error)) => error.to_string(),
                Err(_) => "it panicked".to_owned(),
            };
            context.events.board.abandon(W::CHECK, &reason);
            error!("the {} watch has ended: {reason}", W::CHECK);
        })?;
    Ok(handle)
}

fn run<W: Watch>(watch: &Mutex<W>, context: &Context) -> io::Result<Infallible> {
    let mut next_assessment = Moment::now();
    loop {
        let mut watch = watch.lock();
        let now = Moment::now();
        let mut wanted = watch.collect(now);
        if now >= next_assessment {
            watch.assess(now);
            // Counted from now, so that n assessments always span at least n - 1 whole periods.
            next_assessment = now + ASSESSMENT_PERIOD;
            wanted = watch.collect(Moment::now());
        }
        MutexGuard::unlock_fair(watch);
        let wake = wanted.map_or(next_assessment, |wanted| wanted.min(next_assessment));
        context.wakeups.wait(wake.since(Moment::now()))?;
    }
}
