//! What host-local's leases show: a pool that is full of addresses which no pod holds.

use super::{NodeFault, View};
use crate::base::text::{plural, some_of};
use crate::checks::setup::state::{EmptyPool, Failure, FullPool, Hint, Lease, Pool, Setup};
use crate::contract::report::Cause;
use crate::engine::assessment::Symptom;

/// A full pool with leaked leases. A pool whose leases all have pods is no fault until a pod fails
/// to get an address.
pub fn exhausted_by_leaks(view: &View<'_>) -> Option<NodeFault> {
    let full = view.setup.full_pool.as_ref()?;
    let (FullPool { pool, leases, .. }, seen) = (full, full.leak?);
    // Apply the hold here: in the tracker, the leases of short-lived pods would add up.
    if seen.length() < view.hold {
        return None;
    }
    let leaked = leaked(view.setup, full);
    let installation = &view.setup.installation;
    if leaked.is_empty() || installation.blind.is_some() || !view.starts_pods() {
        return None;
    }
    // If a pod has since started without a lease here, the runtime uses another network.
    let start = view.start_after(full.read.first);
    if start.is_some_and(|start| leases.iter().all(|it| it.sandbox != start.sandbox)) {
        return None;
    }
    let folder = pool.folder.display();
    let has = if leaked.len() == 1 { "has" } else { "have" };
    Some(NodeFault {
        cause: Cause::IpamExhausted,
        seen,
        subject: installation.network()?.plugins.first()?.clone(),
        summary: format!(
            "host-local has no address left for new pods: {} of {} {has} no pod",
            leaked.len(),
            plural(leases.len(), "lease")
        ),
        evidence: vec![
            format!("all of {} is leased in {folder}", some_of(&pool.ranges)),
            format!(
                "no pod holds {}",
                some_of(leaked.iter().map(|it| it.address))
            ),
        ],
        next: format!(
            "delete the files in {folder} whose first line is not in `crictl pods --quiet --state ready`; keep the others, or two pods get one address"
        ),
    })
}

/// Adds the earlier error that drained the pool. A chain that fails after it got an address leaks
/// that address, until the exhausted pool is the only error left to see.
pub fn name_first_cause(view: &View<'_>, symptom: &mut Symptom) {
    let kinds = view.setup.pods.log.kinds.iter();
    let earlier = kinds.take_while(|(it, _)| it.empty_pool().is_none());
    let repeated = earlier.filter(|(it, count)| *count >= 2 && it.hint != Some(Hint::BadRequest));
    let Some((failure, count)) = repeated.max_by_key(|(it, count)| (it.message.is_some(), *count))
    else {
        return;
    };
    let (plugin, times) = (&failure.plugin, plural(*count, "time"));
    let why = failure
        .message
        .clone()
        .unwrap_or_else(|| format!("it {}", failure.exit));
    symptom.summary += &format!("; before that, {plugin} failed {times}: {why}");
    symptom.next = format!(
        "mend the error of {plugin} first, or the pool leaks dry again; then {}",
        symptom.next
    );
}

/// The node's own pool, if the failure's message names it as exhausted.
pub fn named_by<'a>(setup: &'a Setup, failure: &Failure) -> Option<&'a Pool> {
    let EmptyPool::HostLocal(range) = failure.empty_pool()? else {
        return None;
    };
    let mut pools = setup.installation.pools.iter();
    pools.find(|pool| pool.has_range(&range))
}

/// The leases of `pool`, if it is full and each has a pod.
pub fn all_in_use<'a>(setup: &'a Setup, pool: &Pool) -> Option<&'a [Lease]> {
    let full = setup.full_pool.as_ref().filter(|it| it.pool == *pool)?;
    leaked(setup, full).is_empty().then_some(&full.leases)
}

/// The leases with no pod, except for pods that are being set up or torn down.
fn leaked<'a>(setup: &Setup, full: &'a FullPool) -> Vec<&'a Lease> {
    let is_in_a_call = |lease: &Lease| {
        let mut calls = setup.calls.iter();
        calls.any(|(_, call)| call.request.sandbox == lease.sandbox)
    };
    full.leaked().filter(|it| !is_in_a_call(it)).collect()
}
