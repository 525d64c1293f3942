//! `NO_PROXY` as Go reads it, and so as kubectl and the kubelet do.

use std::env;

/// Go skips an entry that is empty or that it cannot parse. The Kubernetes client that we use refuses
/// the whole list for one, and takes it only from the environment.
///
/// Call this before any thread is started.
pub fn drop_unusable_entries() {
    for name in ["NO_PROXY", "no_proxy"] {
        let Ok(list) = env::var(name) else {
            continue;
        };
        if !list.split(',').map(str::trim).all(is_usable) {
            let usable = Vec::from_iter(list.split(',').map(str::trim).filter(|it| is_usable(it)));
            // SAFETY: no other thread exists yet, so none reads the environment.
            unsafe { env::set_var(name, usable.join(",")) };
        }
    }
}

fn is_usable(entry: &str) -> bool {
    entry.parse::<ipnet::IpNet>().is_ok()
        || entry.parse::<std::net::IpAddr>().is_ok()
        || entry == "*"
        || (entry.parse::<hyper::Uri>()).is_ok_and(|uri| uri.host().is_some())
}
