//! `why` from a laptop: runs it in the daemons' pods, through the caller's right to `exec`.
//!
//! The first run, on the client's node, shows where the packet goes. If it fails beyond that node, the
//! same packet is sent once more while the other node watches for it.

mod objects;
mod remote;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use self::objects::Objects;
use self::remote::Remote;
use super::Flags;
use crate::base::object_name::ObjectName;
use crate::base::text::roughly;
use crate::cli::fleet::cluster::{ApiServer, DaemonPod};
use crate::contract::why::{Departure, Explanation, Protocol, Step, StepKind, Subject};
use crate::why::destination::{Destination, Host};
use crate::why::join::{self, Half};

/// For the API server and the nodes, beside the time that a node waits for a connection.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ENDPOINTS: usize = 32;
/// Each run takes some memory of the daemon's pod while it starts.
const ENDPOINTS_AT_ONCE: usize = 2;

struct Session<'a> {
    flags: &'a Flags,
    pod: &'a ObjectName,
    server: &'a ApiServer,
    daemons: &'a [DaemonPod],
    /// The daemon on the client's node.
    near: &'a DaemonPod,
}

pub fn explain(flags: &Flags) -> Result<Explanation> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let pod = flags.pod.as_ref().context("name a pod")?;
        let server = flags.access.log_in().await?;
        let objects = Objects(&server);
        let (daemons, client) = in_time(TIMEOUT, async {
            tokio::try_join!(flags.access.pods(&server), objects.client(pod))
        })
        .await
        .with_context(|| format!("at {}", server.url))?;
        flags.access.require_some(&daemons, &server)?;
        let session = Session {
            flags,
            pod,
            server: &server,
            daemons: &daemons,
            near: daemon_on(&daemons, &client.node)?,
        };
        let family = flags.family.or(client.family());
        if flags.each_endpoint {
            let (service, endpoints) =
                in_time(TIMEOUT, objects.endpoints(pod, flags, family)).await?;
            return session.each(&service, &endpoints).await;
        }
        let Host::Pod(name) = &flags.destination.host else {
            return session.follow(&flags.destination).await;
        };
        let address = in_time(TIMEOUT, objects.address_of(name, family)).await?;
        let mut explanation = session
            .follow(&at((address, flags.destination.port).into()))
            .await?;
        let naming = Step {
            node: session.near.node.clone(),
            kind: StepKind::Name,
            text: format!("{name} is {address}"),
        };
        explanation.steps.insert(0, naming);
        Ok(explanation)
    })
}

impl Session<'_> {
    async fn each(&self, service: &ObjectName, endpoints: &[SocketAddr]) -> Result<Explanation> {
        let tried = stream::iter(endpoints.iter().take(MAX_ENDPOINTS)).map(async |endpoint| {
            let mut explanation = self.follow(&at(*endpoint)).await?;
            explanation.summary = format!("{endpoint}: {}", explanation.summary);
            Ok::<_, anyhow::Error>(explanation)
        });
        // One port cannot make two connections at once.
        let at_once = self.flags.source_port.map_or(ENDPOINTS_AT_ONCE, |_| 1);
        let tried = tried.buffered(at_once).try_collect().await?;
        let mut explanation = join::endpoints(service, tried);
        if endpoints.len() > MAX_ENDPOINTS {
            let note = format!(
                "only the first {MAX_ENDPOINTS} of {} were tried",
                endpoints.len()
            );
            explanation.notes.push(note);
        }
        Ok(explanation)
    }

    async fn follow(&self, destination: &Destination) -> Result<Explanation> {
        let mut first = self.send(destination, self.flags.source_port).await?;
        let Some(departure) = first.departure else {
            return Ok(first);
        };
        match self.on_both(destination, &departure).await {
            Ok(Some(joined)) => return Ok(joined),
            Ok(None) => {}
            Err(error) => first
                .notes
                .push(format!("the other node was not watched: {error:#}")),
        }
        Ok(first)
    }

    /// `None` if the packet leaves the cluster.
    async fn on_both(
        &self,
        destination: &Destination,
        departure: &Departure,
    ) -> Result<Option<Explanation>> {
        let Some(far) = self.daemon_behind(departure).await? else {
            return Ok(None);
        };
        let from = match departure.pod_port {
            Some(_) => departure.source.to_string(),
            None => departure.source.ip().to_string(),
        };
        let wait = humantime::format_duration(self.flags.wait + TIMEOUT);
        let mut arguments = vec![
            departure.destination.to_string(),
            format!("--arriving-from={from}"),
            format!("--wait={wait}"),
            "--until-input".into(),
        ];
        arguments.extend((departure.protocol == Protocol::Udp).then(|| "--udp".into()));
        arguments.extend((departure.packet == Subject::Data).then(|| "--size".into()));
        let mut watcher = in_time(TIMEOUT, Remote::start(self.server, far, arguments)).await?;
        in_time(TIMEOUT, watcher.until_watching()).await?;
        // With the same port, conntrack gives the packet the same endpoint and the same source.
        let near = self.send(destination, departure.pod_port).await?;
        let watched = in_time(TIMEOUT, watcher.call_off()).await?;
        if near.answered {
            let note = "an earlier try got no answer, so this works only some of the time";
            let notes = [near.notes.clone(), vec![note.into()]].concat();
            return Ok(Some(Explanation { notes, ..near }));
        }
        let is_same = |it: Departure| {
            (it.destination, it.source.ip()) == (departure.destination, departure.source.ip())
                && (it.pod_port.is_none() || it.source == departure.source)
        };
        ensure!(
            near.departure.is_some_and(is_same),
            "a second try took another way"
        );
        let half = |daemon: &DaemonPod, explanation| Half {
            node: daemon.node.clone(),
            explanation,
        };
        Ok(Some(join::halves(
            half(self.near, near),
            half(far, watched),
            departure,
        )))
    }

    async fn daemon_behind(&self, departure: &Departure) -> Result<Option<&DaemonPod>> {
        let address = departure.destination.ip();
        let hosts = [departure.host, Some(address)];
        let by_host =
            (self.daemons.iter()).find(|it| it.host.is_some() && hosts.contains(&it.host));
        let node = match by_host {
            Some(daemon) => Some(daemon.node.clone()),
            None => in_time(TIMEOUT, Objects(self.server).node_with(address, self.pod)).await?,
        };
        let other = node.filter(|it| *it != self.near.node);
        other.map(|it| daemon_on(self.daemons, &it)).transpose()
    }

    async fn send(&self, destination: &Destination, port: Option<u16>) -> Result<Explanation> {
        let flags = self.flags;
        let options = [
            Some(format!("--wait={}", humantime::format_duration(flags.wait))),
            flags.udp.then(|| "--udp".into()),
            flags.passive.then(|| "--passive".into()),
            flags.size.map(|it| format!("--size={it}")),
            flags.family.map(|it| format!("--family={it}")),
            port.map(|it| format!("--source-port={it}")),
        ];
        let ends = [self.pod.to_string(), destination.to_string()];
        let arguments = ends.into_iter().chain(options.into_iter().flatten());
        let run = async {
            Remote::start(self.server, self.near, arguments.collect())
                .await?
                .finish()
                .await
        };
        in_time(flags.wait + TIMEOUT, run).await
    }
}

fn at(address: SocketAddr) -> Destination {
    Destination {
        host: Host::Address(address.ip()),
        port: address.port(),
    }
}

fn daemon_on<'a>(daemons: &'a [DaemonPod], node: &str) -> Result<&'a DaemonPod> {
    let daemon = (daemons.iter().filter(|it| it.node == node)).min_by_key(|it| it.rank());
    let daemon = daemon.with_context(|| format!("{node} has no pod of netvitals"))?;
    match &daemon.why_not_running {
        Some(why) => Err(anyhow!("cannot look at {node}: {why}")),
        None => Ok(daemon),
    }
}

async fn in_time<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = timeout(limit, work).await;
    outcome.map_err(|_| anyhow!("no answer in {}", roughly(limit)))?
}
