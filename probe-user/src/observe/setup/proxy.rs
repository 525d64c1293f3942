//! The proxies in a process's environment. Their credentials go no further than this file.

use super::running;

const VARIABLES: [&str; 4] = ["HTTPS_PROXY=", "https_proxy=", "HTTP_PROXY=", "http_proxy="];

/// Each as `host:port`.
pub fn of_process(pid: u32) -> impl Iterator<Item = String> {
    VARIABLES
        .into_iter()
        .filter_map(move |name| address(&running::variable(pid, name)?))
}

fn address(url: &str) -> Option<String> {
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
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn credentials_are_never_kept(password in "[ -~]{0,12}", scheme in "(http://)?") {
            let url = format!("{scheme}user:{password}@10.0.0.9:3128");
            prop_assert_eq!(address(&url).unwrap(), "10.0.0.9:3128");
        }
    }
}
