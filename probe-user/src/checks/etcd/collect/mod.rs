//! All I/O of the `etcd` check: the kernel's counts of connection events each second, the open
//! sockets when they matter, and the static pod manifests.
//!
//! It passes them to the state as inputs, and names no cause. It never reads etcd's data or a
//! private key.

mod leader;
mod manifests;
mod metrics;
mod other_programs;
mod programs;
mod sockets;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, Result};
use prometheus_client::registry::Registry;

use self::leader::LeaderQuery;
use self::metrics::Metrics;
use self::other_programs::OtherPrograms;
use self::programs::{EtcdPrograms, HOOKS};
use super::state::{
    Activity, Client, ConnectionEvent, Etcd, Failure, Input, Sockets, is_shared_port,
};
use crate::base::clock::Moment;
use crate::base::errno::Errno;
use crate::contract::event::{Connect, ConnectResult, What};
use crate::contract::report::Check;
use crate::engine::settings::Purpose;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::{Context, Watch};
use crate::sys::bpf::Loader;
use crate::sys::processes::ProcessScan;
use crate::sys::root::HostRoot;
use crate::sys::route_lookup;

/// How often manifests are read, and healthy connections are surveyed. The survey is needed because
/// no tracepoint shows an unanswered keepalive, or a packet that cannot leave.
const ROUTINE_PERIOD: Duration = Duration::from_secs(3);
/// The check counts as blind for this long after the map of sums was full.
const BLIND_AFTER_OVERFLOW: Duration = Duration::from_secs(30);
/// The most searches of /proc for the clients of new endpoints, in one survey.
const MAX_SEARCHES: usize = 4;

const SUMS: &str = "etcd_endpoints";
const RECORDS: &str = "etcd_events";
const SOCKETS: &str = "etcd_sockets";
const SOCK_DIAG: &str = "sock_diag";

pub struct EtcdWatch {
    context: Context,
    root: HostRoot,
    programs: Option<EtcdPrograms>,
    metrics: Metrics,
    etcd: Feed<Etcd>,
    servers: ProcessScan,
    other_programs: OtherPrograms,
    leader: LeaderQuery,
    /// Set after a new connection, which may be waiting for its first answer.
    survey_each_second_until: Moment,
    /// The client of each endpoint that has a stalled or overdue connection. `None` if not found.
    waiting_clients: HashMap<SocketAddr, Option<Client>>,
    next_routine: Moment,
    blind_until: Moment,
    is_survey_partial: bool,
    /// Why the manifests could not be read again. The manifests from before stay in use.
    manifest_error: Option<String>,
}

impl EtcdWatch {
    pub fn start(context: &Context, loader: &mut Loader, registry: &mut Registry) -> Result<Self> {
        let (settings, hooks) = (&context.settings, &context.hooks);
        let ports = &settings.etcd_ports;
        let root = HostRoot::open(&settings.host_root)
            .with_context(|| format!("cannot open --host-root {}", settings.host_root.display()))?;

        let mut etcd = Feed::<Etcd>::new(context);
        etcd.apply(Moment::now(), Input::Ports(ports.iter().copied().collect()));
        let programs = EtcdPrograms::attach(
            loader,
            hooks,
            context.pod_sockets.as_ref(),
            ports,
            etcd.hold,
        )
        .inspect_err(|error| hooks.record_all(&HOOKS, error))
        .ok();
        // Only `trace` needs each event at once. The other commands read them once a second.
        if let (Some(programs), Purpose::Trace) = (&programs, settings.purpose) {
            context.wakeups.when_readable(programs.descriptor())?;
        }
        for source in [SUMS, RECORDS, SOCKETS] {
            context.losses.add(source, 0);
        }
        Ok(Self {
            context: context.clone(),
            root,
            programs,
            metrics: Metrics::register(registry, ports),
            etcd,
            servers: ProcessScan::new(["etcd"]),
            other_programs: OtherPrograms::new(&settings.cni.kubelet_names),
            leader: LeaderQuery::default(),
            survey_each_second_until: Moment::BOOT,
            waiting_clients: HashMap::new(),
            next_routine: Moment::BOOT,
            blind_until: Moment::BOOT,
            is_survey_partial: false,
            manifest_error: None,
        })
    }

    /// Returns whether anything was retransmitted.
    fn read_sums(&mut self, now: Moment) -> Result<bool> {
        let Some(programs) = &mut self.programs else {
            return Ok(false);
        };
        let reading = programs.read()?;
        self.context.losses.add(SUMS, reading.lost_sums);
        self.context.losses.add(RECORDS, reading.lost_records);
        if reading.lost_sums > 0 {
            self.blind_until = now + BLIND_AFTER_OVERFLOW;
        }
        let (mut has_retransmitted, mut begun, mut ended) = (false, 0, 0);
        for activity in reading.activities.into_iter().map(with_route_error) {
            if let Some(result) = result_of(activity.event) {
                self.metrics
                    .count(activity.endpoint.port(), result, activity.count);
            }
            let Activity {
                endpoint, is_local, ..
            } = activity;
            if self.other_programs.is_probe(
                activity.client.as_ref(),
                endpoint,
                is_local,
                &self.etcd.manifests,
                now,
            ) {
                self.etcd.apply(now, Input::ProbedPod(endpoint));
                continue;
            }
            match activity.event {
                ConnectionEvent::Connected => begun += activity.count,
                ConnectionEvent::Served | ConnectionEvent::HungUp => ended += activity.count,
                _ => {}
            }
            self.etcd.apply(now, Input::Activity(activity.clone()));
            if activity.event == ConnectionEvent::Retransmitted {
                has_retransmitted = true;
                self.waiting_clients.extend(
                    activity
                        .client
                        .map(|client| (activity.endpoint, Some(client))),
                );
            }
        }
        if begun > ended {
            self.survey_each_second_until = now + Duration::from_millis(1500);
        }
        Ok(has_retransmitted)
    }

    fn survey(&mut self, now: Moment) {
        let found = sockets::survey(&self.context.settings.etcd_ports)
            .context("cannot list TCP sockets, which needs the kernel's tcp_diag module");
        let Some((mut found, inodes)) = self.context.hooks.record(SOCK_DIAG, found) else {
            self.waiting_clients.clear();
            return self.etcd.apply(now, Input::SocketsUnknown);
        };
        self.context.losses.add(SOCKETS, found.omitted);
        self.is_survey_partial = found.omitted > 0;
        self.name_clients(&mut found);
        self.name_clients_of_shared_ports(&mut found);
        let manifests = &self.etcd.manifests;
        let holders = self.other_programs.port_holders(manifests, &inodes);
        self.leader.note_listeners(inodes);
        found.connections.retain(|it| {
            !self.other_programs.is_probe(
                it.client.as_ref(),
                it.endpoint,
                it.is_local,
                manifests,
                now,
            )
        });
        if !holders
            .iter()
            .map(|(port, holder)| (port, holder))
            .eq(&self.etcd.port_holders)
        {
            self.etcd.apply(now, Input::PortHolders(holders));
        }
        let input = Input::Sockets {
            sockets: found,
            held_by_server: self.sockets_of_a_rejecting_server(),
        };
        self.etcd.apply(now, input);
    }

    fn sockets_of_a_rejecting_server(&mut self) -> BTreeSet<u32> {
        if !self.etcd.is_client_rejected_here() {
            return BTreeSet::new();
        }
        let servers = self.servers.running().unwrap_or_default();
        servers
            .iter()
            .flat_map(|it| sockets::held_by(it.pid))
            .collect()
    }

    fn ask_for_leader(&mut self, now: Moment) {
        if self.context.settings.active
            && let Some(has_leader) = self.leader.ask(self.etcd.is_quorum_in_doubt(), now)
        {
            self.etcd.apply(now, Input::HasLeader(has_leader));
        }
    }

    fn read_sources(&mut self, now: Moment) {
        let source =
            |(&peer, _): (&SocketAddr, _)| Some((peer.ip(), route_lookup::source_towards(peer)?));
        let sources = BTreeMap::from_iter(self.etcd.peers().filter_map(source));
        if sources != self.etcd.member.sources {
            self.etcd.apply(now, Input::Sources(sources));
        }
    }

    fn read_manifests(&mut self, now: Moment) {
        let found = manifests::find(&self.root, &self.context.settings.etcd_ports);
        self.manifest_error = found.as_ref().err().map(ToString::to_string);
        if let Some(found) = found.ok().filter(|found| *found != self.etcd.manifests) {
            self.etcd.apply(now, Input::Manifests(found));
        }
        let certificates = manifests::certificates(&self.root, &self.etcd.manifests);
        self.metrics.set_expiries(&certificates);
        if certificates != self.etcd.certificates {
            self.etcd.apply(now, Input::Certificates(certificates));
        }
    }

    /// Looks up the clients of connections that are older than the daemon, which no hook has seen.
    /// On a shared port, the client's name helps to tell whether the server is etcd.
    fn name_clients_of_shared_ports(&self, found: &mut Sockets) {
        let mut named = BTreeSet::new();
        let new = found.connections.iter_mut().filter(|it| {
            is_shared_port(it.endpoint.port())
                && it.client.is_none()
                && !self.etcd.has_seen(it.endpoint)
                && named.insert(it.endpoint)
        });
        for connection in new.take(MAX_SEARCHES) {
            connection.client = sockets::owner(connection.inode);
        }
    }

    /// Names the clients of stalled and overdue connections. It searches /proc at most once for
    /// each survey, and only if no retransmission has named the client.
    fn name_clients(&mut self, found: &mut Sockets) {
        let mut known = std::mem::take(&mut self.waiting_clients);
        let mut has_searched = false;
        for connection in found
            .connections
            .iter_mut()
            .filter(|connection| connection.progress.is_in_trouble())
        {
            if !has_searched && !known.contains_key(&connection.endpoint) {
                known.insert(connection.endpoint, sockets::owner(connection.inode));
                has_searched = true;
            }
            if let Some(client) = known.get(&connection.endpoint) {
                connection.client.clone_from(client);
                self.waiting_clients
                    .insert(connection.endpoint, client.clone());
            }
        }
    }
}

impl Watch for EtcdWatch {
    const CHECK: Check = Check::Etcd;

    fn collect(&mut self, _: Moment) -> Option<Moment> {
        for connect in self.programs.as_mut()?.connects().map(with_route_error) {
            let Some(result) = result_of(connect.event) else {
                continue;
            };
            if result == ConnectResult::Ok && !connect.elapsed.is_zero() {
                self.metrics.time(connect.endpoint.port(), connect.elapsed);
            }
            self.context
                .events
                .emit(connect.at, What::Connect(connect_event(connect, result)));
        }
        None
    }

    fn assess(&mut self, now: Moment) {
        let sums = self.read_sums(now);
        let is_routine = now >= self.next_routine;
        if is_routine {
            self.next_routine = now + ROUTINE_PERIOD;
            self.read_manifests(now);
            self.read_sources(now);
        }
        let is_urgent = matches!(sums, Ok(true))
            || !self.waiting_clients.is_empty()
            || now < self.survey_each_second_until
            || self.etcd.needs_fresh_survey();
        // Without the hooks, only a survey can find the first connection.
        let may_have_sockets = self.etcd.has_sockets_to_watch() || !self.etcd.blind.is_empty();
        if is_urgent || is_routine && may_have_sockets {
            self.survey(now);
        }
        self.ask_for_leader(now);

        let mut blind = self
            .context
            .hooks
            .blindness(&[&HOOKS[..], &[SOCK_DIAG]].concat());
        blind.extend(
            sums.err()
                .map(|error| format!("cannot read the kernel's sums: {error:#}")),
        );
        blind.extend(self.root.blindness().or(self.manifest_error.clone()));
        if now < self.blind_until || self.is_survey_partial {
            blind.push("there are more connections to etcd's ports than can be followed".into());
        }
        if blind != self.etcd.blind {
            self.etcd.apply(now, Input::Blind(blind));
        }
        self.etcd.assess(now);
    }
}

/// No hook sees the error of a connect that sent nothing, so repeat its route lookup.
fn with_route_error(mut activity: Activity) -> Activity {
    if let ConnectionEvent::Failed(Failure::NeverSent(errno)) = &mut activity.event {
        *errno = route_lookup::route_error(activity.endpoint);
    }
    activity
}

fn result_of(event: ConnectionEvent) -> Option<ConnectResult> {
    Some(match event {
        ConnectionEvent::Connected => ConnectResult::Ok,
        ConnectionEvent::Failed(Failure::Reset | Failure::Rejected) => ConnectResult::Refused,
        ConnectionEvent::Failed(Failure::Unanswered) => ConnectResult::Timeout,
        ConnectionEvent::Failed(Failure::NeverSent(_) | Failure::Unreachable { .. }) => {
            ConnectResult::Unroutable
        }
        ConnectionEvent::Cancelled => ConnectResult::Cancelled,
        ConnectionEvent::HungUp
        | ConnectionEvent::Served
        | ConnectionEvent::Retransmitted
        | ConnectionEvent::Accepted => {
            return None;
        }
    })
}

fn connect_event(connect: Activity, result: ConnectResult) -> Connect {
    let errno = match connect.event {
        ConnectionEvent::Failed(Failure::Reset | Failure::Rejected) => {
            Some(Errno(libc::ECONNREFUSED))
        }
        ConnectionEvent::Failed(Failure::Unreachable { errno, .. }) => Some(errno),
        ConnectionEvent::Failed(Failure::NeverSent(errno)) => errno,
        _ => None,
    };
    let (pid, process) = connect
        .client
        .map(|client| (client.pid, client.name))
        .unzip();
    Connect {
        endpoint: connect.endpoint,
        result,
        errno: errno.map(|errno| errno.to_string()),
        duration_seconds: connect.elapsed.as_secs_f64(),
        pid,
        process,
    }
}
