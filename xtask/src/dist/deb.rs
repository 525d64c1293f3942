//! A Debian package: the binary, its systemd unit, manual pages and shell completions.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{VERSION, install, read};
use crate::architecture::Architecture;
use crate::shell::{Run, workspace};

const SETTINGS: &str = "etc/default/netvitals";

/// Each file's path in the repository, its path in the package, and its mode.
#[rustfmt::skip]
const FILES: [(&str, &str, u32); 7] = [
    ("deploy/debian/postinst", "DEBIAN/postinst", 0o755),
    ("deploy/debian/prerm", "DEBIAN/prerm", 0o755),
    ("deploy/debian/postrm", "DEBIAN/postrm", 0o755),
    ("deploy/systemd/netvitals.default", SETTINGS, 0o644),
    ("deploy/systemd/netvitals.service", "usr/lib/systemd/system/netvitals.service", 0o644),
    ("deploy/node-problem-detector/netvitals.json", "usr/share/netvitals/node-problem-detector.json", 0o644),
    ("LICENSE-MIT", "usr/share/doc/netvitals/copyright", 0o644),
];

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/netvitals"),
    ("fish", "usr/share/fish/vendor_completions.d/netvitals.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_netvitals"),
];

/// `native` is a build that runs on this machine. It writes the manual and the completions.
pub fn pack(binary: &Path, native: &Path, package: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let root = scratch.path();

    install(&read(binary)?, &root.join("usr/bin/netvitals"), 0o755)?;
    std::os::unix::fs::symlink("netvitals", root.join("usr/bin/kubectl-netvitals"))?;
    for (source, path, mode) in FILES {
        install(&read(&workspace().join(source))?, &root.join(path), mode)?;
    }
    for (shell, path) in COMPLETIONS {
        let script = Command::new(native).args(["completions", shell]).read()?;
        install(script.as_bytes(), &root.join(path), 0o644)?;
    }
    let manual = root.join("usr/share/man/man1");
    Command::new(native).arg("manual").arg(&manual).run()?;
    Command::new("gzip").arg("-9nr").arg(&manual).run()?;

    let control = format!(
        "{}Version: {VERSION}\nArchitecture: {}\n",
        fs::read_to_string(workspace().join("deploy/debian/control"))?,
        Architecture::of_program(binary)?.name()
    );
    fs::write(root.join("DEBIAN/control"), control)?;
    fs::write(root.join("DEBIAN/conffiles"), format!("/{SETTINGS}\n"))?;

    // The modes must not depend on the umask.
    Command::new("chmod")
        .args(["-R", "u=rwX,go=rX"])
        .arg(root)
        .run()?;
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "-Zgzip", "--build"])
        .args([root, package])
        .read()
        .map(drop)
}
