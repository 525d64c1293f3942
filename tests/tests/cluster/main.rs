//! netvitals as its chart installs it, beside real kubelets, and with its default hold.
//!
//! `cargo xtask cluster test` prepares and runs these. There are two clusters. In one, each test
//! breaks a worker of its own. The other is for tests that need every node, one at a time.

mod defaults;
mod etcd;
mod fleet;
mod installs;
mod nodes;
mod probe;
mod routing;
mod runtime;
mod services;
mod setup;
mod soak;
mod upgrade;
mod why;
mod workload;

use std::collections::BTreeSet;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use netvitals_lab::kube::{Cluster, Cni, KubeNode, ProxyMode};

/// The boot grace is in the environment, so that `kubectl exec` gets it too.
const SETTINGS: &str = "kubernetes.enabled=true,kubernetes.taint=true,\
    args={--kubernetes-jitter=1s},env[0].name=NETVITALS_BOOT_GRACE,env[0].value=30s";

struct Whole {
    cluster: Cluster,
    workers: Vec<KubeNode>,
}

/// The cluster that tests share. Each joins a worker, and looks at nothing else.
fn shared() -> &'static Cluster {
    static SHARED: LazyLock<Whole> = LazyLock::new(|| start(0, ProxyMode::Nftables));
    &SHARED.cluster
}

/// The order in which tests get the whole cluster, so that each run is like the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Churn,
    Nodes,
    BlockedTunnel,
    PodRange,
    Services,
    NoDns,
    Why,
    /// The control plane takes a while to get over it.
    EtcdOutage,
}

/// A cluster with two workers, for one test at a time. Each leaves it healthy, with netvitals on
/// the workers. On the control plane it may be gone.
fn whole(turn: Turn) -> MutexGuard<'static, Whole> {
    static WHOLE: LazyLock<Mutex<Whole>> =
        LazyLock::new(|| Mutex::new(start(2, ProxyMode::Iptables)));
    static WAITING: Mutex<BTreeSet<Turn>> = Mutex::new(BTreeSet::new());
    let waiting = || WAITING.lock().expect("no panic holds this lock");
    waiting().insert(turn);
    loop {
        let whole = WHOLE.lock().unwrap_or_else(PoisonError::into_inner);
        if waiting().first() == Some(&turn) {
            waiting().remove(&turn);
            return whole;
        }
        drop(whole);
        thread::sleep(Duration::from_millis(100));
    }
}

fn start(workers: u8, mode: ProxyMode) -> Whole {
    let cluster = Cluster::start_with(Cni::StandIn, mode);
    let workers = cluster.join_several(workers);
    cluster.wait_for_dns();
    cluster.install_chart(&[SETTINGS.into()]);
    Whole { cluster, workers }
}
