//! The four requests that netvitals makes, all about its own Node.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::{Event, EventSource, Node, NodeCondition, ObjectReference, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config};
use serde_json::json;

use super::plan::Notice;

const COMPONENT: &str = "netvitals";
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_KUBECONFIG_BYTES: u64 = 1 << 20;

pub struct NodeApi {
    name: String,
    nodes: Api<Node>,
    events: Api<Event>,
}

impl NodeApi {
    pub async fn new(name: &str, kubeconfig: Option<&Path>) -> Result<Self> {
        // Not `Config::infer`, which would pick up the administrator's ~/.kube/config.
        let mut config = match kubeconfig {
            Some(path) => from_file(path)
                .await
                .map_err(|error| anyhow!("cannot use --kubeconfig {}: {error}", path.display()))?,
            None => Config::incluster().map_err(|error| {
                anyhow!("--kubernetes has no credentials ({error}); run in a pod with a service account, or give --kubeconfig")
            })?,
        };
        // Retries are paced by the caller.
        config.default_retry = false;
        let client = Client::try_from(config)
            .map_err(|error| anyhow!("cannot use the Kubernetes credentials: {error}"))?;
        Ok(Self {
            name: name.into(),
            nodes: Api::all(client.clone()),
            events: Api::namespaced(client, "default"),
        })
    }

    pub async fn read(&self) -> Result<Node> {
        self.ask("read", self.nodes.get(&self.name)).await
    }

    /// Conditions merge by type, so those of other writers are untouched.
    pub async fn set_conditions(
        &self,
        conditions: impl Iterator<Item = &NodeCondition>,
    ) -> Result<Node> {
        let patch = Patch::Strategic(json!({"status": {"conditions": Vec::from_iter(conditions)}}));
        self.ask(
            "set the conditions of",
            self.nodes.patch_status(&self.name, &as_netvitals(), &patch),
        )
        .await
    }

    /// Taints are replaced as a whole, so this fails if `node` has changed since it was read.
    pub async fn set_taints(&self, node: &Node, taints: &[Taint]) -> Result<Node> {
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": node.metadata.resource_version},
            "spec": {"taints": taints},
        }));
        self.ask(
            "set the taints of",
            self.nodes.patch(&self.name, &as_netvitals(), &patch),
        )
        .await
    }

    pub async fn announce(&self, node: &Node, notice: Notice) -> Result<Event> {
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{COMPONENT}-")),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Node".into()),
                name: Some(self.name.clone()),
                uid: node.metadata.uid.clone(),
                ..ObjectReference::default()
            },
            type_: Some(if notice.warning { "Warning" } else { "Normal" }.into()),
            reason: Some(notice.reason),
            message: Some(notice.message),
            source: Some(EventSource {
                component: Some(COMPONENT.into()),
                host: Some(self.name.clone()),
            }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        self.ask(
            "record an Event about",
            self.events.create(&PostParams::default(), &event),
        )
        .await
    }

    async fn ask<T>(
        &self,
        action: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let answer = match tokio::time::timeout(TIMEOUT, request).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) if status.is_not_found() => Err(anyhow!(
                "{}; is --node-name its name in Kubernetes?",
                status.message
            )),
            Ok(Err(kube::Error::Api(status))) => Err(anyhow!(status.message)),
            Ok(Err(error)) => Err(anyhow!("{}", anyhow!(error).root_cause())),
            Err(_) => Err(anyhow!(
                "the API server did not answer in {} s",
                TIMEOUT.as_secs()
            )),
        };
        answer.with_context(|| format!("cannot {action} node {}", self.name))
    }
}

async fn from_file(path: &Path) -> Result<Config> {
    // The client would read a device or a pipe without end.
    let file = path.metadata()?;
    ensure!(
        file.is_file() && file.len() <= MAX_KUBECONFIG_BYTES,
        "it is not a file of at most 1 MiB"
    );
    // The parser's own message quotes the file, and so perhaps a token.
    let kubeconfig = Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::ReadConfig(error, _) => anyhow!(error),
        _ => anyhow!("it is not a kubeconfig; `kubectl config view --kubeconfig FILE` says where it goes wrong"),
    })?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // The client would run it as root, and stall the thread that answers scrapes while it waits.
    ensure!(
        config.auth_info.exec.is_none() && config.auth_info.auth_provider.is_none(),
        "netvitals runs no credential plugin; use a token or a client certificate"
    );
    Ok(config)
}

fn as_netvitals() -> PatchParams {
    PatchParams {
        field_manager: Some(COMPONENT.into()),
        ..PatchParams::default()
    }
}
