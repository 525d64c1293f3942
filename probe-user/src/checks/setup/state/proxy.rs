//! The proxy in a plugin's environment. The credentials in its URL are dropped here.

use std::net::SocketAddr;

/// Whether a connect to `target` went to `proxy`, which is a `host:port`.
pub fn is_at(proxy: &str, target: SocketAddr) -> bool {
    match proxy.parse::<SocketAddr>() {
        Ok(address) => address == target,
        // The proxy's name is not resolved, so match by port, unless an API server uses that port.
        Err(_) => {
            proxy.ends_with(&format!(":{}", target.port())) && ![443, 6443].contains(&target.port())
        }
    }
}

/// The `host:port` of a proxy's URL.
pub fn address(url: &str) -> Option<String> {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
    let without_credentials = rest.rsplit('@').next()?;
    let authority: hyper::http::uri::Authority =
        without_credentials.split('/').next()?.parse().ok()?;
    let usual = match scheme {
        "https" => 443,
        "socks5" | "socks5h" => 1080,
        _ => 80,
    };
    Some(format!(
        "{}:{}",
        authority.host(),
        authority.port_u16().unwrap_or(usual)
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_proxy_is_its_host_and_port() {
        for (url, expected) in [
            ("http://proxy.example:3128/", "proxy.example:3128"),
            ("10.0.0.9:8080\r", "10.0.0.9:8080"),
            ("https://[fd00::9]", "[fd00::9]:443"),
        ] {
            assert_eq!(address(url).as_deref(), Some(expected));
        }
        assert_eq!(address(""), None);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn credentials_are_never_kept(password in "[ -~]{0,12}", scheme in "(http://)?") {
            let url = format!("{scheme}user:{password}@10.0.0.9:3128");
            prop_assert_eq!(address(&url).unwrap(), "10.0.0.9:3128");
        }
    }
}
