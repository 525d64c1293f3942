//! The files of a guest or an image, put together from this machine's programs.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::Run;
use crate::tools;

pub struct RootFolder<'a>(pub &'a Path);

impl RootFolder<'_> {
    /// Copies `file` to `place`, which is relative to this folder.
    pub fn add(&self, file: &Path, place: &Path) -> Result<()> {
        let copy = self.0.join(place);
        if !copy.exists() {
            fs::create_dir_all(copy.parent().expect("the root is above it"))?;
            fs::copy(file, copy).with_context(|| format!("cannot copy {}", file.display()))?;
        }
        Ok(())
    }

    /// Copies a program with the libraries that it needs.
    pub fn add_program(&self, program: &Path, place: &str) -> Result<()> {
        // ldd fails on a static program, which needs no library.
        let libraries = Command::new("ldd").arg(program).read().unwrap_or_default();
        for library in libraries
            .split_whitespace()
            .filter_map(|word| word.strip_prefix('/'))
        {
            self.add(&Path::new("/").join(library), Path::new(library))?;
        }
        self.add(program, Path::new(place))
    }

    /// Copies the installed programs of these names to /bin.
    pub fn add_installed(&self, names: &[&str]) -> Result<()> {
        for name in names {
            let program = tools::find(name).with_context(|| format!("{name} is not installed"))?;
            self.add_program(&program, &format!("bin/{name}"))?;
        }
        Ok(())
    }
}
