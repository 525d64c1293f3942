//! The requests that `fleet` and `why` make: lists, forwarding a pod's port, and running a command in it.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess, ListParams};
use kube::{Api, Client, Config};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::pods::DaemonPod;
use crate::base::text::printable;
use crate::cli::fleet::daemons::HostUnreachable;
use crate::fleet::MAX_NODES;
use crate::sys::{http, kubernetes as kubeconfig};

const PAGE: u32 = 500;
const MAX_PAGE_BYTES: usize = 64 << 20;
const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

pub struct ApiServer {
    client: Client,
    pub url: String,
    /// The namespace of the kubeconfig's context.
    pub namespace: String,
}

#[derive(Debug)]
struct Refusal {
    status: StatusCode,
    message: String,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct PageMetadata {
    r#continue: Option<String>,
}

impl std::error::Error for Refusal {}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.status {
            StatusCode::UNAUTHORIZED => {
                f.write_str("it does not accept your credentials; log in again")
            }
            status => write!(f, "{status} ({})", self.message),
        }
    }
}

pub fn is_forbidden(error: &Error) -> bool {
    (error.downcast_ref::<Refusal>()).is_some_and(|it| it.status == StatusCode::FORBIDDEN)
}

/// The innermost error's message. The client's outer messages only repeat it.
fn root_cause(error: kube::Error) -> String {
    anyhow!(error).root_cause().to_string()
}

impl ApiServer {
    pub fn new(mut config: Config) -> Result<Self> {
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let mut url = config
            .cluster_url
            .to_string()
            .trim_end_matches('/')
            .to_owned();
        // The proxy is named without its password.
        url.extend(
            (config.proxy_url.as_ref())
                .and_then(|it| Some(format!(" (by way of the proxy {})", it.host()?))),
        );
        let namespace = config.default_namespace.clone();
        let client = kubeconfig::client(config).context("cannot use the kubeconfig")?;
        Ok(Self {
            client,
            url,
            namespace,
        })
    }

    /// Lists objects page by page, and keeps only the fields in `T`.
    pub async fn list<T: DeserializeOwned>(
        &self,
        plural: &str,
        namespace: Option<&str>,
        labels: Option<&str>,
    ) -> Result<Vec<T>> {
        self.list_where(plural, namespace, labels, None).await
    }

    /// As [`Self::list`], with a selector of fields, such as `metadata.name=db`.
    pub async fn list_where<T: DeserializeOwned>(
        &self,
        plural: &str,
        namespace: Option<&str>,
        labels: Option<&str>,
        fields: Option<&str>,
    ) -> Result<Vec<T>> {
        let scope = namespace
            .map(|it| format!("namespaces/{it}/"))
            .unwrap_or_default();
        let group = match plural {
            "endpointslices" => "apis/discovery.k8s.io",
            _ => "api",
        };
        let requests = kube::core::Request::new(format!("/{group}/v1/{scope}{plural}"));
        let mut parameters = ListParams::default().limit(PAGE);
        parameters.label_selector = labels.map(Into::into);
        parameters.field_selector = fields.map(Into::into);
        let mut items = Vec::new();
        loop {
            let request = requests.list(&parameters)?.map(Into::into);
            let response = self.client.send(request).await;
            let (head, body) = response
                .map_err(|error| anyhow!("{}; --from works without it", root_cause(error)))?
                .into_parts();
            let body = Limited::new(body, MAX_PAGE_BYTES)
                .collect()
                .await
                .map_err(|error| anyhow!(error))?
                .to_bytes();
            if !head.status.is_success() {
                let status = serde_json::from_slice::<kube::core::Status>(&body);
                let message =
                    status.map_or_else(|_| printable(body.trim_ascii(), 200), |it| it.message);
                bail!(Refusal {
                    status: head.status,
                    message
                });
            }
            let page: Page<T> = serde_json::from_slice(&body)
                .with_context(|| format!("its answer is no list of {plural}"))?;
            items.extend(page.items.unwrap_or_default());
            ensure!(
                items.len() <= MAX_NODES,
                "it lists more than {MAX_NODES} {plural}"
            );
            parameters.continue_token = page.metadata.r#continue.filter(|it| !it.is_empty());
            if parameters.continue_token.is_none() {
                return Ok(items);
            }
        }
    }

    /// Starts a command in the daemon's container, as `kubectl exec -i` does.
    pub async fn exec(&self, pod: &DaemonPod, command: Vec<String>) -> Result<AttachedProcess> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        let streams = AttachParams::default()
            .stdin(true)
            .container(&pod.container);
        pods.exec(&pod.name, command, &streams).await.map_err(|error| match error {
            kube::Error::Api(status) if status.code == 403 => anyhow!(
                "you may not run commands there; it takes `get` and `create` on pods/exec in {}",
                pod.namespace
            ),
            kube::Error::Api(status) => anyhow!(status.message),
            other => anyhow!(root_cause(other)),
        })
    }

    pub async fn get_from(&self, pod: &DaemonPod, route: &str) -> Result<Bytes> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        let mut forwarder = Forwarder(pods.portforward(&pod.name, &[pod.port]).await.map_err(|error| match error {
            kube::Error::Api(status) if status.code == 403 => {
                anyhow!("you may not forward ports; it takes `get` and `create` on pods/portforward in {}", pod.namespace)
            }
            kube::Error::Api(status) if says_host_is_unreachable(&status.message) => anyhow!(status.message).context(HostUnreachable),
            kube::Error::Api(status) => anyhow!(status.message),
            other => anyhow!("cannot forward its port: {}", root_cause(other)),
        })?);
        let (stream, failure) = (
            forwarder.0.take_stream(pod.port),
            forwarder.0.take_error(pod.port),
        );
        let (stream, failure) = stream.zip(failure).context("its port was not forwarded")?;
        let host = format!("localhost:{}", pod.port);
        tokio::select! {
            // The runtime closes the stream when it fails, and only its message says why.
            biased;
            Some(message) = failure => match message.contains("connection refused") {
                true => bail!("its daemon does not listen on {host}"),
                false => bail!("cannot forward its port: {message}"),
            },
            body = http::get(stream, &host, route) => body,
        }
    }
}

/// Whether the API server says that it cannot reach a kubelet's host. A refused connection does not
/// count, since it proves that the host is up.
fn says_host_is_unreachable(message: &str) -> bool {
    ["i/o timeout", "no route to host", "connection timed out"]
        .iter()
        .any(|it| message.contains(it))
}

/// Closes the connection when it is dropped, so that a node that hangs does not keep a descriptor.
struct Forwarder(kube::api::Portforwarder);

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.0.abort();
    }
}
