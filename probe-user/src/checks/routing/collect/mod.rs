//! All of the routing check's I/O: follows the kernel's tables, reads the packet programs' counts,
//! and sends probes.
//!
//! This folder gives no verdict, and changes the observations only by applying an [`Input`].

mod drop_counters;
mod events;
mod firewall;
mod flannel;
mod maps;
mod metrics;
mod outcomes;
mod plugin;
mod plugin_maps;
mod pods;
pub mod probes;
pub mod programs;
mod queries;
mod reasons;
mod roster;
mod ruleset;
mod signals;
pub mod sysctls;
mod tables;
mod totals;
mod wireguard;
mod witnesses;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context as _, Result};
use prometheus_client::registry::Registry;

use self::firewall::FirewallReader;
use self::maps::MapReader;
use self::metrics::Metrics;
use self::outcomes::OutcomeReader;
use self::plugin::PluginReader;
use self::pods::PodReader;
use self::probes::{Prober, Rejections};
use self::programs::{HOOKS, OverlayPrograms};
use self::reasons::ReasonFinder;
use self::roster::RosterReader;
use self::tables::TableReader;
use self::totals::Totals;
use self::wireguard::WireGuardReader;
use self::witnesses::WitnessWatch;
use super::explain as rules;
use super::explain::schedule::{self, Schedule};
use super::model::Routing;
use super::state::Input;
use super::topology::PEER_LIMIT;
use crate::base::clock::Moment;
use crate::base::tables::{RULE_LIMIT, TABLE_LIMIT};
use crate::contract::report::Check;
use crate::engine::settings::Purpose;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::{Context, Watch};
use crate::sys::bpf::Loader;
use crate::sys::memory;
use crate::sys::outcomes::{HOOK as OUTCOMES_HOOK, PodSockets};

/// The raw sockets count as hooks: without them the check sees less.
const SOCKET_HOOKS: [&str; 2] = ["icmp", "probes"];

pub struct RoutingWatch {
    context: Context,
    routing: Feed<Routing>,
    tables: TableReader,
    programs: Option<OverlayPrograms>,
    outcomes: Option<OutcomeReader>,
    totals: Totals,
    rejections: Option<Rejections>,
    prober: Option<Prober>,
    witnesses: Option<WitnessWatch>,
    schedule: Schedule,
    is_sweeping: bool,
    /// The address that the user has asked about.
    focus: Option<IpAddr>,
    plugin: PluginReader,
    pods: PodReader,
    roster: RosterReader,
    wireguard: WireGuardReader,
    maps: MapReader,
    firewall: FirewallReader,
    reasons: ReasonFinder,
    metrics: Metrics,
    /// The last map that was full, or map or sysctl that could not be read, and when.
    blind_spot: Option<(String, Moment)>,
    /// Devices and peers that the kernel's maps have no room for.
    left_out: u64,
}

impl RoutingWatch {
    pub fn start(context: &Context, loader: &mut Loader, registry: &mut Registry) -> Result<Self> {
        let Context {
            settings,
            hooks,
            wakeups,
            ..
        } = context;
        let programs = OverlayPrograms::load(loader, hooks)
            .inspect_err(|error| hooks.record_all(&HOOKS, error))
            .ok();
        let outcomes = context.pod_sockets.as_ref().map(PodSockets::reader);
        let open_raw = |hook| {
            loader
                .ensure_enabled(hook)
                .map(|()| "cannot open a raw socket, which takes CAP_NET_RAW")
        };
        let [icmp, probes] = SOCKET_HOOKS;
        let rejections = hooks.record(
            icmp,
            open_raw(icmp).and_then(|why| Rejections::open().context(why)),
        );
        let prober = || {
            hooks.record(
                probes,
                open_raw(probes).and_then(|why| Prober::open(wakeups).context(why)),
            )
        };
        let mut prober = settings.active.then(prober).flatten();
        if let Some((prober, programs)) = prober
            .as_mut()
            .zip(programs.as_ref().filter(|it| it.sees_drops))
        {
            wakeups.when_readable(&programs.ranges)?;
            prober.borrow_addresses();
        }
        let mut routing = Feed::<Routing>::new(context);
        routing.apply(Moment::now(), Input::Probing(prober.is_some()));
        Ok(Self {
            routing,
            tables: TableReader::open(context).context("cannot listen to netlink")?,
            programs,
            outcomes: outcomes.map(OutcomeReader::start).transpose()?,
            totals: Totals::default(),
            rejections,
            witnesses: WitnessWatch::start(context)?.filter(|_| prober.is_some()),
            prober,
            schedule: Schedule::for_purpose(settings.purpose),
            is_sweeping: false,
            focus: None,
            plugin: PluginReader::start(settings)?,
            pods: PodReader::default(),
            roster: RosterReader::start(context)?,
            wireguard: WireGuardReader::default(),
            maps: MapReader::start(settings)?,
            firewall: FirewallReader::start()?,
            reasons: ReasonFinder::default(),
            metrics: Metrics::register(registry, settings),
            blind_spot: None,
            left_out: 0,
            context: context.clone(),
        })
    }

    fn begin_round(&mut self, now: Moment) {
        let questions = (self.witnesses.as_mut())
            .map_or(0, |it| it.begin_round(&mut self.routing, self.focus, now));
        let visit = |id| {
            let (overlay, path) = self
                .routing
                .observations
                .peer(id)
                .filter(|(_, path)| path.can_be_probed())?;
            Some((id, schedule::every_probe(overlay, path, now)))
        };
        let visits = match (&self.prober, self.focus) {
            (None, _) => return,
            (Some(_), None) => self
                .schedule
                .next_round(&self.routing.observations, questions, now),
            (Some(_), Some(_)) => self.focused().into_iter().filter_map(visit).collect(),
        };
        if let Some(prober) = &mut self.prober {
            prober.begin_round(visits, &self.routing.observations, now);
        }
        self.take_probe_results();
    }

    fn take_probe_results(&mut self) {
        for (at, input) in self.prober.iter_mut().flat_map(Prober::take_inputs) {
            self.routing.apply(at, input);
        }
    }

    fn follow_tables(&mut self, now: Moment) {
        if self.tables.snapshot_if_due(&mut self.routing, now)
            && let Some(programs) = &mut self.programs
        {
            // While notifications were lost, a device may have been recreated with its old index.
            programs
                .traffic
                .devices()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|device| programs.forget(device));
        }
        let must_retry = self
            .programs
            .as_ref()
            .is_some_and(OverlayPrograms::misses_a_device);
        let mut has_changed = self.refresh(now);
        self.wireguard.read(&mut self.routing, now);
        has_changed |= self.refresh(now);
        if !(self.follow_captures(now) || has_changed || must_retry) {
            return;
        }
        let Context { hooks, losses, .. } = &self.context;
        let omitted: usize = self
            .routing
            .observations
            .overlays
            .values()
            .map(|overlay| overlay.peers_omitted)
            .sum();
        let sees_everything =
            self.context.settings.purpose != Purpose::Serve || self.prober.is_none();
        let left_out = omitted as u64
            + self.programs.as_mut().map_or(0, |programs| {
                programs.follow(&self.routing.observations, sees_everything)
            });
        losses.add("peers", left_out.saturating_sub(self.left_out));
        self.left_out = left_out;
        if let Some(rejections) = &mut self.rejections {
            let ports = self
                .routing
                .observations
                .overlays
                .values()
                .filter_map(|overlay| overlay.transport.outer().port());
            hooks.record(
                SOCKET_HOOKS[0],
                rejections.listen_for(ports).map_err(Into::into),
            );
        }
        self.metrics.follow(&self.routing.observations);
        // The report and the metrics give the same addresses, so `fleet` and the alerts agree.
        let addresses = self.metrics.addresses.iter().copied();
        self.context
            .events
            .board
            .post_addresses(addresses.collect());
        // Deriving thousands of peers frees about as much memory as the peers take.
        if self.routing.observations.tables.routes.count() > 1000 {
            memory::release_freed();
        }
    }

    /// Returns whether the peers were derived again.
    fn refresh(&mut self, now: Moment) -> bool {
        let are_peers_stale = self.routing.observations.are_peers_stale();
        if self.routing.observations.needs_refresh() {
            self.routing.apply(now, Input::Refresh);
        }
        are_peers_stale
    }

    /// Starts and stops captures. Returns whether any capture began or ended.
    fn follow_captures(&mut self, now: Moment) -> bool {
        let is_short_run = self.context.settings.purpose != Purpose::Serve;
        let observations = &self.routing.observations;
        let changes = Vec::from_iter(observations.overlays.values().filter_map(|overlay| {
            let is_wanted = is_short_run
                || rules::wants_capture(observations, &self.routing.memory, overlay, now);
            (is_wanted != overlay.capturing_since.is_some())
                .then_some(Input::Capturing(overlay.index, is_wanted))
        }));
        let has_changed = !changes.is_empty();
        changes
            .into_iter()
            .for_each(|input| self.routing.apply(now, input));
        has_changed
    }

    fn read_sysctls(&mut self, now: Moment) {
        let mut changed = Vec::new();
        let (routed_pods, overlays) = (
            &self.routing.observations.routed_pods,
            &self.routing.observations.overlays,
        );
        let pod = routed_pods
            .iter()
            .next()
            .filter(|_| overlays.values().all(|it| it.paths.is_empty()));
        match pod
            .map(|it| sysctls::forwarding_off(it.address.is_ipv6()))
            .transpose()
        {
            Ok(sysctl)
                if sysctl.as_ref().and_then(Option::as_ref)
                    == routed_pods.forwarding_off.as_ref().map(|it| &it.0) => {}
            Ok(sysctl) => changed.push(Input::ForwardingOff(sysctl.flatten())),
            Err(error) => self.blind_spot = Some((format!("{error:#}"), now)),
        }
        for overlay in self.routing.observations.overlays.values() {
            // On an error the last values stand, so that a failed read does not close a finding.
            match sysctls::of_overlay(overlay) {
                Ok(sysctls) if sysctls == overlay.settings => {}
                Ok(sysctls) => changed.push(Input::Sysctls(overlay.index, sysctls)),
                Err(error) => self.blind_spot = Some((format!("{error:#}"), now)),
            }
        }
        (changed.into_iter()).for_each(|input| self.routing.apply(now, input));
    }

    fn read_rejections(&mut self, now: Moment) {
        if let Some(rejections) = &self.rejections {
            rejections.receive(|error| {
                let input = Input::Rejected {
                    host: error.host,
                    port: error.port,
                    by: error.by,
                    port_is_closed: error.port_is_closed,
                };
                self.routing.apply(now, input);
            });
        }
    }

    fn blindness(&mut self, now: Moment) -> Vec<String> {
        const REPORTED_FOR: Duration = Duration::from_secs(5);
        let mut blind = self
            .context
            .hooks
            .blindness(&[&HOOKS[..], &[OUTCOMES_HOOK], &SOCKET_HOOKS].concat());
        self.blind_spot
            .take_if(|(_, at)| now.since(*at) > REPORTED_FOR);
        blind.extend(self.blind_spot.iter().map(|(why, _)| why.clone()));
        blind.extend(self.tables.read_error());
        blind.extend(self.plugin.blindness.clone());
        blind.extend(self.pods.read_error.clone());
        blind.extend(self.wireguard.read_error.clone());
        if self.routing.observations.tables.entries_omitted > 0 {
            blind.push(format!(
                "one of the kernel's tables has more than {TABLE_LIMIT} entries, or it has more than {RULE_LIMIT} rules"
            ));
        }
        if self.left_out > 0 {
            blind.push(format!("{} devices or peers are past the limits (256 and {PEER_LIMIT}), and are not watched", self.left_out));
        }
        blind
    }
}

impl Watch for RoutingWatch {
    const CHECK: Check = Check::Routing;

    fn collect(&mut self, now: Moment) -> Option<Moment> {
        self.tables.receive(&mut self.routing, now, |gone| {
            self.totals.forget(gone);
            self.programs
                .iter_mut()
                .for_each(|programs| programs.forget(gone));
        });
        let prober = self.prober.as_mut()?;
        if let Some(programs) = &mut self.programs {
            programs.ranges.replies(|packet| prober.catch(packet));
        }
        let of_witnesses = (self.witnesses.as_mut())
            .and_then(|it| it.run(&mut self.routing, &mut prober.bucket, &self.metrics));
        let next = prober.run(&self.routing.observations, |outcome| {
            self.metrics.probed(outcome)
        });
        self.take_probe_results();
        next.into_iter().chain(of_witnesses).min()
    }

    fn assess(&mut self, now: Moment) {
        self.plugin.follow(&mut self.routing, now);
        self.roster.follow(&mut self.routing, now);
        self.maps.follow(&mut self.routing, now);
        pods::follow_captures(&mut self.routing, now);
        self.follow_tables(now);
        self.pods.read(&mut self.routing, now);
        self.refresh(now);
        self.read_sysctls(now);
        self.pods.read_sysctls(&mut self.routing, now);
        if let Some(witnesses) = &mut self.witnesses {
            witnesses.follow(&mut self.routing, now);
        }
        self.read_rejections(now);
        if let Err(error) = self.totals.read(&self.routing.observations) {
            self.blind_spot = Some((format!("cannot read a tunnel's counters: {error}"), now));
        }
        if let Err(error) = self.read_signals(now) {
            self.blind_spot = Some((
                format!("cannot read the kernel programs' maps: {error}"),
                now,
            ));
        }
        if let Some(outcomes) = &mut self.outcomes
            && let Err(error) = outcomes.read(&mut self.routing, &self.metrics, now)
        {
            self.blind_spot = Some((format!("cannot follow pods' connections: {error:#}"), now));
        }
        for (device, growth) in self.totals.take_growth() {
            self.metrics.carried(device, growth);
        }
        self.firewall.follow(&mut self.routing, now);
        let blind = self.blindness(now);
        if blind != self.routing.observations.blind {
            self.routing.apply(now, Input::Blind(blind));
        }
        self.routing.assess(now);
        (self.context.events.board).post_trouble(&self.routing.trouble);
        self.is_sweeping =
            self.context.settings.purpose == Purpose::Check && self.has_untried_peers();
        self.metrics.count_peers(&self.routing);
        self.begin_round(now);
    }
}
