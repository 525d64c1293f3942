//! What `why` asks the API server: where pods run, and what lies behind a Service.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde::de::DeserializeOwned;

use crate::base::object_name::ObjectName;
use crate::base::text::printable;
use crate::cli::fleet::cluster::{ApiServer, is_forbidden};
use crate::cli::why::Flags;
use crate::why::destination::{Family, Host};

pub struct Objects<'a>(pub &'a ApiServer);

/// A pod that runs.
pub struct Placed {
    pub node: String,
    addresses: Vec<IpAddr>,
    is_on_host_network: bool,
}

impl Placed {
    fn of(pod: Pod) -> Option<Self> {
        let (spec, status) = (pod.spec?, pod.status?);
        let has_ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        let addresses = status.pod_ips.into_iter().flatten();
        let addresses = Vec::from_iter(addresses.filter_map(|it| it.ip.parse().ok()));
        (!has_ended && !addresses.is_empty()).then_some(Self {
            node: printable(spec.node_name?, 253),
            addresses,
            is_on_host_network: spec.host_network == Some(true),
        })
    }

    /// That of its first address.
    pub fn family(&self) -> Option<Family> {
        self.addresses.first().copied().map(Family::of)
    }
}

impl Objects<'_> {
    async fn named<T: DeserializeOwned>(
        &self,
        plural: &str,
        name: &ObjectName,
    ) -> Result<Option<T>> {
        let field = format!("metadata.name={}", name.name);
        let found = self
            .0
            .list_where(plural, Some(&name.namespace), None, Some(&field))
            .await;
        Ok(found
            .with_context(|| format!("cannot list {plural} in {}", name.namespace))?
            .pop())
    }

    pub async fn client(&self, name: &ObjectName) -> Result<Placed> {
        let pod = self.named("pods", name).await?;
        let pod = running(
            pod.with_context(|| format!("there is no pod {name}"))?,
            name,
        )?;
        ensure!(
            !pod.is_on_host_network,
            "{name} is on the host's network, and `why` follows only pods with a network of their own"
        );
        Ok(pod)
    }

    /// The address of the pod of that name, or else of the Service.
    pub async fn address_of(&self, name: &ObjectName, family: Option<Family>) -> Result<IpAddr> {
        let addresses = match self.named("pods", name).await? {
            Some(pod) => running(pod, name)?.addresses,
            None => {
                let service = self.named("services", name).await?;
                cluster_addresses(
                    &service.with_context(|| format!("there is no pod or Service {name}"))?,
                )
            }
        };
        let mut addresses = addresses.into_iter();
        (addresses.find(|it| family.is_none_or(|family| Family::of(*it) == family)))
            .with_context(|| format!("{name} has no address of that family; for a headless Service, give --each-endpoint"))
    }

    /// The node of the pod that has `address`. Who may not list all pods gets those beside `client`.
    pub async fn node_with(&self, address: IpAddr, client: &ObjectName) -> Result<Option<String>> {
        let field = format!("status.podIP={address}");
        let list = async |namespace| {
            self.0
                .list_where("pods", namespace, None, Some(&field))
                .await
        };
        let pods: Vec<Pod> = match list(None).await {
            Err(error) if is_forbidden(&error) => list(Some(&client.namespace)).await?,
            pods => pods?,
        };
        Ok(pods.into_iter().find_map(Placed::of).map(|it| it.node))
    }

    /// The Service that the destination names, and its ready endpoints for that port.
    pub async fn endpoints(
        &self,
        client: &ObjectName,
        flags: &Flags,
        family: Option<Family>,
    ) -> Result<(ObjectName, Vec<SocketAddr>)> {
        let name = service_name(&flags.destination.host, client)?;
        let service: Option<Service> = self.named("services", &name).await?;
        let service = service.with_context(|| format!("there is no Service {name}"))?;
        let (number, protocol) = (
            flags.destination.port,
            if flags.udp { "UDP" } else { "TCP" },
        );
        let mut ports = service.spec.and_then(|it| it.ports).into_iter().flatten();
        let port = ports
            .find(|it| {
                it.port == i32::from(number) && it.protocol.as_deref().unwrap_or("TCP") == protocol
            })
            .with_context(|| format!("Service {name} has no {protocol} port {number}"))?;
        let label = format!("kubernetes.io/service-name={}", name.name);
        let slices = self
            .0
            .list("endpointslices", Some(&name.namespace), Some(&label))
            .await;
        let slices: Vec<EndpointSlice> =
            slices.with_context(|| format!("cannot list the endpoints of {name}"))?;
        let port_name = port.name.unwrap_or_default();
        let ready = slices.iter().flat_map(|it| ready_endpoints(it, &port_name));
        let mut ready = Vec::from_iter(
            ready.filter(|it| family.is_none_or(|family| Family::of(it.ip()) == family)),
        );
        ready.sort_unstable();
        ready.dedup();
        Ok((name, ready))
    }
}

fn running(pod: Pod, name: &ObjectName) -> Result<Placed> {
    Placed::of(pod)
        .with_context(|| format!("{name} has no address, since it has not started or has ended"))
}

fn cluster_addresses(service: &Service) -> Vec<IpAddr> {
    let addresses = service
        .spec
        .iter()
        .flat_map(|it| it.cluster_ips.iter().flatten());
    addresses.filter_map(|it| it.parse().ok()).collect()
}

/// `db`, `db.shop`, `db.shop.svc.cluster.local` and `shop/db` all name one Service.
fn service_name(host: &Host, client: &ObjectName) -> Result<ObjectName> {
    let labels = match host {
        Host::Pod(name) => return Ok(name.clone()),
        Host::Name(name) => Vec::from_iter(name.trim_end_matches('.').split('.')),
        Host::Address(_) => Vec::new(),
    };
    let name = match labels[..] {
        [name] => format!("{}/{name}", client.namespace),
        [name, namespace] | [name, namespace, "svc", ..] => format!("{namespace}/{name}"),
        _ => bail!("--each-endpoint needs a Service's name, such as db:5432 or shop/db:5432"),
    };
    name.parse().map_err(anyhow::Error::msg)
}

/// An endpoint whose readiness is not stated counts as ready.
fn ready_endpoints(slice: &EndpointSlice, port_name: &str) -> Vec<SocketAddr> {
    let mut ports = slice.ports.iter().flatten();
    let port = ports.find(|it| it.name.as_deref().unwrap_or_default() == port_name);
    let port = port.and_then(|it| u16::try_from(it.port?).ok());
    let ready = (slice.endpoints.iter())
        .filter(|it| it.conditions.as_ref().and_then(|it| it.ready) != Some(false));
    ready
        .filter_map(|it| Some(SocketAddr::new(it.addresses.first()?.parse().ok()?, port?)))
        .collect()
}
