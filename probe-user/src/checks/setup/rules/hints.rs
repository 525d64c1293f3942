//! Decides the cause of a failed call. The plugin's message is only a hint. Either the node's own
//! state must confirm the hint, or pods of several namespaces must fail with it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::pool;
use crate::base::plugins::FLANNEL_SUBNET_FILE;
use crate::checks::setup::state::{
    AgentPool, FailingPod, Failure, Hint, Network, Setup, namespace_of,
};
use crate::contract::report::Cause;

/// The pods that have failed with each hint.
pub struct Hints<'a>(BTreeMap<&'a Hint, AffectedPods<'a>>);

#[derive(Default)]
struct AffectedPods<'a> {
    pods: usize,
    namespaces: BTreeSet<&'a str>,
}

impl<'a> Hints<'a> {
    pub fn of(pods: impl Iterator<Item = &'a FailingPod>) -> Self {
        let mut hints = BTreeMap::<_, AffectedPods<'_>>::new();
        for FailingPod { latest, .. } in pods {
            if let Some(hint) = &latest.hint {
                let affected = hints.entry(hint).or_default();
                affected.pods += 1;
                affected.namespaces.insert(namespace_of(&latest.pod));
            }
        }
        Self(hints)
    }

    /// Whether pods of several namespaces fail with the hint of `failure`.
    pub fn is_shared(&self, failure: &Failure) -> bool {
        self.affected(failure)
            .is_some_and(|it| it.namespaces.len() > 1)
    }

    /// The failure's hint, if there is evidence for it beyond the message.
    pub fn confirmed<'f>(&self, setup: &Setup, failure: &'f Failure) -> Option<&'f Hint> {
        let hint = failure.hint.as_ref()?;
        let is_confirmed = self.is_shared(failure)
            || node_shows(setup, failure, hint)
            || self.is_only_tenants_pool(setup, failure);
        is_confirmed.then_some(hint)
    }

    /// Whether several pods find a pool exhausted, and no other namespace has started a pod. The
    /// node may not show an agent's pool, so this is enough to name the cause. It changes neither
    /// the check's state nor the taint.
    fn is_only_tenants_pool(&self, setup: &Setup, failure: &Failure) -> bool {
        let other_tenant = setup.pods.last_start_outside(namespace_of(&failure.pod));
        matches!(failure.hint, Some(Hint::NoAddress(_)))
            && self.affected(failure).is_some_and(|it| it.pods > 1)
            && other_tenant.is_none()
    }

    fn affected(&self, failure: &Failure) -> Option<&AffectedPods<'a>> {
        self.0.get(failure.hint.as_ref()?)
    }
}

pub fn cause(confirmed: Option<&Hint>, failure: &Failure, hold: Duration) -> Cause {
    match confirmed {
        Some(Hint::SubnetFile(_)) => Cause::SubnetFileMissing,
        Some(Hint::MissingPlugin(_)) => Cause::CniBinaryMissing,
        Some(Hint::NoAddress(_)) => Cause::IpamExhausted,
        _ if failure.time.length() >= hold => Cause::CniStalled,
        _ => Cause::CniFailing,
    }
}

/// Whether a confirmed hint is about something that every pod needs and no pod can change.
pub fn blames_node(confirmed: Option<&Hint>) -> bool {
    matches!(
        confirmed,
        Some(Hint::Unauthorized | Hint::BridgeAddress | Hint::SubnetFile(_))
    )
}

fn node_shows(setup: &Setup, failure: &Failure, hint: &Hint) -> bool {
    let installation = &setup.installation;
    match hint {
        Hint::Unauthorized | Hint::BadRequest => false,
        Hint::BridgeAddress => installation.stale_bridge.is_some(),
        Hint::SubnetFile(path) => is_subnet_file_at_fault(setup, failure, path),
        Hint::MissingPlugin(name) => {
            let mut unusable = installation
                .unusable_programs
                .iter()
                .flat_map(|it| &it.state);
            unusable.any(|it| it.name == *name)
        }
        Hint::NoAddress(_) => {
            failure.began_in_allocator()
                || pool::named_by(setup, failure).is_some_and(|it| it.free == 0)
                || (setup.agent_pool.as_ref()).is_some_and(AgentPool::is_full_of_pods)
        }
    }
}

/// Whether the node's network uses this subnet file, and a failed syscall or our own reading shows
/// that the file is unusable.
fn is_subnet_file_at_fault(setup: &Setup, failure: &Failure, path: &str) -> bool {
    let installation = &setup.installation;
    let network = installation.network();
    let own_path = network.and_then(|it| it.subnet_file.as_deref()?.to_str());
    let could_not_open = path == own_path.unwrap_or(FLANNEL_SUBNET_FILE)
        && failure.syscalls.iter().any(|it| it.target == path);
    let is_unusable = installation.subnet_fault.as_ref().is_some_and(|fault| {
        let start = setup.pods.last_start.as_ref();
        !fault.state.needs_proof && start.is_none_or(|it| it.time.first < fault.since)
    });
    // Behind Multus, a pod may ask for a flannel network that the node's other pods do not use.
    let is_own_network = network.map_or(failure.plugin == "flannel", Network::uses_flannel);
    is_own_network && (could_not_open || is_unusable)
}
