//! Flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};

use crate::base::clock::LONGEST_SETTING;
use crate::engine::settings::{CniSettings, OutsideTarget, Purpose, Settings};
use crate::roster::Place;

pub const DEFAULT_HOLD: Duration = Duration::from_secs(15);
/// The hold for a fault that the node's own state proves. Its finding then opens within 5 s.
const SHORT_HOLD: Duration = Duration::from_secs(3);
const MAX_ETCD_PORTS: usize = netvitals_common::etcd::MAX_PORTS;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Switch {
    On,
    Off,
}

/// Which node this is.
#[derive(Args)]
pub struct HostFlags {
    /// Where the host's files are mounted
    #[arg(
        long,
        env = "NETVITALS_HOST_ROOT",
        value_name = "FOLDER",
        default_value = "/"
    )]
    pub host_root: PathBuf,

    /// The name of this node in results [default: the host name]
    #[arg(long, env = "NETVITALS_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
}

/// What to look at.
#[derive(Args)]
#[command(next_help_heading = "The node")]
pub struct NodeFlags {
    /// The TCP ports of etcd
    #[arg(
        long,
        env = "NETVITALS_ETCD_PORTS",
        value_name = "PORTS",
        value_delimiter = ',',
        value_parser = port,
        default_value = "2379,2380,2381,2382,4001,4002,4003"
    )]
    etcd_ports: Vec<u16>,

    #[command(flatten)]
    host: HostFlags,

    /// The folders of CNI configuration [default: the runtime's, or else the usual ones]
    #[arg(long, env = "NETVITALS_CNI_CONF_DIRS", value_name = "FOLDERS", value_delimiter = ',', value_parser = host_paths)]
    cni_conf_dirs: Vec<HostPaths>,

    /// The folders of CNI plugins [default: the runtime's, or else the usual ones]
    #[arg(long, env = "NETVITALS_CNI_BIN_DIRS", value_name = "FOLDERS", value_delimiter = ',', value_parser = host_paths)]
    cni_bin_dirs: Vec<HostPaths>,

    /// More names of processes that are or embed the kubelet
    #[arg(
        long,
        env = "NETVITALS_KUBELET_NAMES",
        value_name = "NAMES",
        value_delimiter = ','
    )]
    kubelet_names: Vec<String>,

    /// More names of the flanneld process
    #[arg(
        long,
        env = "NETVITALS_FLANNELD_NAMES",
        value_name = "NAMES",
        value_delimiter = ','
    )]
    flanneld_names: Vec<String>,

    /// Treat these hooks as if the kernel refused them
    #[arg(
        long,
        env = "NETVITALS_DISABLE_HOOKS",
        value_delimiter = ',',
        hide = true
    )]
    disable_hooks: Vec<String>,
}

/// How to come to a verdict.
#[derive(Args)]
#[command(next_help_heading = "Diagnosis")]
pub struct DiagnosisFlags {
    /// How long a symptom must last to become a finding [default: 15s, or 3s where the node's own state proves the fault; for check, half its duration; for top, 5s]
    #[arg(long, env = "NETVITALS_HOLD", value_name = "TIME", value_parser = positive_duration)]
    hold: Option<Duration>,

    /// Report no finding until the host, and for pod setup the kubelet, has been up this long
    #[arg(long, env = "NETVITALS_BOOT_GRACE", value_name = "TIME", value_parser = duration, default_value = "2m")]
    boot_grace: Duration,

    /// Whether to send probes to peers
    #[arg(long, env = "NETVITALS_ACTIVE", default_value = "on")]
    active: Switch,

    /// Prove the way out, and with a name also DNS's upstream, by connecting to this host outside the cluster
    #[arg(long, env = "NETVITALS_OUTSIDE_TARGET", value_name = "HOST:PORT", value_parser = outside_target)]
    outside_target: Option<OutsideTarget>,

    /// Read the cluster's Nodes from the API server: their names, and which of them should be reached. It lists no witnesses
    #[arg(long, env = "NETVITALS_ROSTER", value_parser = BoolishValueParser::new())]
    roster: bool,

    /// Take the roster from this ConfigMap, which `netvitals roster` writes, instead of from the Nodes
    #[arg(long, env = "NETVITALS_ROSTER_FROM", value_name = "NAMESPACE/NAME")]
    roster_from: Option<Place>,

    /// Take the witnesses from this file instead of the roster: lines of NODE HOST_ADDRESS WITNESS_ADDRESS
    #[arg(long, env = "NETVITALS_WITNESS_FILE", value_name = "FILE")]
    witness_file: Option<PathBuf>,

    /// Credentials for the API server [default: the pod's service account]
    #[arg(long, env = "NETVITALS_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    #[command(flatten)]
    node: NodeFlags,
}

impl HostFlags {
    pub fn node_name(&self) -> String {
        let host_name = || {
            rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned()
        };
        tidy(self.node_name.clone()).pop().unwrap_or_else(host_name)
    }
}

impl NodeFlags {
    /// Settings for passive observation: no probes are sent.
    pub fn settings(self, purpose: Purpose) -> Result<Settings> {
        let Self {
            mut etcd_ports,
            host,
            cni_conf_dirs,
            cni_bin_dirs,
            kubelet_names,
            flanneld_names,
            disable_hooks,
        } = self;
        etcd_ports.sort_unstable();
        etcd_ports.dedup();
        ensure!(
            etcd_ports.len() <= MAX_ETCD_PORTS,
            "--etcd-ports names too many ports; give at most {MAX_ETCD_PORTS}"
        );
        ensure!(
            host.host_root.is_dir(),
            "--host-root {} is not a folder; name the one where the host's / is mounted",
            host.host_root.display()
        );
        Ok(Settings {
            node_name: host.node_name(),
            purpose,
            hold: DEFAULT_HOLD,
            short_hold: None,
            boot_grace: Duration::ZERO,
            active: false,
            outside_target: None,
            etcd_ports,
            host_root: host.host_root,
            cni: CniSettings {
                config_folders: cni_conf_dirs.concat(),
                program_folders: cni_bin_dirs.concat(),
                kubelet_names: tidy(kubelet_names),
                flanneld_names: tidy(flanneld_names),
            },
            disabled_hooks: tidy(disable_hooks),
            roster: false,
            roster_from: None,
            witness_file: None,
            kubeconfig: None,
        })
    }
}

impl DiagnosisFlags {
    /// `usual_hold` applies without `--hold`. `None` means the daemon's default.
    pub fn settings(self, purpose: Purpose, usual_hold: Option<Duration>) -> Result<Settings> {
        let settings = self.node.settings(purpose)?;
        Ok(Settings {
            hold: self.hold.or(usual_hold).unwrap_or(settings.hold),
            short_hold: self.hold.or(usual_hold).is_none().then_some(SHORT_HOLD),
            boot_grace: self.boot_grace,
            active: self.active == Switch::On,
            outside_target: self.outside_target,
            roster: self.roster || self.roster_from.is_some(),
            roster_from: self.roster_from,
            witness_file: self.witness_file,
            kubeconfig: self.kubeconfig,
            ..settings
        })
    }
}

/// Also takes a URL, whose scheme gives the port.
fn outside_target(text: &str) -> Result<OutsideTarget, &'static str> {
    const FORM: &str =
        "give a name or an address with a port, such as example.com:443 or [2001:db8::1]:443";
    let uri: hyper::Uri = text.trim().parse().map_err(|_| FORM)?;
    let (host, port) = crate::sys::http::host_and_port(&uri).ok_or(FORM)?;
    match host.parse() {
        Ok(address) => Ok(OutsideTarget::Address(std::net::SocketAddr::new(
            address, port,
        ))),
        Err(_) if simple_dns::Name::new(host).is_ok() => Ok(OutsideTarget::Name(host.into(), port)),
        Err(_) => Err(FORM),
    }
}

/// One comma-separated item of a flag. It may hold several folders, separated by colons as in
/// `PATH`.
type HostPaths = Vec<PathBuf>;

fn host_paths(text: &str) -> Result<HostPaths, &'static str> {
    let parts = tidy(text.split(':').map(String::from));
    if parts
        .iter()
        .any(|it| it.contains(" /") || it.contains(";/"))
    {
        return Err("put commas between folders");
    }
    let path = |part| Some(PathBuf::from(part)).filter(|path| path.is_absolute());
    let paths: Option<_> = parts.into_iter().map(path).collect();
    paths.ok_or("write the path as the host sees it, starting with /")
}

fn tidy(words: impl IntoIterator<Item = String>) -> Vec<String> {
    let trimmed = words.into_iter().map(|it| it.trim().to_owned());
    trimmed.filter(|it| !it.is_empty()).collect()
}

pub fn port(text: &str) -> Result<u16, &'static str> {
    let port = text.trim().parse().ok().filter(|port| *port != 0);
    port.ok_or("a port is a number from 1 to 65535")
}

pub fn duration(text: &str) -> Result<Duration, String> {
    // humantime reads a capital M as months.
    if (text.split(|it: char| !it.is_alphabetic())).any(|unit| unit == "M") {
        return Err("a capital M could mean months; write minutes as 2m".into());
    }
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration <= LONGEST_SETTING => Ok(duration),
        Ok(_) => Err("it must be under 100 years".into()),
        Err(_) => Err("write a number and a unit, as 15s or 2m".into()),
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "it must be more than zero".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_means_what_it_seems_to_or_is_refused() {
        for text in [
            "2m", " 2m\n", "2 min", "120s", "1m60s", "1m 60s", "120000ms",
        ] {
            assert_eq!(duration(text), Ok(Duration::from_secs(120)), "{text}");
        }
        for text in ["2M", "2 M", "1h2M", "2M30s"] {
            assert!(duration(text).unwrap_err().contains("months"), "{text}");
        }
        for text in ["2", "2S", "2MS", "-2m", "1,5m", "0:02", ""] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
