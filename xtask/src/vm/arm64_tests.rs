//! Builds the end-to-end tests for an arm64 guest.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::test::build_programs;
use crate::tools::arm64;

/// The tests compile libbpf, which needs arm64's libelf and zlib.
pub fn build() -> Result<PathBuf> {
    let system = arm64::system()?;
    // In their own folder the linker would also find a libc.so that names this machine's paths.
    let libraries = system.join("linked");
    fs::create_dir_all(&libraries)?;
    for (name, file) in [
        ("libelf.so", "usr/lib/aarch64-linux-gnu/libelf.so.1"),
        ("libz.so", "lib/aarch64-linux-gnu/libz.so.1"),
    ] {
        fs::copy(system.join(file), libraries.join(name))?;
    }
    let mut command = arm64::cargo("test")?;
    command
        .arg("--package=netvitals-lab")
        .arg("--config=profile.release.package.netvitals-lab.opt-level=0")
        .env(
            "LIBBPF_SYS_EXTRA_CFLAGS",
            format!("-idirafter {}/usr/include", system.display()),
        )
        .env("LIBBPF_SYS_LIBRARY_PATH", libraries);
    let [program] = build_programs(&mut command, ["e2e"])?;
    Ok(program)
}
