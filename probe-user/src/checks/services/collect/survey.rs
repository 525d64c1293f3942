//! Looks at the kubelet and at kube-proxy, on a thread of its own, since host files and name lookups can hang.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use super::kubelet::{self, Dns};
use crate::base::clock::Moment;
use crate::base::samples;
use crate::checks::services::rules::schedule;
use crate::checks::services::state::{Input, Kubelet, Proxy, Services};
use crate::engine::settings::Settings;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::helper::Helper;
use crate::sys::http;
use crate::sys::kubelets::{self, KUBELETS};
use crate::sys::processes::{self, Process, ProcessScan};
use crate::sys::root::HostRoot;

const PROXY: &str = "kube-proxy";
const PROXY_METRICS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 10249);
const PAUSE_AT_REST: Duration = Duration::from_secs(10);
const PAUSE_IN_DOUBT: Duration = Duration::from_secs(1);
/// How long what was read of one kubelet is kept, and how long a page of kube-proxy's metrics.
const KUBELET_PAUSE: Duration = Duration::from_secs(60);
const METRICS_PAUSE: Duration = Duration::from_secs(4);
const MAX_API_ADDRESSES: usize = 3;

pub struct Surveyor {
    /// The question is whether anything is in doubt.
    helper: Helper<bool, (Option<Settled>, Proxy)>,
    next_at_rest: Moment,
    /// The cluster's DNS domain. It is kept out of the state, and so out of recordings.
    pub domain: String,
}

struct Settled(Kubelet, String);

struct Scan {
    processes: ProcessScan,
    /// The kubelet that was last read, and when.
    kubelet: Option<(u32, Moment)>,
    /// kube-proxy's pid, what its metrics said, and when.
    proxy: Option<(u32, Proxy, Moment)>,
}

impl Surveyor {
    pub fn start(settings: &Settings) -> io::Result<Self> {
        let names = KUBELETS.into_iter().chain([PROXY]).map(String::from);
        let mut scan = Scan {
            processes: ProcessScan::new(names.chain(settings.cni.kubelet_names.clone())),
            kubelet: None,
            proxy: None,
        };
        Ok(Self {
            helper: Helper::start("proxy", PAUSE_IN_DOUBT, move |it| scan.run(it))?.asked(false),
            next_at_rest: Moment::now() + PAUSE_AT_REST,
            domain: String::new(),
        })
    }

    pub fn follow(&mut self, services: &mut Feed<Services>, now: Moment) {
        if let Some((_, (settled, proxy))) = self.helper.reply() {
            if let Some(Settled(kubelet, domain)) = settled {
                self.domain = domain;
                if kubelet != services.kubelet {
                    services.apply(now, Input::Kubelet(kubelet));
                }
            }
            if proxy != services.proxy {
                services.apply(now, Input::Proxy(proxy));
            }
        }
        let is_in_doubt = schedule::needs_proxy(services, now);
        if is_in_doubt || now >= self.next_at_rest {
            self.helper.ask_if_due(now, || {
                self.next_at_rest = now + PAUSE_AT_REST;
                is_in_doubt
            });
        }
    }
}

impl Scan {
    fn run(&mut self, is_in_doubt: bool) -> (Option<Settled>, Proxy) {
        let Some(mut running) = self
            .processes
            .running()
            .ok()
            .filter(|_| processes::blindness().is_none())
        else {
            return (None, Proxy::Unseen);
        };
        let is_frozen = |it: &Process| processes::stat_of(it.pid).is_some_and(|it| it.state == 'T');
        running.retain(|it| it.is_root && !(it.name == PROXY && is_frozen(it)));
        let (proxies, others): (Vec<_>, Vec<_>) = running.iter().partition(|it| it.name == PROXY);
        let kubelet = kubelets::likeliest(others);
        let proxy = match (proxies.first(), kubelet) {
            (Some(proxy), _) => self.state_of(proxy, is_in_doubt),
            (None, Some(kubelet)) if kubelet.name != KUBELETS[0] => Proxy::Embedded,
            // kube-router is a proxy too.
            (None, _) if nix::net::if_::if_nametoindex("kube-dummy-if").is_ok() => Proxy::Embedded,
            (None, _) => Proxy::Absent,
        };
        (kubelet.and_then(|it| self.read_if_due(it)), proxy)
    }

    fn read_if_due(&mut self, process: &Process) -> Option<Settled> {
        let now = Moment::now();
        if self
            .kubelet
            .is_some_and(|(pid, at)| pid == process.pid && now.since(at) < KUBELET_PAUSE)
        {
            return None;
        }
        let (root, arguments) = (HostRoot::of_process(process.pid).ok()?, process.arguments());
        self.kubelet = Some((process.pid, now));
        let dns = kubelet::dns(&root, &arguments).or_else(kubelet::dns_of_a_pod);
        let Dns {
            servers,
            domain,
            source,
        } = dns.unwrap_or_default();
        let mut api_server = Vec::from_iter(
            kubelets::api_server(process)
                .and_then(|it| it.to_socket_addrs().ok())
                .into_iter()
                .flatten(),
        );
        api_server.sort_unstable();
        api_server.dedup();
        api_server.truncate(MAX_API_ADDRESSES);
        Some(Settled(
            Kubelet {
                dns: servers,
                dns_source: source,
                api_server,
            },
            domain,
        ))
    }

    fn state_of(&mut self, proxy: &Process, is_in_doubt: bool) -> Proxy {
        let now = Moment::now();
        let state = match self.proxy.filter(|it| it.0 == proxy.pid) {
            Some((_, state, at)) if now.since(at) < METRICS_PAUSE => return state,
            Some((_, Proxy::Failing(_), _)) => None,
            _ => (!is_in_doubt).then_some(Proxy::Running),
        };
        state.unwrap_or_else(|| {
            let page = http::metrics_of(PROXY_METRICS, Duration::from_secs(1)).and_then(Result::ok);
            let state = page.map_or(Proxy::Running, |it| {
                by_metrics(&String::from_utf8_lossy(&it))
            });
            self.proxy = Some((proxy.pid, state, now));
            state
        })
    }
}

/// A sync that fails leaves the time of the last sync as it was. Each address family has its own series.
fn by_metrics(page: &str) -> Proxy {
    let samples = samples::with_prefix(page, "kubeproxy_sync_proxy_rules_");
    let series = |name| samples.iter().filter(move |it| it.name == name);
    let is_behind = series("last_queued_timestamp_seconds").any(|queued| {
        let synced = series("last_timestamp_seconds").find(|it| it.labels == queued.labels);
        queued.value > synced.map_or(0.0, |it| it.value)
    });
    let failures =
        series("iptables_restore_failures_total").chain(series("nftables_sync_failures_total"));
    match failures.map(|it| it.value as u64).sum() {
        count @ 1.. if is_behind => Proxy::Failing(count),
        _ => Proxy::Running,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_fails_only_while_a_change_waits_after_a_failure() {
        let state = |synced: &str, failures: u8| {
            by_metrics(&format!(
                "# HELP kubeproxy_sync_proxy_rules_last_timestamp_seconds The last time
kubeproxy_sync_proxy_rules_last_timestamp_seconds{{ip_family=\"IPv4\"}} {synced}
kubeproxy_sync_proxy_rules_last_timestamp_seconds{{ip_family=\"IPv6\"}} 1.8e+09
kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{{ip_family=\"IPv4\"}} 1.7000001e+09
kubeproxy_sync_proxy_rules_iptables_restore_failures_total{{ip_family=\"IPv4\"}} {failures}"
            ))
        };
        assert_eq!(state("1.7e+09", 3), Proxy::Failing(3));
        assert_eq!(state("1.7e+09", 0), Proxy::Running);
        assert_eq!(state("1.7000002e+09", 3), Proxy::Running);
    }
}
