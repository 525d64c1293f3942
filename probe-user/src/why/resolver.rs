//! A pod's `/etc/resolv.conf` and `/etc/hosts`, read as glibc reads them.

use std::net::{IpAddr, Ipv4Addr};

use super::destination::is_dns_name;

/// glibc's `MAXNS`.
const MAX_SERVERS: usize = 3;
/// glibc's `RES_MAXNDOTS`.
const MAX_NDOTS: usize = 15;
/// The most that Kubernetes allows.
const MAX_DOMAINS: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub struct Resolver {
    pub servers: Vec<IpAddr>,
    pub search: Vec<String>,
    ndots: usize,
}

impl Resolver {
    /// A keyword counts only at the very start of a line. The last `search` or `domain` wins.
    pub fn parse(text: &str) -> Self {
        let (mut servers, mut search, mut ndots) = (Vec::new(), Vec::new(), 1);
        for line in text.split('\n') {
            let Some((keyword, rest)) = line.split_once([' ', '\t']) else {
                continue;
            };
            let mut words = rest.split([' ', '\t']).filter(|it| !it.is_empty());
            match keyword {
                "nameserver" => {
                    servers.extend(words.next().and_then(|it| it.parse::<IpAddr>().ok()))
                }
                _ if rest.trim().is_empty() => {}
                "domain" => search = words.take(1).map(String::from).collect(),
                "search" => search = words.take(MAX_DOMAINS).map(String::from).collect(),
                "options" => {
                    let value = words.filter_map(|it| it.strip_prefix("ndots:")).next_back();
                    ndots = value.map_or(ndots, leading_number).min(MAX_NDOTS);
                }
                _ => {}
            }
        }
        servers.truncate(MAX_SERVERS);
        if servers.is_empty() {
            servers.push(Ipv4Addr::LOCALHOST.into());
        }
        Self {
            servers,
            search,
            ndots,
        }
    }

    /// The full names to ask for, in order.
    pub fn candidates(&self, name: &str) -> Vec<String> {
        if let Some(absolute) = name.strip_suffix('.') {
            return vec![absolute.into()];
        }
        let in_domain = |domain: &String| format!("{name}.{}", domain.trim_matches('.'));
        let searched = self.search.iter().map(in_domain);
        let mut names = Vec::from_iter(searched.filter(|it| !it.ends_with('.') && is_dns_name(it)));
        let has_enough_dots = name.matches('.').count() >= self.ndots;
        names.insert(if has_enough_dots { 0 } else { names.len() }, name.into());
        names
    }
}

/// As `atoi` does.
fn leading_number(text: &str) -> usize {
    let digits = text.chars().map_while(|it| it.to_digit(10));
    digits.fold(0, |number: usize, digit| {
        number.saturating_mul(10).saturating_add(digit as usize)
    })
}

/// The addresses that a hosts file gives to `name`.
pub fn in_hosts_file<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = IpAddr> + 'a {
    text.lines().filter_map(move |line| {
        let mut words = line.split('#').next()?.split_ascii_whitespace();
        let address: IpAddr = words.next()?.parse().ok()?;
        (words.any(|it| it.eq_ignore_ascii_case(name))).then_some(address.to_canonical())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_list_comes_first_only_for_a_name_with_few_dots() {
        let resolver = Resolver::parse("search a.local b.local.\noptions timeout:1 ndots:2\n");
        assert_eq!(
            resolver.candidates("x.y"),
            ["x.y.a.local", "x.y.b.local", "x.y"]
        );
        assert_eq!(
            resolver.candidates("x.y.z")[..2],
            ["x.y.z", "x.y.z.a.local"]
        );
        assert_eq!(resolver.candidates("x."), ["x"]);
    }

    #[test]
    fn lines_that_glibc_skips_are_skipped() {
        let text = " nameserver 10.0.0.9\n#nameserver 10.0.0.8\nnameserver bad\nnameserver\t10.0.0.1 # ours\n\
            nameserver ::1\nnameserver 10.0.0.3\nnameserver 10.0.0.4\nsearch a b\ndomain c d\nsearch \n\
            options ndots:3 ndots:99x\n";
        let expected = Resolver {
            servers: ["10.0.0.1", "::1", "10.0.0.3"]
                .map(|it| it.parse().unwrap())
                .into(),
            search: vec!["c".into()],
            ndots: 15,
        };
        assert_eq!(Resolver::parse(text), expected);
        assert_eq!(Resolver::parse("").servers, [IpAddr::from([127, 0, 0, 1])]);
    }

    #[test]
    fn a_hosts_file_knows_aliases_in_any_case_and_comments() {
        let text = "10.0.0.1 other # db\n#10.0.0.2 db\n10.0.0.3\tdb.shop DB\nbad db\n";
        let found = Vec::from_iter(in_hosts_file(text, "db"));
        assert_eq!(found, [IpAddr::from([10, 0, 0, 3])]);
    }
}
