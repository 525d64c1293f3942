//! The processors that netvitals is built for.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub fn of_this_machine() -> Result<Self> {
        match std::env::consts::ARCH {
            "x86_64" => Ok(Self::Amd64),
            "aarch64" => Ok(Self::Arm64),
            other => bail!("cannot pack for {other}; use `cargo install` there"),
        }
    }

    pub fn of_program(program: &Path) -> Result<Self> {
        let mut header = [0; 20];
        File::open(program)
            .and_then(|mut file| file.read_exact(&mut header))
            .with_context(|| format!("cannot read {}", program.display()))?;
        let [.., low, high] = header;
        match u16::from_le_bytes([low, high]) {
            libc::EM_X86_64 => Ok(Self::Amd64),
            libc::EM_AARCH64 => Ok(Self::Arm64),
            _ => bail!("{} is for neither x86-64 nor arm64", program.display()),
        }
    }

    /// As OCI and Debian spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}
