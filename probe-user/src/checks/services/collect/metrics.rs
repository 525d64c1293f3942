//! The metrics of the `services` check. None has a series for each Service.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::checks::services::rules::is_proxy_broken;
use crate::checks::services::state::{Attempt, Reply, Role, Services};

type Unlabelled<T> = Family<[(&'static str, &'static str); 0], T>;

/// A series appears with its first value, since a node outside a cluster has none.
#[derive(Default)]
pub struct Metrics {
    probes: Family<[(&'static str, &'static str); 2], Counter>,
    dns_time: Unlabelled<Gauge<f64, AtomicU64>>,
    dns_endpoints: Unlabelled<Gauge>,
    proxy_up: Unlabelled<Gauge>,
    answers: Family<[(&'static str, &'static str); 1], Gauge>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register(
            "service_probes",
            "Probes of Services, DNS and the API server, by result",
            metrics.probes.clone(),
        );
        registry.register(
            "dns_round_trip_seconds",
            "How long cluster DNS took over the latest probe that it answered",
            metrics.dns_time.clone(),
        );
        registry.register(
            "dns_endpoints",
            "The endpoints that this node's rules give cluster DNS",
            metrics.dns_endpoints.clone(),
        );
        registry.register(
            "service_proxy_up",
            "0 if kube-proxy belongs on this node, and is stopped or cannot write its rules",
            metrics.proxy_up.clone(),
        );
        let help =
            "0 while no endpoint of cluster DNS, or of the kubernetes Service, answers this node";
        registry.register("service_answers", help, metrics.answers.clone());
        metrics
    }

    pub fn probed(&self, role: Option<Role>, attempt: &Attempt) {
        let is_answered = matches!(attempt.reply, Reply::Answered | Reply::Resolved);
        let labels = [
            ("target", role.map_or("other", Into::into)),
            ("result", if is_answered { "answered" } else { "failed" }),
        ];
        self.probes.get_or_create(&labels).inc();
        if attempt.reply == Reply::Resolved {
            self.dns_time
                .get_or_create(&[])
                .set(attempt.time.length().as_secs_f64());
        }
    }

    pub fn follow(&self, services: &Services) {
        for (role, destination) in services
            .needed()
            .filter_map(|it| services.role(it).zip(services.destinations.get(&it)))
        {
            let answers = !destination.is_lost();
            self.answers
                .get_or_create(&[("service", role.into())])
                .set(answers.into());
        }
        if services.has_had_proxy {
            self.proxy_up
                .get_or_create(&[])
                .set((!is_proxy_broken(services)).into());
        }
        let is_served = |target| {
            services.role(target) == Some(Role::Dns)
                && services
                    .destinations
                    .get(&target)
                    .is_some_and(|it| it.was_service)
        };
        if services.needed().any(is_served) {
            self.dns_endpoints
                .get_or_create(&[])
                .set(services.dns_servers().count() as i64);
        }
    }
}
