//! Whether a Go program, such as the kubelet, sends an HTTPS request through a proxy.
//!
//! Go reads `NO_PROXY` unlike curl does: an entry may have a port, and `.corp` does not cover `corp`.

use std::net::IpAddr;

use ipnet::IpNet;

/// `variable` reads the program's environment.
pub fn is_used(host: &str, port: u16, variable: impl Fn(&str) -> Option<String>) -> bool {
    let in_either_case = |name: &str| {
        let values = [variable(name), variable(&name.to_lowercase())];
        values.into_iter().flatten().find(|it| !it.is_empty())
    };
    let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    let (host, exceptions) = (host.to_lowercase(), in_either_case("NO_PROXY"));
    let exceptions = exceptions.unwrap_or_default().to_lowercase();
    let is_excepted = (exceptions.split(',')).any(|entry| covers(entry.trim(), &host, port));
    in_either_case("HTTPS_PROXY").is_some() && !is_local && !is_excepted
}

fn covers(entry: &str, host: &str, port: u16) -> bool {
    let without_port = entry.strip_suffix(&format!(":{port}"));
    match host.parse::<IpAddr>() {
        _ if entry == "*" => true,
        Ok(address) => {
            let alone = without_port.map_or(entry, |it| it.trim_matches(['[', ']']));
            alone.parse() == Ok(address)
                || entry.parse().is_ok_and(|it: IpNet| it.contains(&address))
        }
        Err(_) => {
            let name = without_port.unwrap_or(entry);
            let parent = name.strip_prefix("*.").or(name.strip_prefix('.'));
            host == name
                || (!name.is_empty() && host.ends_with(&format!(".{}", parent.unwrap_or(name))))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_are_read_as_go_reads_them() {
        for (host, exceptions, is_expected) in [
            ("10.0.0.1", "", true),
            ("127.0.0.1", "", false),
            ("10.0.0.1", "corp, 10.0.0.0/8 ,", false),
            ("10.0.0.1", "10.0.0.1:6443", false),
            ("10.0.0.1", "10.0.0.1:443,10.0.0.*,0.1", true),
            ("fd00::1", "[fd00:0::1]:6443", false),
            ("fd00::1", "fd00::1", false),
            ("api.corp", "*", false),
            ("API.corp", "Corp", false),
            ("api.corp", "*.corp:6443", false),
            ("api.corp", ".api.corp,orp,10.0.0.0/8", true),
        ] {
            let variable = |name: &str| match name {
                "HTTPS_PROXY" => Some("proxy:3128".into()),
                "no_proxy" => Some(exceptions.into()),
                _ => Some(String::new()),
            };
            let is_used = is_used(host, 6443, variable);
            assert_eq!(is_used, is_expected, "{host} with {exceptions}");
        }
        assert!(!is_used("10.0.0.1", 6443, |_| None));
    }
}
