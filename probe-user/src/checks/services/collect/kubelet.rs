//! What a kubelet's flags and files say of cluster DNS.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::Deserialize;

use crate::base::text::printable;
use crate::sys::kubelets::{MAX_FILE_BYTES, read};
use crate::sys::netlink;
use crate::sys::processes::{self, flag};
use crate::sys::root::HostRoot;
use crate::why::resolver::Resolver;

const MAX_DROP_INS: usize = 64;
/// glibc and musl use no more.
const MAX_SERVERS: usize = 3;
/// How many network namespaces are tried for a pod's resolv.conf.
const MAX_NAMESPACES: usize = 64;
const USUAL_DOMAIN: &str = "cluster.local";
/// For a kubelet whose command line names no file. k3s erases its own.
const USUAL_DROP_INS: [&str; 2] = [
    "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d",
    "/var/lib/rancher/rke2/agent/etc/kubelet.conf.d",
];
const USUAL_CONFIG: &str = "/var/lib/kubelet/config.yaml";

#[derive(Debug, Default, PartialEq)]
pub struct Dns {
    pub servers: Vec<IpAddr>,
    pub domain: String,
    pub source: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    #[serde(rename = "clusterDNS")]
    servers: Option<Vec<String>>,
    #[serde(rename = "clusterDomain")]
    domain: Option<String>,
}

/// As in the kubelet, a flag beats the drop-ins, a later drop-in an earlier one, and each the main file.
pub fn dns(root: &HostRoot, arguments: &[String]) -> Option<Dns> {
    let folders = flag(arguments, &["--config-dir"]).map_or(USUAL_DROP_INS.to_vec(), |it| vec![it]);
    let drop_ins = folders
        .into_iter()
        .flat_map(|it| root.list(it).unwrap_or_default());
    let drop_ins = drop_ins
        .filter(|it| it.extension().is_some_and(|it| it == "conf"))
        .take(MAX_DROP_INS);
    let main = PathBuf::from(flag(arguments, &["--config"]).unwrap_or(USUAL_CONFIG));
    let files = [main].into_iter().chain(drop_ins);
    let mut layers = Vec::from_iter(files.filter_map(|it| {
        Some((
            printable(it.as_os_str().as_encoded_bytes(), 256),
            read::<Configuration>(root, &it)?,
        ))
    }));
    let of_flags = Configuration {
        servers: flag(arguments, &["--cluster-dns"])
            .map(|it| it.split(',').map(String::from).collect()),
        domain: flag(arguments, &["--cluster-domain"]).map(String::from),
    };
    layers.push(("the kubelet's --cluster-dns".into(), of_flags));
    let domain = layers
        .iter()
        .rev()
        .find_map(|it| it.1.domain.as_deref())
        .filter(|it| !it.is_empty());
    let (source, servers) = layers
        .iter()
        .rev()
        .find_map(|(source, it)| Some((source, it.servers.as_ref()?)))?;
    Some(Dns {
        servers: servers
            .iter()
            .filter_map(|it| it.parse().ok())
            .take(MAX_SERVERS)
            .collect(),
        domain: domain.unwrap_or(USUAL_DOMAIN).trim_end_matches('.').into(),
        source: source.clone(),
    })
}

/// For a kubelet that shows its settings nowhere else. A pod can write its own file, so the oldest is taken.
pub fn dns_of_a_pod() -> Option<Dns> {
    let (own, mut seen) = (processes::own_network().ok()?, HashSet::new());
    let pids = processes::list().ok()?;
    let in_other_networks =
        pids.filter(|pid| processes::network_of(*pid).is_ok_and(|it| it != own && seen.insert(it)));
    in_other_networks.take(MAX_NAMESPACES).find_map(|pid| {
        netlink::namespace_of(pid).ok()??;
        let file = HostRoot::of_process(pid)
            .ok()?
            .read("/etc/resolv.conf", MAX_FILE_BYTES)
            .ok()?;
        of_resolv_conf(&String::from_utf8_lossy(&file))
    })
}

/// `None` for a pod that has the host's file, as its lack of `svc.DOMAIN` shows.
fn of_resolv_conf(text: &str) -> Option<Dns> {
    let Resolver {
        servers, search, ..
    } = Resolver::parse(text);
    let domain = search.iter().find_map(|it| it.strip_prefix("svc."))?;
    Some(Dns {
        servers,
        domain: domain.trim_end_matches('.').into(),
        source: "a pod's resolv.conf".into(),
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn dns_on_a_host(files: &[(&str, &str)], arguments: &str) -> Option<Dns> {
        let host = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = host.path().join(&name[1..]);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        dns(
            &HostRoot::open(&host).unwrap(),
            &Vec::from_iter(arguments.split(' ').map(String::from)),
        )
    }

    #[test]
    fn a_flag_beats_a_drop_in_which_beats_the_main_file() {
        let files = [
            (
                "/k.json",
                r#"{"clusterDNS": ["10.0.0.1"], "clusterDomain": "corp.local."}"#,
            ),
            (
                "/d/10-dns.conf",
                "\u{feff}clusterDNS:\r\n  - \"10.0.0.2\" # cache\r\n",
            ),
            ("/d/20-dns.conf.bak", "clusterDNS: [10.0.0.9]"),
        ];
        let first_server = |arguments| {
            dns_on_a_host(&files, arguments).map(|it| format!("{} {}", it.servers[0], it.domain))
        };
        assert_eq!(
            first_server("--config /k.json").unwrap(),
            "10.0.0.1 corp.local"
        );
        assert_eq!(
            first_server("--config=/k.json --config-dir /d").unwrap(),
            "10.0.0.2 corp.local"
        );
        assert_eq!(
            first_server("--config-dir /d --cluster-dns=10.0.0.3,10.0.0.4").unwrap(),
            "10.0.0.3 cluster.local"
        );
        assert_eq!(first_server("--v=2"), None);
    }

    #[test]
    fn only_a_pod_that_searches_the_clusters_domain_names_its_dns() {
        let dns =
            of_resolv_conf("search shop.svc.k8s.lan svc.k8s.lan k8s.lan\nnameserver fd00::a\n")
                .unwrap();
        assert_eq!(
            (dns.servers[0].to_string(), &*dns.domain),
            ("fd00::a".into(), "k8s.lan")
        );
        assert_eq!(
            of_resolv_conf("search corp.lan\nnameserver 10.1.1.1\n"),
            None
        );
    }
}
