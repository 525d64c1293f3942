//! The routing watch: keeps the tables current, reads the kernel's sums, and runs the prober.

mod events;
mod metrics;
mod signals;
mod tables;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use prometheus_client::registry::Registry;

use super::{Context, Watch};
use crate::active::schedule::{self, Schedule};
use crate::active::{Prober, Rejections};
use crate::clock::Moment;
use crate::diagnosis::Assessment;
use crate::diagnosis::routing::{self as rules, Policy};
use crate::host::flannel::Flannel;
use crate::host::root::HostRoot;
use crate::host::sysctls;
use crate::kernel::Loader;
use crate::kernel::overlay::{HOOKS, OverlayPrograms};
use crate::observe::routing::{Observations, Overlay, PEER_LIMIT, Peer, PeerId, TABLE_LIMIT};
use crate::peers::{PathTest, PeerRow};
use crate::report::Check;
use metrics::Metrics;
use tables::TableReader;

/// The raw sockets count as hooks: without them the check sees less.
const SOCKET_HOOKS: [&str; 2] = ["icmp", "probes"];

pub struct RoutingWatch {
    context: Context,
    observations: Observations,
    tables: TableReader,
    programs: Option<OverlayPrograms>,
    rejections: Option<Rejections>,
    prober: Option<Prober>,
    schedule: Schedule,
    /// The one address that a person asks about.
    focus: Option<IpAddr>,
    flannel: Flannel,
    metrics: Metrics,
    /// The latest map to be full, or map or sysctl to be unreadable.
    lost_sight: Option<(String, Moment)>,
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
        let open_raw = |hook| {
            loader
                .permit(hook)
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
        Ok(Self {
            observations: Observations::default(),
            tables: TableReader::open(context).context("cannot listen to netlink")?,
            programs,
            rejections,
            prober: settings.active.then(prober).flatten(),
            schedule: Schedule::default(),
            focus: None,
            flannel: Flannel::new(HostRoot::open(&settings.host_root)?),
            metrics: Metrics::register(registry, settings),
            lost_sight: None,
            left_out: 0,
            context: context.clone(),
        })
    }

    fn policy(&self) -> Policy {
        Policy {
            hold: self.context.settings.hold,
            active: self.prober.is_some(),
        }
    }

    /// Every peer, the worst first.
    pub fn peers(&self, now: Moment) -> Vec<PeerRow> {
        let mut rows = self.describe(now, |_, _| true, |_, _, row| row);
        rows.sort_by_key(|row| (row.cause.is_none(), row.verdict, row.host, row.gateway));
        rows
    }

    /// From now on probes only the peers that a host's or a pod's address leads to, and in every way.
    pub fn focus(&mut self, address: IpAddr) -> Result<()> {
        self.focus = Some(address);
        let is_ours = self.observations.tables.holder_of(address).is_some();
        let hint = if is_ours {
            "it is this node's own"
        } else {
            "`netvitals peers` lists the hosts and pod ranges that do"
        };
        ensure!(
            !self.focused().is_empty(),
            "{address} leads to no peer; {hint}"
        );
        self.begin_round(Moment::now());
        Ok(())
    }

    /// The ways to the peers in focus, as far as they are tested.
    pub fn paths(&self, now: Moment) -> Vec<PathTest> {
        let (focused, tables) = (self.focused(), &self.observations.tables);
        self.describe(
            now,
            |overlay, peer| {
                focused.contains(&PeerId {
                    device: overlay.index,
                    name: peer.name,
                })
            },
            |overlay, peer, row| {
                let is_probed =
                    self.prober.is_some() && overlay.link.up && schedule::can_probe(peer);
                rules::path_test(tables, overlay, peer, row, is_probed)
            },
        )
    }

    fn describe<T>(
        &self,
        now: Moment,
        wanted: impl Fn(&Overlay, &Peer) -> bool,
        make: impl Fn(&Overlay, &Peer, PeerRow) -> T,
    ) -> Vec<T> {
        let verdicts = rules::diagnose(&self.observations, self.policy(), now).peers;
        let mut described = Vec::new();
        for (overlay, verdicts) in self
            .observations
            .overlays
            .values()
            .zip(verdicts.into_values())
        {
            let peers = overlay
                .peers
                .iter()
                .zip(verdicts)
                .filter(|(peer, _)| wanted(overlay, peer));
            described
                .extend(peers.map(|(peer, verdict)| {
                    make(overlay, peer, rules::row(overlay, peer, verdict))
                }));
        }
        described
    }

    fn focused(&self) -> Vec<PeerId> {
        self.focus
            .map(|address| self.observations.peers_for(address))
            .unwrap_or_default()
    }

    fn begin_round(&mut self, now: Moment) {
        let visit = |id| {
            let (overlay, peer) = self
                .observations
                .peer(id)
                .filter(|(_, peer)| schedule::can_probe(peer))?;
            Some((id, schedule::every_probe(overlay, peer, now)))
        };
        let visits = match (&self.prober, self.focus) {
            (None, _) => return,
            (Some(_), None) => self.schedule.next_round(&self.observations, now),
            (Some(_), Some(_)) => self.focused().into_iter().filter_map(visit).collect(),
        };
        if let Some(prober) = &mut self.prober {
            prober.begin_round(visits, &mut self.observations, now);
        }
    }

    fn follow_tables(&mut self, now: Moment) {
        if self.tables.snapshot_if_due(&mut self.observations, now)
            && let Some(programs) = &mut self.programs
        {
            // Devices may have been made anew, unseen, with their old indexes.
            programs
                .traffic
                .devices()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|device| programs.forget(device));
        }
        let Context { hooks, losses, .. } = &self.context;
        let must_retry = self
            .programs
            .as_ref()
            .is_some_and(OverlayPrograms::misses_a_device);
        if !(self.observations.refresh(now) || must_retry) {
            return;
        }
        let omitted: usize = self
            .observations
            .overlays
            .values()
            .map(|overlay| overlay.peers_omitted)
            .sum();
        let left_out = omitted as u64
            + self
                .programs
                .as_mut()
                .map_or(0, |programs| programs.follow(&self.observations));
        losses.add("peers", left_out.saturating_sub(self.left_out));
        self.left_out = left_out;
        if let Some(rejections) = &mut self.rejections {
            let ports = self
                .observations
                .overlays
                .values()
                .map(|overlay| overlay.vxlan.port);
            hooks.record(
                SOCKET_HOOKS[0],
                rejections.listen_for(ports).map_err(Into::into),
            );
        }
        self.metrics.follow(&self.observations);
    }

    fn read_host(&mut self, now: Moment) {
        let observations = &mut self.observations;
        for overlay in observations.overlays.values_mut() {
            // The last that were read still stand, so that a finding does not close for lack of sight.
            match sysctls::of_overlay(overlay) {
                Ok(settings) => overlay.settings = settings,
                Err(error) => self.lost_sight = Some((format!("{error:#}"), now)),
            }
        }
        let has_no_overlay = observations.overlays.is_empty();
        observations.expected_device = has_no_overlay
            .then(|| self.flannel.expected_device(&observations.tables))
            .flatten();
        if let Some(rejections) = &self.rejections {
            rejections.receive(|error| {
                observations.rejected(error.host, error.port, error.by, error.port_is_closed, now)
            });
        }
    }

    fn blindness(&mut self, now: Moment) -> Vec<String> {
        const AFTERMATH: Duration = Duration::from_secs(5);
        let mut blind = self
            .context
            .hooks
            .blindness(&[&HOOKS[..], &SOCKET_HOOKS].concat());
        self.lost_sight
            .take_if(|(_, at)| now.since(*at) > AFTERMATH);
        blind.extend(self.lost_sight.iter().map(|(why, _)| why.clone()));
        blind.extend(self.tables.trouble());
        if self.observations.tables.turned_away > 0 {
            blind.push(format!(
                "one of the kernel's tables has more than {TABLE_LIMIT} entries"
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
        self.tables.receive(&mut self.observations, now, |gone| {
            self.programs
                .iter_mut()
                .for_each(|programs| programs.forget(gone));
        });
        self.prober
            .as_mut()?
            .run(&mut self.observations, |outcome| {
                self.metrics.probed(outcome)
            })
    }

    fn assess(&mut self, now: Moment) -> Assessment {
        self.follow_tables(now);
        self.read_host(now);
        if let Err(error) = self.read_signals(now) {
            self.lost_sight = Some((
                format!("cannot read the kernel programs' maps: {error}"),
                now,
            ));
        }
        self.observations.age(self.context.settings.hold, now);
        self.observations.blind = self.blindness(now);

        let diagnosis = rules::diagnose(&self.observations, self.policy(), now);
        self.metrics.count_peers(&diagnosis);
        self.begin_round(now);
        diagnosis.assessment
    }
}
