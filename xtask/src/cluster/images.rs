//! The images of the cluster's pods, made from this machine's programs, in target/cluster.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::dist::image::{self, Layer};
use crate::root_folder::RootFolder;
use crate::shell::{Run, workspace};

pub fn pack() -> Result<()> {
    pack_one("busybox", &["sleep", "1000000"], |root| {
        root.add_installed(&["busybox"])?;
        let applets = Command::new(root.0.join("bin/busybox"))
            .arg("--list")
            .read()?;
        link_to(
            root,
            "busybox",
            applets.lines().filter(|it| *it != "busybox"),
        )
    })?;
    pack_one("control-plane", &[], |root| {
        root.add_installed(&[
            "etcd",
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
            "coredns",
        ])
    })?;
    pack_one("kube-proxy", &[], |root| {
        root.add_installed(&["kube-proxy", "nft", "xtables-nft-multi"])?;
        // kubeadm's manifest names this path.
        fs::create_dir_all(root.0.join("usr/local"))?;
        symlink("/bin", root.0.join("usr/local/bin"))?;
        for extension in fs::read_dir(format!("/usr/lib/{ARCH}-linux-gnu/xtables"))? {
            let path = extension?.path();
            root.add(&path, path.strip_prefix("/")?)?;
        }
        // The `statistic` match needs it, and so does every Service with two endpoints.
        let maths = format!("/lib/{ARCH}-linux-gnu/libm.so.6");
        root.add(Path::new(&maths), Path::new(&maths[1..]))?;
        let commands = ["iptables", "ip6tables"]
            .map(|name| ["", "-save", "-restore"].map(|ending| format!("{name}{ending}")));
        let commands = commands.iter().flatten().map(String::as_str);
        link_to(root, "xtables-nft-multi", commands)
    })
}

fn pack_one(
    name: &str,
    command: &[&str],
    fill: impl FnOnce(&RootFolder<'_>) -> Result<()>,
) -> Result<()> {
    let root = tempfile::tempdir()?;
    fill(&RootFolder(root.path()))?;
    let folder = workspace().join("target/cluster");
    fs::create_dir_all(&folder)?;
    image::pack_folder(
        root.path(),
        &format!("localhost/{name}:lab"),
        &json!({"Cmd": command, "Env": ["PATH=/bin"]}),
        Layer::Plain,
        &folder.join(format!("{name}.tar")),
    )
}

fn link_to<'a>(
    root: &RootFolder<'_>,
    program: &str,
    mut names: impl Iterator<Item = &'a str>,
) -> Result<()> {
    Ok(names.try_for_each(|name| symlink(program, root.0.join("bin").join(name)))?)
}
