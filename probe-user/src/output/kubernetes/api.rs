//! The four requests that netvitals makes, all about its own Node.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::{Event, EventSource, Node, NodeCondition, ObjectReference, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;

use super::plan::Notice;
use crate::sys::kubernetes::client::{TIMEOUT, connect};

const COMPONENT: &str = "netvitals";

pub struct NodeApi {
    name: String,
    nodes: Api<Node>,
    events: Api<Event>,
}

impl NodeApi {
    pub async fn new(name: &str, kubeconfig: Option<&Path>) -> Result<Self> {
        let client = connect("--kubernetes", kubeconfig).await?;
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

fn as_netvitals() -> PatchParams {
    PatchParams {
        field_manager: Some(COMPONENT.into()),
        ..PatchParams::default()
    }
}
