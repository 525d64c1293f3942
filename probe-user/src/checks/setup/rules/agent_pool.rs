//! The text about an agent's pool that a plugin reports as exhausted.

use super::View;
use crate::base::text::{plural, some_of};
use crate::checks::setup::state::{AgentPool, EmptyPool, Failure, Usage};

pub struct PoolText {
    /// How many addresses no pod holds, or else what is known.
    pub count: String,
    pub evidence: Vec<String>,
    pub next: &'static str,
}

pub fn describe(view: &View<'_>, failure: &Failure) -> Option<PoolText> {
    let pool = view.setup.agent_pool.as_ref()?;
    let is_counted = match (failure.empty_pool()?, pool) {
        (EmptyPool::HostLocal(_), _) => false,
        (EmptyPool::Whereabouts(named), AgentPool::Shared { range, .. }) => named == *range,
        (EmptyPool::Whereabouts(_), _) | (_, AgentPool::Shared { .. }) => false,
        (EmptyPool::Unnamed, _) => true,
    };
    is_counted.then(|| text(pool))
}

fn text(pool: &AgentPool) -> PoolText {
    let is_full = pool.is_full_of_pods();
    match pool {
        AgentPool::NodeRange(usage) => PoolText {
            count: without_pod(usage, "range"),
            evidence: vec![held(usage)],
            next: match is_full {
                true => "the node takes more pods than it has addresses: lower the kubelet's maxPods, or give the node a larger range",
                false => "`cilium-dbg status --all-addresses` in the agent's pod shows who has each address; restart the agent's pod to release those of pods that are gone",
            },
        },
        AgentPool::Blocks(usage) => PoolText {
            count: without_pod(usage, "blocks"),
            evidence: vec![
                held(usage),
                "the rest of the pool is in other nodes' blocks, which only Calico's datastore knows".into(),
            ],
            next: match is_full {
                true => "`calicoctl ipam show --show-blocks` shows whether the pool has a free block; add a pool, or raise the limit of blocks for a node",
                false => "`calicoctl ipam check` lists the leaked addresses, and `calicoctl ipam release` frees them",
            },
        },
        AgentPool::Allocations { count, without_pod } => {
            let leaked = (!without_pod.is_empty()).then(|| format!("no pod holds {}", some_of(without_pod)));
            let unknown = "how many more the node may get is up to its instance type and its subnet, which only EC2 knows";
            PoolText {
                count: format!("no pod holds {} of the {count} that the agent has given out", without_pod.len()),
                evidence: leaked.into_iter().chain([unknown.into()]).collect(),
                next: match without_pod.is_empty() {
                    true => "check the free addresses of the node's subnet, and the kubelet's maxPods against the instance type's limit",
                    false => "restart the aws-node pod on this node, which drops the allocations of pods that are gone",
                },
            }
        }
        AgentPool::Shared { range, held } => PoolText {
            count: format!("this node's pods hold {held} of the {} in {range}", range.size()),
            evidence: vec!["every node takes from that range, so this one cannot tell whether pods hold the rest".into()],
            next: "compare `kubectl get ippools.whereabouts.cni.cncf.io -A -o yaml` with the pods that run, or enlarge the range",
        },
        AgentPool::Unseen { pods } => PoolText {
            count: format!("this node has {} with an address", plural(*pods, "pod")),
            evidence: vec!["the pool's size is unknown: the agent keeps it, and no route or file on this node shows it".into()],
            next: "compare the agent's count of addresses in use with the pods on this node: release the leaked ones, or enlarge the pool or subnet",
        },
    }
}

fn without_pod(usage: &Usage, place: &str) -> String {
    let (count, size) = (usage.without_pod(), usage.size);
    format!("no pod holds {count} of the {size} in this node's {place}")
}

fn held(usage: &Usage) -> String {
    let Usage { ranges, size, held } = usage;
    format!(
        "pods hold {held} of the {size} addresses for pods in {}",
        some_of(ranges)
    )
}
