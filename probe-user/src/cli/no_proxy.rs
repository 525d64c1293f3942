//! `NO_PROXY` as Go reads it, and so as kubectl and the kubelet do.

use std::env;

/// Removes the entries that are empty or invalid, which Go would skip. Our Kubernetes client
/// rejects the whole list for one such entry, and reads it only from the environment.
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
