//! What a manifest's flags say of the cluster, and of this member's place in it.

use hyper::Uri;

use super::{flag_name, is_absent, words};
use crate::base::text::printable;
use crate::checks::etcd::state::{ListedMember, Membership, PeerUrl};

/// The most URLs that are read from one flag. A cluster has at most nine members.
const MAX_URLS: usize = 16;
/// The longest name that DNS allows.
const MAX_HOST: usize = 253;

pub fn stated_in(manifest: &str) -> Membership {
    let urls = |flag| Vec::from_iter(value(manifest, flag).map_while(url).take(MAX_URLS));
    let listed = Vec::from_iter(value(manifest, "initial-cluster").take(2 * MAX_URLS));
    let member = |pair: &[&str]| {
        Some(ListedMember {
            name: printable(pair[0], 64),
            url: url(pair[1])?,
        })
    };
    let advertised = urls("initial-advertise-peer-urls");
    let addresses = advertised.iter().filter_map(PeerUrl::address);
    Membership {
        members: listed.chunks_exact(2).map_while(member).collect(),
        absent_addresses: (addresses.map(|it| it.ip()).filter(|it| is_absent(*it))).collect(),
        advertised,
        listening: urls("listen-peer-urls"),
        joins_a_cluster: (value(manifest, "initial-cluster-state").next())
            .is_some_and(|it| it.trim_end_matches([']', '}']) == "existing"),
    }
}

/// The words between `flag` and the next flag.
fn value<'a>(manifest: &'a str, flag: &'a str) -> impl Iterator<Item = &'a str> {
    words(manifest)
        .filter(|word| *word != "-")
        .skip_while(move |word| flag_name(word) != Some(flag))
        .skip(1)
        .take_while(|word| flag_name(word).is_none())
}

/// Parses a peer URL, and drops any user and password.
fn url(word: &str) -> Option<PeerUrl> {
    let uri: Uri = word.trim_end_matches([']', '}']).parse().ok()?;
    Some(PeerUrl {
        is_tls: uri.scheme_str()? == "https",
        host: printable(uri.host()?, MAX_HOST),
        port: uri.port_u16()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(items: &[impl ToString]) -> Vec<String> {
        items.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn members_and_urls_are_read_however_they_are_written() {
        let list = "a=https://[fd00::1]:2380,b=http://root:secret@b.example:2380";
        for manifest in [
            format!(
                "- --initial-cluster-state=existing\n- --listen-peer-urls=https://localhost:2380\n\
                 - --initial-cluster={list}\nimage: etcd\nurl: https://c:1"
            ),
            format!(
                r#"["--initial-cluster","{list}","--listen-peer-urls","https://localhost:2380/","-initial-cluster-state=existing"]"#
            ),
        ] {
            let stated = stated_in(&manifest);
            assert_eq!(
                texts(&stated.members),
                ["a=https://[fd00::1]:2380", "b=http://b.example:2380"]
            );
            assert_eq!(
                stated.members[0].url.address(),
                "[fd00::1]:2380".parse().ok()
            );
            assert_eq!(stated.members[1].url.address(), None);
            assert_eq!(texts(&stated.listening), ["https://localhost:2380"]);
            assert!(stated.joins_a_cluster && stated.advertised.is_empty());
        }
    }

    #[test]
    fn a_value_that_a_shell_fills_in_states_nothing() {
        let manifest = "etcd --initial-cluster=$MEMBERS --listen-peer-urls=${URL} --name a";
        assert_eq!(stated_in(manifest), Membership::default());
    }
}
