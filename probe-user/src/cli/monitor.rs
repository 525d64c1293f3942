//! Starts every check's watch, and holds what the commands read from them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;

use crate::checks;
use crate::checks::routing::collect::RoutingWatch;
use crate::checks::services::collect::ServicesWatch;
use crate::checks::setup::collect::SetupWatch;
use crate::contract::event::Event;
use crate::engine::board::Board;
use crate::engine::losses::Losses;
use crate::engine::recording::Recorder;
use crate::engine::settings::Settings;
use crate::engine::watch::{Context, Events, Launcher, Running, Watch};
use crate::output::metrics;
use crate::sys::bpf::{Hooks, Loader};
use crate::sys::memory;
use crate::sys::outcomes::{self, PodSockets};
use crate::sys::wakeups::Wakeups;

/// The running probe. Its threads end with the process, and the kernel then frees every program.
pub struct Monitor {
    pub board: Arc<Board>,
    pub registry: Registry,
    /// Commands ask these watches for more than the board has.
    pub routing: Arc<Mutex<RoutingWatch>>,
    setup: Arc<Mutex<SetupWatch>>,
    services: Arc<Mutex<ServicesWatch>>,
    pub hooks: Hooks,
    pub losses: Losses,
    /// What was looked up in the kernel's BTF.
    pub offsets: BTreeMap<&'static str, u32>,
}

impl Monitor {
    /// Events go to `stream` if there is one, and else to the history.
    pub fn start(settings: Settings, stream: Option<SyncSender<Event>>) -> Result<Self> {
        Self::start_recording(settings, stream, None)
    }

    pub fn start_recording(
        settings: Settings,
        stream: Option<SyncSender<Event>>,
        recorder: Option<Recorder>,
    ) -> Result<Self> {
        let settings = Arc::new(settings);
        let board = Arc::new(Board::new(&settings.node_name));
        let (hooks, losses) = (Hooks::default(), Losses::default());
        let mut registry = Registry::default();
        metrics::register(&mut registry, &board, &hooks, &losses);
        let mut loader =
            Loader::open(&settings.disabled_hooks).context("cannot load kernel programs")?;
        let pod_sockets = hooks.record(outcomes::HOOK, PodSockets::attach(&mut loader));
        let context = || -> Result<Context> {
            Ok(Context {
                settings: Arc::clone(&settings),
                hooks: hooks.clone(),
                losses: losses.clone(),
                events: Events {
                    board: Arc::clone(&board),
                    stream: stream.clone(),
                    losses: losses.clone(),
                },
                pod_sockets: pod_sockets.clone(),
                wakeups: Wakeups::new()?,
                recorder: recorder.clone(),
            })
        };

        let own_metrics = registry.sub_registry_with_prefix("netvitals");

        let mut watches = Vec::new();
        for (_, check) in checks::ALL.iter() {
            watches.push((check.start)(Launcher {
                context: context()?,
                loader: &mut loader,
                registry: own_metrics,
            })?);
        }

        let offsets = loader.answers().clone();
        drop(loader);
        memory::release_freed();
        memory::release_code();
        Ok(Self {
            board,
            registry,
            routing: find(&watches),
            setup: find(&watches),
            services: find(&watches),
            hooks,
            losses,
            offsets,
        })
    }

    /// Also true while the watch is busy, which a hung host file can make it for good.
    pub fn may_have_kubelet(&self) -> bool {
        let setup = self.setup.try_lock_for(Duration::from_millis(200));
        setup.is_none_or(|setup| setup.has_kubelet())
    }

    /// Also true while the watch is busy.
    pub fn has_failing_services(&self) -> bool {
        let services = self.services.try_lock_for(Duration::from_millis(200));
        services.is_none_or(|it| it.has_failures())
    }

    /// Waits until each check has given its first verdict.
    pub fn wait_until_ready(&self) -> Result<()> {
        while self.board.last_evaluation().is_none() {
            if let Some(error) = self.board.liveness_error() {
                bail!(error);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}

fn find<W: Watch>(watches: &[Running]) -> Arc<Mutex<W>> {
    let found = watches.iter().find_map(Running::as_watch);
    found.expect("every check in the list has been started")
}
