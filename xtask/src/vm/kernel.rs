//! Debian's cloud kernels, unpacked into the cache and never installed.

use std::path::PathBuf;
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result};

use crate::shell::Run;
use crate::tools::{self, debian};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Series {
    /// No TCX, and few drop reasons
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
}

pub struct Kernel {
    pub series: Series,
    /// As `uname -r` prints it.
    pub release: String,
    /// Holds `boot` and `lib/modules`.
    pub root: PathBuf,
}

impl Series {
    fn metapackage(self) -> &'static str {
        match self {
            Self::V6_1 => "linux-image-cloud-amd64",
            Self::V6_12 => "linux-image-6.12-cloud-amd64",
        }
    }
}

impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        })
    }
}

impl Kernel {
    pub fn fetch(series: Series) -> Result<Self> {
        let root = tools::cache("kernels").join(series.to_string());
        // Written last, so that an interrupted download is done again.
        let marker = root.join("release");
        if !marker.exists() {
            let package = debian::resolve(series.metapackage())?;
            let release = package
                .strip_prefix("linux-image-")
                .filter(|release| release.starts_with(&format!("{series}.")))
                .with_context(|| {
                    format!("{package} is not Linux {series}; this needs Debian 12")
                })?;
            debian::unpack(&package, &root)?;
            Command::new("/sbin/depmod")
                .arg("--basedir")
                .arg(&root)
                .arg(release)
                .read()?;
            fs::write(&marker, release)?;
        }
        Ok(Self {
            series,
            release: fs::read_to_string(marker)?,
            root,
        })
    }

    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// The files of `modules`, and of the modules that they need.
    pub fn module_files(&self, modules: &[&str]) -> Result<Vec<PathBuf>> {
        let steps = Command::new("/sbin/modprobe")
            .args([
                "--show-depends",
                "--all",
                "--set-version",
                &self.release,
                "--dirname",
            ])
            .arg(&self.root)
            .args(modules)
            .read()?;
        Ok(steps
            .lines()
            .filter_map(|step| Some(step.strip_prefix("insmod ")?.trim().into()))
            .collect())
    }
}
