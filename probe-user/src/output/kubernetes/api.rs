//! The four requests that netvitals makes, all about its own Node.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::{Event, EventSource, Node, NodeCondition, ObjectReference, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{GetParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::plan::Notice;
use crate::sys::kubernetes::api::{Api, Refusal};
use crate::sys::kubernetes::client::connect;

const COMPONENT: &str = "netvitals";

pub struct NodeApi {
    name: String,
    api: Api,
    nodes: Request,
    events: Request,
}

impl NodeApi {
    pub async fn new(name: &str, kubeconfig: Option<&Path>) -> Result<Self> {
        let ways = connect("--kubernetes", kubeconfig).await?;
        Ok(Self {
            name: name.into(),
            api: Api::new(ways),
            nodes: Request::new("/api/v1/nodes"),
            events: Request::new("/api/v1/namespaces/default/events"),
        })
    }

    pub async fn read(&self) -> Result<Node> {
        self.ask("read", self.nodes.get(&self.name, &GetParams::default()))
            .await
    }

    /// Conditions merge by type, so those of other writers are untouched.
    pub async fn set_conditions(
        &self,
        conditions: impl Iterator<Item = &NodeCondition>,
    ) -> Result<Node> {
        let patch = Patch::Strategic(json!({"status": {"conditions": Vec::from_iter(conditions)}}));
        self.ask(
            "set the conditions of",
            self.nodes
                .patch_subresource("status", &self.name, &as_netvitals(), &patch),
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
            self.events
                .create(&PostParams::default(), serde_json::to_vec(&event)?),
        )
        .await
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        action: &str,
        request: Result<hyper::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<T> {
        let answer = async { anyhow::Ok(serde_json::from_slice(&self.api.ask(request?).await?)?) };
        let answer = answer.await.map_err(|error| match error.downcast_ref() {
            Some(Refusal { code: 404, .. }) => {
                anyhow!("{error}; is --node-name its name in Kubernetes?")
            }
            _ => error,
        });
        answer.with_context(|| format!("cannot {action} node {}", self.name))
    }
}

fn as_netvitals() -> PatchParams {
    PatchParams {
        field_manager: Some(COMPONENT.into()),
        ..PatchParams::default()
    }
}
