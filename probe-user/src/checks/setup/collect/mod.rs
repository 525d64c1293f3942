//! All I/O of the `setup` check: the kernel's records of CNI calls, the node's files, the runtime's
//! status, and /proc for slow calls. It passes them to the state as inputs, and names no cause.
//!
//! Every process on the host pays for a syscall hook. So the daemon attaches it only while an ADD
//! runs, and for a while after a failure. The other commands always attach it.

mod calls;
mod events;
mod metrics;
pub mod network;
mod pace;
mod pools;
pub mod programs;
mod queries;
mod resync;
pub mod runtime;
mod survey;
mod witness;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context as _, Result};
use prometheus_client::registry::Registry;

use self::metrics::Metrics;
use self::pace::Pace;
use self::pools::host_local;
use self::programs::{CniPrograms, HOOKS};
use self::queries::SlowQueries;
use self::survey::Surveyor;
use self::witness::WitnessSearch;
use super::state::{Action, CallId, Change, Failure, Hint, Input, Output, Record, Setup};
use crate::base::clock::Moment;
use crate::contract::event::{CniResult, Exit, Verb};
use crate::contract::report::Check;
use crate::engine::settings::Purpose;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::{Context, Watch};
use crate::sys::bpf::Loader;
use crate::sys::memory;
use crate::sys::processes::OWN_PID_NAMESPACE;

/// How long the syscall hook stays attached after an ADD, to see the next plugin of the chain.
const HOOK_AFTER_ADD: Duration = Duration::from_millis(25);
/// How long the syscall hook stays attached after a failure, to see the whole retry.
const HOOK_AFTER_FAILURE: Duration = Duration::from_secs(120);
/// Runtimes give up on a call after four minutes. An older ADD does not keep the hook attached.
const LONGEST_ADD: Duration = Duration::from_secs(300);
/// Assessments are a little over a second apart, so every third assessment has a survey.
const SURVEY_PERIOD: Duration = Duration::from_millis(2500);
/// The check counts as blind for this long after calls went unrecorded.
const BLIND_AFTER_OVERFLOW: Duration = Duration::from_secs(30);
/// The check counts as blind for this long after a plugin ran outside our PID namespace. This is
/// longer than the pause between the kubelet's retries.
const BLIND_AFTER_HIDDEN_PLUGIN: Duration = Duration::from_secs(600);
/// More records than the ring buffer holds, but few enough that a flood cannot delay the verdict.
const RECORDS_PER_DRAIN: usize = 20_000;
const MAX_CALLS_PUBLISHED: usize = 100;

const RECORDS: &str = "cni_events";
const SYSCALLS: &str = "cni_syscalls";
const PROCESSES: &str = "cni_processes";
const PODS: &str = "cni_pods";

pub struct SetupWatch {
    context: Context,
    programs: Option<CniPrograms>,
    surveyor: Surveyor,
    witness: WitnessSearch,
    queries: SlowQueries,
    metrics: Metrics,
    setup: Feed<Setup>,
    /// What each running call has printed.
    outputs: HashMap<CallId, Output>,
    /// How many evicted pods have already been added to the loss counter.
    evicted_pods: u64,
    syscalls_until: Moment,
    blind_until: Moment,
    hidden_until: Moment,
    next_survey: Moment,
    inspections: Pace,
    resynchronizations: Pace,
    needs_resync: bool,
    /// True after a burst of calls. Their memory is released once the last call has ended.
    had_many_calls: bool,
}

impl SetupWatch {
    pub fn start(context: &Context, loader: &mut Loader, registry: &mut Registry) -> Result<Self> {
        let settings = &context.settings;
        let surveyor = Surveyor::new(&settings.host_root, &settings.cni)
            .with_context(|| format!("cannot open --host-root {}", settings.host_root.display()))?;
        let mut programs =
            CniPrograms::attach(loader, &context.hooks, settings.purpose == Purpose::Trace);
        if let Some(programs) = &mut programs {
            context.wakeups.when_readable(programs.descriptor())?;
            // Attach now, so that a kernel that refuses the hook is reported before any pod fails.
            programs.watch_syscalls(true);
            resync::mute_old_daemons(programs);
        }
        for source in [RECORDS, SYSCALLS, PROCESSES, PODS] {
            context.losses.add(source, 0);
        }
        Ok(Self {
            context: context.clone(),
            programs,
            queries: SlowQueries::start(surveyor.root().clone(), settings.hold)?,
            surveyor,
            witness: WitnessSearch::new(),
            metrics: Metrics::register(registry),
            setup: Feed::new(context),
            outputs: HashMap::new(),
            evicted_pods: 0,
            syscalls_until: Moment::BOOT,
            blind_until: Moment::BOOT,
            hidden_until: Moment::BOOT,
            next_survey: Moment::BOOT,
            inspections: Pace::new(Duration::from_secs(1)),
            resynchronizations: Pace::new(Duration::from_secs(2)),
            needs_resync: true,
            had_many_calls: false,
        })
    }

    pub fn has_kubelet(&self) -> bool {
        self.setup.installation.kubelet.is_some()
    }

    fn drain(&mut self) {
        for _ in 0..RECORDS_PER_DRAIN {
            let Some(record) = self.programs.as_mut().and_then(CniPrograms::next_record) else {
                return;
            };
            self.take(record);
        }
    }

    fn take(&mut self, record: Record) {
        let Record {
            at, call: id, pid, ..
        } = record;
        let is_tracing = self.context.settings.purpose == Purpose::Trace;
        match (&record.action, self.setup.calls.get(id)) {
            (Action::Output(bytes), Some(_)) => {
                return self.outputs.entry(id).or_default().push(bytes);
            }
            (Action::Output(_), None) => return self.mute(pid, id),
            (Action::Syscall(syscall), Some(call)) if is_tracing => {
                let event = events::syscall(call, pid, syscall);
                self.context.events.emit(at, event);
            }
            (&Action::Exit(exit), Some(call)) if call.first().pid == pid => {
                if let Some(output) = self.outputs.remove(&id).filter(|_| exit != Exit::SUCCESS) {
                    let action = output.error();
                    self.setup
                        .apply(at, Input::Process(Record { action, ..record }));
                }
            }
            _ => {}
        }
        // The history has room for only a few events, so it gets only ADDs and failures.
        let (is_worth_an_event, failure) = match self.setup.apply(at, Input::Process(record)) {
            Some(Change::Program) => (is_tracing, None),
            Some(Change::Began) => (is_tracing || self.is_add(id), None),
            Some(Change::Ended(failure)) => {
                self.count_ended_call(id, failure.as_deref(), at);
                (is_tracing || self.is_add(id) || failure.is_some(), failure)
            }
            Some(Change::Overflowed) => return self.overflow(PROCESSES, 1, at),
            Some(Change::Untracked) => return self.mute(pid, id),
            None => (false, None),
        };
        let call = self.setup.calls.get(id).filter(|_| is_worth_an_event);
        if let Some(event) = call.and_then(|call| events::program(call, pid, failure.as_deref())) {
            self.context.events.emit(at, event);
        }
    }

    fn mute(&mut self, pid: u32, id: CallId) {
        self.programs.iter_mut().for_each(|it| it.mute(pid, id));
    }

    fn is_add(&self, id: CallId) -> bool {
        self.setup
            .calls
            .get(id)
            .is_some_and(|call| call.request.verb == Verb::Add)
    }

    /// Counts an ended call, and keeps the syscall hook attached for the next plugin or a retry.
    fn count_ended_call(&mut self, id: CallId, failure: Option<&Failure>, at: Moment) {
        let Some(call) = self.setup.calls.get(id) else {
            return;
        };
        let result = failure.map_or(CniResult::Ok, |failure| failure.exit.result());
        self.metrics
            .count_call(call.plugin(), call.request.verb, result, call.age(at));
        for failed in failure.iter().flat_map(|failure| &failure.syscalls) {
            self.metrics.count_syscall(failed);
        }
        let linger = match (call.request.verb, failure) {
            (Verb::Add, None) => HOOK_AFTER_ADD,
            (Verb::Version | Verb::Other, _) | (_, None) => Duration::ZERO,
            (_, Some(_)) => HOOK_AFTER_FAILURE,
        };
        self.syscalls_until = self.syscalls_until.max(at + linger);
    }

    fn overflow(&mut self, source: &'static str, count: u64, now: Moment) {
        if count > 0 {
            self.context.losses.add(source, count);
            self.blind_until = now + BLIND_AFTER_OVERFLOW;
        }
    }

    fn count_losses(&mut self, now: Moment) {
        let lost = self
            .programs
            .as_mut()
            .map(CniPrograms::newly_lost)
            .unwrap_or_default();
        self.overflow(RECORDS, lost.lifecycle, now);
        self.overflow(PROCESSES, lost.processes, now);
        if lost.hidden > 0 {
            self.hidden_until = now + BLIND_AFTER_HIDDEN_PLUGIN;
        }
        self.context.losses.add(SYSCALLS, lost.details);
        let evicted = self.setup.pods.evicted;
        self.context.losses.add(PODS, evicted - self.evicted_pods);
        self.evicted_pods = evicted;
        // Without the kernel programs, /proc is the only source. It still shows a hung call.
        self.needs_resync |= lost.lifecycle + lost.processes > 0 || self.programs.is_none();
    }

    fn survey(&mut self, now: Moment) {
        let search_path = self.setup.calls.search_path.as_deref();
        let are_files_wanted = self.setup.pods.failing().next().is_some() || self.has_kubelet();
        let mut found = self.surveyor.survey(search_path, are_files_wanted);
        let blames_bridge =
            (self.setup.pods.failing()).any(|it| it.latest.hint == Some(Hint::BridgeAddress));
        if let Some(leases) = found.leases.as_mut().filter(|_| blames_bridge)
            && let Some(bridge) = &leases.config.bridge
        {
            leases.bridge_addresses = host_local::addresses_of(bridge);
        }
        self.setup.apply(now, Input::Survey(Box::new(found)));
        let installation = &self.setup.installation;
        self.metrics.set_free_addresses(&installation.pools);
        for plugin in installation.network().iter().flat_map(|it| &it.plugins) {
            self.metrics.register_plugin(plugin);
        }
    }

    fn blindness(&self, now: Moment) -> Vec<String> {
        let mut blind = self.context.hooks.blindness(&HOOKS);
        if now < self.blind_until {
            blind.push("CNI calls came faster than they could be recorded".into());
        }
        if now < self.hidden_until {
            blind.push(OWN_PID_NAMESPACE.into());
        }
        blind
    }

    fn publish_calls(&mut self, now: Moment) {
        let running = self.setup.calls.iter().take(MAX_CALLS_PUBLISHED);
        let running: Vec<_> = running
            .map(|(_, call)| events::running(call, now))
            .collect();
        self.metrics
            .set_oldest_call(running.first().map_or(Duration::ZERO, |call| call.age));
        self.had_many_calls |= running.len() == MAX_CALLS_PUBLISHED;
        if running.is_empty() && std::mem::take(&mut self.had_many_calls) {
            self.outputs.shrink_to_fit();
            memory::release_freed();
        }
        self.context.events.board.post_running_calls(running);
    }
}

impl Watch for SetupWatch {
    const CHECK: Check = Check::Setup;

    fn collect(&mut self, now: Moment) -> Option<Moment> {
        self.drain();
        let is_adding = self
            .setup
            .calls
            .adding()
            .next_back()
            .is_some_and(|call| call.age(now) < LONGEST_ADD);
        let wanted = is_adding
            || now < self.syscalls_until
            || self.context.settings.purpose != Purpose::Serve;
        self.programs.as_mut()?.watch_syscalls(wanted);
        Some(self.syscalls_until).filter(|until| now < *until)
    }

    fn assess(&mut self, now: Moment) {
        self.count_losses(now);
        if self.needs_resync {
            self.resynchronizations = self.resynchronizations.run(now, || {
                self.needs_resync = false;
                self.resynchronize();
            });
        }
        let slow = self.slow_calls(now);
        if !slow.is_empty() {
            self.inspections = self.inspections.run(now, || self.inspect(&slow));
        }
        // The node's files often explain a failing pod, so read them at once.
        if now >= self.next_survey || self.setup.pods.failing().next().is_some() {
            self.next_survey = now + SURVEY_PERIOD;
            self.survey(now);
            self.witness.look(&mut self.setup, now);
        }
        self.queries.exchange(&mut self.setup, now);
        let blind = self.blindness(now);
        if blind != self.setup.blind {
            self.setup.apply(now, Input::Blind(blind));
        }
        self.setup.assess(now);
        let calls = &self.setup.calls;
        self.outputs.retain(|&id, _| calls.get(id).is_some());
        self.publish_calls(now);
    }
}
