//! Reaches each daemon through the API server, as `kubectl port-forward` does. The kubelet's runtime
//! connects to the daemon over loopback, so neither the pod network nor `--expose-findings` is needed.

mod api;
mod credential_plugin;
mod kubeconfig;
mod pods;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use tokio::time::{Instant, timeout};

pub use self::api::{ApiServer, is_forbidden};
pub use self::pods::DaemonPod;
use super::daemons::{self, Limits, Question, Target};
use crate::base::text::{printable, roughly};
use crate::cli::stderr::Progress;
use crate::fleet::{Gathered, NodeObject, Silence, SilentNode};

const USUAL_SELECTOR: &str = "app.kubernetes.io/name=netvitals";
const USUAL_NAMESPACE: &str = "kube-system";

#[derive(Args)]
#[command(next_help_heading = "The cluster")]
pub struct ClusterFlags {
    /// The kubeconfig [default: as for kubectl]
    #[arg(long, global = true, env = "NETVITALS_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: the current one]
    #[arg(long, global = true, env = "NETVITALS_CONTEXT", value_name = "NAME")]
    context: Option<String>,

    /// The namespace of netvitals' pods [default: any]
    #[arg(long, short, global = true, env = "NETVITALS_NAMESPACE", value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,

    /// The labels of netvitals' pods
    #[arg(long, short = 'l', global = true, env = "NETVITALS_SELECTOR", value_name = "LABELS", default_value = USUAL_SELECTOR)]
    selector: String,
}

impl ClusterFlags {
    pub async fn gather(&self, question: &Question, limits: Limits) -> Result<Gathered> {
        let server = self.log_in().await?;
        // The timeout starts after the login, which may wait for a person.
        let began = Instant::now();
        let mut progress = Progress::new();
        progress.show(|| format!("listing nodes and pods at {}", server.url));
        let lists = async {
            tokio::join!(
                self.pods(&server),
                server.list::<NodeObject>("nodes", None, None)
            )
        };
        let no_list = || format!("cannot ask the API server at {}", server.url);
        let (pods, nodes) = timeout(limits.time, lists)
            .await
            .map_err(|_| {
                anyhow!(
                    "no answer in {}; --from with the nodes' addresses works without it",
                    roughly(limits.time)
                )
            })
            .with_context(no_list)?;
        drop(progress);
        let pods = pods.with_context(no_list)?;
        self.require_some(&pods, &server)?;

        let mut gathered = Gathered::default();
        match nodes {
            Ok(nodes) => gathered.nodes = Some(nodes),
            Err(error) if is_forbidden(&error) => gathered.notes.push(
                "you may not list nodes, so their labels are unknown, and so is any that has no pod of netvitals".into(),
            ),
            Err(error) => return Err(error.context(no_list())),
        }
        let targets = targets(pods, &mut gathered);
        let time = limits.time.saturating_sub(began.elapsed());
        let get = async |pod: &DaemonPod, route: &str| server.get_from(pod, route).await;
        daemons::ask(
            &targets,
            get,
            question,
            Limits { time, ..limits },
            &mut gathered,
        )
        .await;
        Ok(gathered)
    }

    pub async fn log_in(&self) -> Result<ApiServer> {
        ApiServer::new(kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref()).await?)
    }

    pub fn require_some(&self, pods: &[DaemonPod], server: &ApiServer) -> Result<()> {
        ensure!(
            !pods.is_empty(),
            "no pod at {} has the labels {}{}; is netvitals installed there? See --context, --namespace and --selector",
            server.url,
            self.selector,
            self.namespace
                .as_ref()
                .map(|it| format!(" in {it}"))
                .unwrap_or_default()
        );
        Ok(())
    }

    /// Lists the daemons' pods. A user who may not list all namespaces can often list netvitals' own.
    pub async fn pods(&self, server: &ApiServer) -> Result<Vec<DaemonPod>> {
        let list = async |namespace| {
            server
                .list::<DaemonPod>("pods", namespace, Some(&self.selector))
                .await
        };
        let refusal = match list(self.namespace.as_deref()).await {
            Err(error) if self.namespace.is_none() && is_forbidden(&error) => error,
            outcome => return outcome,
        };
        for namespace in [USUAL_NAMESPACE, &server.namespace] {
            match list(Some(namespace)).await {
                Ok(pods) if !pods.is_empty() => return Ok(pods),
                _ => {}
            }
        }
        Err(anyhow!(
            "{refusal:#}; name netvitals' namespace with --namespace"
        ))
    }
}

/// One pod for each node. The nodes that have none to ask go into `gathered`.
fn targets(mut pods: Vec<DaemonPod>, gathered: &mut Gathered) -> Vec<Target<DaemonPod>> {
    pods.sort_by_key(DaemonPod::rank);
    let mut by_node = HashMap::new();
    for pod in pods {
        by_node.entry(pod.node.clone()).or_insert(pod);
    }
    by_node.remove("");
    let (mut targets, mut silent) = (Vec::new(), Vec::new());
    let mut add = |name: String, pod: Option<DaemonPod>, is_ready| {
        let address = pod.as_ref().and_then(|it| it.host);
        match pod.map(|pod| pod.why_not_running.clone().map_or(Ok(pod), Err)) {
            Some(Ok(way)) => targets.push((
                is_ready == Some(false),
                Target {
                    name,
                    is_node_name: true,
                    address,
                    way,
                },
            )),
            not_running => {
                let reason = not_running
                    .and_then(Result::err)
                    .unwrap_or("it has no pod of netvitals".into());
                silent.push(SilentNode {
                    name,
                    address,
                    silence: Silence::NoReport(printable(reason, 500)),
                });
            }
        }
    };
    match &gathered.nodes {
        // A pod outlives its Node for a while, and is then no part of the cluster.
        Some(nodes) => {
            for node in nodes {
                let pod = by_node.remove(&node.name);
                if pod.is_some() || node.not_covered.is_none() {
                    add(node.name.clone(), pod, node.is_ready);
                }
            }
        }
        None => by_node
            .into_iter()
            .for_each(|(name, pod)| add(name, Some(pod), None)),
    }
    gathered.silent = silent;
    // Dead nodes use up their whole time, which must not keep the others from being asked.
    targets.sort_by_key(|(is_not_ready, target)| (*is_not_ready, target.way.rank()));
    targets.into_iter().map(|(_, target)| target).collect()
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-';
    let is_name = !text.is_empty() && text.chars().all(is_allowed);
    is_name
        .then(|| text.into())
        .ok_or("a namespace has only small letters, digits and hyphens")
}
