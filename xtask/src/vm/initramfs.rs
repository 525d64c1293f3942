//! The guest's whole file system, put together from Debian's programs.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::Guest;
use super::kernel::Kernel;
use super::programs::Programs;
use crate::root_folder::RootFolder;
use crate::shell::Run;

/// Those that busybox lacks, or has in too plain a form.
const PROGRAMS: &[&str] = &[
    "bash", "bridge", "busybox", "ethtool", "flock", "ip", "ipvsadm", "modprobe", "mount", "nft",
    "ping", "setpriv", "sh", "tc", "unshare", "wg",
];
/// Real agents and servers. They are large, and the short form has no test of them.
const SERVERS: &[&str] = &[
    "bird",
    "birdc",
    "etcd",
    "etcdctl",
    "ovn-controller",
    "ovn-nbctl",
    "ovn-northd",
    "ovs-dpctl",
    "ovs-ofctl",
    "ovs-vsctl",
    "ovs-vswitchd",
    "ovsdb-server",
    "ovsdb-tool",
];
/// Each schema, and a program beside whose folder it lies.
const SCHEMAS: [(&str, &str); 3] = [
    ("share/openvswitch/vswitch.ovsschema", "ovsdb-tool"),
    ("share/ovn/ovn-nb.ovsschema", "ovn-northd"),
    ("share/ovn/ovn-sb.ovsschema", "ovn-northd"),
];
const CNI_PLUGINS: &[&str] = &["bridge", "host-local", "loopback"];

/// The guest's kernel loads each of these when it is first used, as a node's does.
const MODULES: &[&str] = &[
    "act_mirred",
    "br_netfilter",
    "bridge",
    "cls_bpf",
    "cls_u32",
    "crc32c_generic",
    "dummy",
    "geneve",
    "ip_vs",
    "ip_vs_rr",
    "ipip",
    "nf_conntrack",
    "nf_conntrack_netlink",
    "nf_tables",
    "nft_chain_nat",
    "nft_ct",
    "nft_masq",
    "nft_meta_bridge",
    "nft_nat",
    "nft_numgen",
    "nft_reject_inet",
    "nft_reject_ipv4",
    "openvswitch",
    "overlay",
    "sch_ingress",
    "tcp_diag",
    "unix_diag",
    "veth",
    "vport-geneve",
    "vport-vxlan",
    "vxlan",
    "wireguard",
];

/// Packs netvitals, the test program and all that they need.
pub fn pack(
    kernel: &Kernel,
    netvitals: &Path,
    tests: &Path,
    guest: &Guest,
) -> Result<NamedTempFile> {
    let folder = tempfile::tempdir()?;
    let root = RootFolder(folder.path());
    let programs = Programs::of(kernel.series.architecture())?;
    programs.copy(netvitals, &root, "bin/netvitals")?;
    programs.copy(tests, &root, "bin/e2e")?;
    let servers = if guest.has_servers { SERVERS } else { &[] };
    for name in PROGRAMS.iter().chain(servers) {
        programs.copy(&programs.find(name)?, &root, &format!("bin/{name}"))?;
    }
    for (schema, program) in SCHEMAS.iter().filter(|_| guest.has_servers) {
        let program = programs.find(program)?;
        let prefix = program.ancestors().nth(2).context("a server lies in /")?;
        root.add(&prefix.join(schema), Path::new(schema))?;
    }
    for name in CNI_PLUGINS {
        let place = format!("usr/lib/cni/{name}");
        programs.copy(&programs.root().join(&place), &root, &place)?;
    }

    let indexes = ["alias.bin", "builtin.bin", "dep.bin", "softdep"].map(|kind| {
        kernel
            .root
            .join(format!("lib/modules/{}/modules.{kind}", kernel.release))
    });
    for file in kernel.module_files(MODULES)?.iter().chain(&indexes) {
        root.add(file, file.strip_prefix(&kernel.root)?)?;
    }
    fs::write(root.0.join("filter"), guest.patterns.join("\n") + "\n")?;
    fs::write(root.0.join("init"), include_str!("init.sh"))?;
    for path in [root.0, &root.0.join("init")] {
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }

    let archive = NamedTempFile::new()?;
    Command::new("sh")
        .args(["-c", "find . | busybox cpio -o -H newc -R 0:0"])
        .current_dir(root.0)
        .stdout(File::create(&archive)?)
        .read()?;
    Ok(archive)
}
