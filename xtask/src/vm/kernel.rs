//! Debian's cloud kernels, unpacked into the cache and never installed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result};

use crate::architecture::Architecture;
use crate::shell::Run;
use crate::tools::foreign::{DEBIAN_11, DEBIAN_12, PackageLists};
use crate::tools::{self, debian};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Series {
    /// No drop reasons, and maps count against the limit on locked memory
    #[value(name = "5.10")]
    V5_10,
    /// No TCX, and few drop reasons
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    #[value(name = "6.12-arm64")]
    V6_12Arm64,
}

pub struct Kernel {
    pub series: Series,
    /// As `uname -r` prints it.
    pub release: String,
    /// Holds `boot` and `lib/modules`.
    pub root: PathBuf,
}

impl Series {
    pub fn architecture(self) -> Architecture {
        match self {
            Self::V5_10 | Self::V6_1 | Self::V6_12 => Architecture::Amd64,
            Self::V6_12Arm64 => Architecture::Arm64,
        }
    }

    fn version(self) -> &'static str {
        match self {
            Self::V5_10 => "5.10",
            Self::V6_1 => "6.1",
            Self::V6_12 | Self::V6_12Arm64 => "6.12",
        }
    }

    /// Returns the name of the package.
    fn unpack(self, root: &Path) -> Result<String> {
        let (metapackage, foreign_release) = match self {
            Self::V5_10 => ("linux-image-cloud-amd64", Some(DEBIAN_11)),
            Self::V6_1 => ("linux-image-cloud-amd64", None),
            Self::V6_12 => ("linux-image-6.12-cloud-amd64", None),
            Self::V6_12Arm64 => ("linux-image-6.12-cloud-arm64", Some(DEBIAN_12)),
        };
        let Some(release) = foreign_release else {
            let package = debian::resolve(metapackage)?;
            return debian::unpack(&package, root).map(|()| package);
        };
        let lists = PackageLists::fetch(release, self.architecture())?;
        let package = lists.resolve(metapackage)?;
        lists.unpack(&package, root).map(|()| package)
    }
}

impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.architecture() {
            Architecture::Amd64 => formatter.write_str(self.version()),
            Architecture::Arm64 => write!(formatter, "{}-arm64", self.version()),
        }
    }
}

impl Kernel {
    pub fn fetch(series: Series) -> Result<Self> {
        let root = tools::cache("kernels").join(series.to_string());
        // Written last, so that an interrupted download is done again.
        let marker = root.join("release");
        if !marker.exists() {
            let package = series.unpack(&root)?;
            let release = package
                .strip_prefix("linux-image-")
                .filter(|release| release.starts_with(&format!("{}.", series.version())))
                .with_context(|| {
                    format!("{package} is not Linux {series}; this needs Debian 12")
                })?;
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
            // The host's options for a module follow its file.
            .filter_map(|step| Some(step.strip_prefix("insmod ")?.split(' ').next()?.into()))
            .collect())
    }
}
