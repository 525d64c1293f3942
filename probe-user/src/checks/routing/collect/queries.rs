//! What `check`, `peers` and `top` ask of the running watch.

use std::net::IpAddr;

use anyhow::{Result, ensure};

use super::RoutingWatch;
use super::probes::Prober;
use super::witnesses::is_meant;
use crate::base::clock::Moment;
use crate::checks::routing::explain as rules;
use crate::checks::routing::state::{PeerId, WitnessPeer};
use crate::checks::routing::topology::{Overlay, Path};
use crate::contract::peers::{Health, PathTest, PeerRow};
use crate::contract::report::Cause;

impl RoutingWatch {
    pub fn has_peers(&self) -> bool {
        self.routing.nodes.values().any(|it| !it.is_empty()) || !self.routing.witnesses.is_empty()
    }

    /// In `check`, true until a verdict covers every peer that can be probed.
    pub fn is_sweeping(&self) -> bool {
        self.is_sweeping
    }

    /// True if every peer is `ok` and has lost nothing, so that a short run can end early.
    pub fn is_flawless(&self) -> bool {
        let observations = &self.routing.observations;
        let verdicts = self.routing.paths.values().flatten();
        let paths = observations.overlays.values().flat_map(|it| &it.paths);
        let of_paths = paths.map(|it| &it.evidence).zip(verdicts);
        let of_witnesses = (observations.witnesses.peers.iter().map(|it| &it.evidence))
            .zip(&self.routing.witnesses);
        self.has_peers()
            && self.prober.as_ref().is_some_and(Prober::is_idle)
            && (self.witnesses.as_ref()).is_none_or(|it| it.has_all_answers(observations))
            && !observations.connections.has_recent_failures(Moment::now())
            && (of_paths.chain(of_witnesses))
                .all(|(evidence, verdict)| *verdict == (Health::Ok, None) && evidence.is_flawless())
    }

    pub(super) fn has_untried_peers(&self) -> bool {
        let overlays = self.routing.observations.overlays.values();
        let mut paths = overlays.filter(|it| it.link.up).flat_map(|it| &it.paths);
        self.prober.is_some() && paths.any(Path::is_untried)
    }

    /// Every peer with its latest verdict, the worst first.
    pub fn peers(&self) -> Vec<PeerRow> {
        let mut rows = self.describe(|_, _| true, |_, _, row| row);
        rows.extend(
            self.witnesses()
                .map(|(peer, verdict)| rules::witnesses::row(peer, verdict)),
        );
        rows.sort_by_key(|row| (row.cause.is_none(), row.verdict, row.host, row.gateway));
        rows
    }

    /// From now on, sends every kind of probe, but only to the peers that a host or pod address
    /// leads to.
    pub fn focus(&mut self, address: IpAddr) -> Result<()> {
        self.focus = Some(address);
        let is_ours = self
            .routing
            .observations
            .tables
            .holder_of(address)
            .is_some();
        let hint = if is_ours {
            "it is this node's own"
        } else {
            "`netvitals peers` lists the hosts and pod ranges that do"
        };
        ensure!(
            !self.focused().is_empty() || self.witnesses().any(|(it, _)| is_meant(it, address)),
            "{address} leads to no peer; {hint}"
        );
        self.begin_round(Moment::now());
        Ok(())
    }

    /// Tests the way to the pod of this node that has `address`, if there is such a pod.
    pub fn local_pod(&self, address: IpAddr) -> Option<PathTest> {
        rules::local_pod_test(&self.routing.observations, address)
    }

    /// The tests so far of the paths to the peers in focus.
    pub fn paths(&self) -> Vec<PathTest> {
        let (focused, tables) = (self.focused(), &self.routing.observations.tables);
        let mut tests = self.describe(
            |overlay, path| {
                focused.contains(&PeerId {
                    device: overlay.index,
                    name: path.name,
                })
            },
            |overlay, path, row| {
                let is_probed = self.prober.is_some() && overlay.link.up && path.can_be_probed();
                rules::path_test(tables, overlay, path, row, is_probed)
            },
        );
        let own = self.routing.observations.witnesses.own.as_ref();
        let meant = self
            .witnesses()
            .filter(|(peer, _)| self.focus.is_some_and(|it| is_meant(peer, it)));
        tests.extend(
            meant.filter_map(|(peer, verdict)| {
                Some(rules::witnesses::test(peer, verdict, own?.0.mtu))
            }),
        );
        tests
    }

    fn witnesses(&self) -> impl Iterator<Item = (&WitnessPeer, (Health, Option<Cause>))> {
        (self.routing.observations.witnesses.peers.iter())
            .zip(self.routing.witnesses.iter().copied())
    }

    fn describe<T>(
        &self,
        wanted: impl Fn(&Overlay, &Path) -> bool,
        make: impl Fn(&Overlay, &Path, PeerRow) -> T,
    ) -> Vec<T> {
        let mut described = Vec::new();
        for overlay in self.routing.observations.overlays.values() {
            let verdicts = self.routing.paths.get(&overlay.index);
            let verdicts = verdicts.into_iter().flatten().copied();
            let peers = overlay
                .paths
                .iter()
                .zip(verdicts)
                .filter(|(path, verdict)| {
                    rules::is_listed(&self.routing.observations, path, *verdict)
                        && wanted(overlay, path)
                });
            described.extend(peers.map(|(path, verdict)| {
                let observations = &self.routing.observations;
                let node = path.node.host.and_then(|it| observations.name_of(it));
                let row = PeerRow {
                    node: node.map(Into::into),
                    ..rules::row(overlay, path, verdict)
                };
                make(overlay, path, row)
            }));
        }
        described
    }

    pub(super) fn focused(&self) -> Vec<PeerId> {
        self.focus
            .map(|address| self.routing.observations.peers_for(address))
            .unwrap_or_default()
    }
}
