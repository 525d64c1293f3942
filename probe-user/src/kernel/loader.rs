//! Fits an object to the running kernel, and attaches its programs.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, anyhow, ensure};
use aya::maps::{Map, MapError};
use aya::programs::{BtfTracePoint, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader, Endianness};
use aya_log::EbpfLogger;
use log::Log;
use netvitals_common::layout::{ABSENT, Layout};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::btf::KernelTypes;
use super::rights;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const VERIFIER_LINES_SHOWN: usize = 3;

/// Holds the kernel's BTF, which is large: drop it once everything is loaded.
pub struct Loader {
    types: KernelTypes,
    btf: Btf,
    aya: EbpfLoader<'static>,
    disabled_hooks: Vec<String>,
    answers: BTreeMap<&'static str, u32>,
}

/// A loaded object. Dropping it, or the death of the process, detaches and frees all of it.
pub struct Object {
    pub ebpf: Ebpf,
    log: Option<EbpfLogger<&'static dyn Log>>,
}

impl Loader {
    /// Fails only where no program at all could work.
    pub fn open(disabled_hooks: &[String]) -> Result<Self> {
        rights::require_essential()?;
        // Before Linux 5.11 maps count against this limit. Later kernels ignore it.
        let _ = setrlimit(
            Resource::Memlock,
            Rlimit {
                current: None,
                maximum: None,
            },
        );

        // aya parses a copy of its own for CO-RE, which we do not use. Free it before making ours.
        let mut aya = EbpfLoader::new();
        aya.btf(None);
        let bytes = std::fs::read(BTF_PATH).map_err(|error| {
            anyhow!("no BTF at {BTF_PATH} ({error}); use a kernel built with CONFIG_DEBUG_INFO_BTF, and mount /sys")
        })?;
        let unreadable = || format!("cannot parse {BTF_PATH}; try a newer netvitals");
        let btf = Btf::parse(&bytes, Endianness::default()).with_context(unreadable)?;
        let types = KernelTypes::parse(bytes).with_context(unreadable)?;

        let namespace = std::fs::metadata("/proc/self/ns/net")
            .map_err(|error| anyhow!("cannot read /proc/self/ns/net ({error}); mount /proc"))?;
        let mut loader = Self {
            types,
            btf,
            aya,
            disabled_hooks: disabled_hooks.to_vec(),
            answers: BTreeMap::new(),
        };
        loader.set_global("OWN_NETNS", u32::try_from(namespace.ino())?);
        Ok(loader)
    }

    pub fn types(&self) -> &KernelTypes {
        &self.types
    }

    /// Every query that was answered so far.
    pub fn answers(&self) -> &BTreeMap<&'static str, u32> {
        &self.answers
    }

    /// Sets a read-only global in the objects that are loaded from now on.
    pub fn set_global<T: bytemuck::Pod>(&mut self, name: &'static str, value: T) {
        // aya borrows the bytes for as long as the loader lives; these are a few, once.
        let bytes: &'static [u8] = bytemuck::bytes_of(&value).to_vec().leak();
        self.aya.override_global(name, bytes, false);
    }

    /// Sets the size of a map in the objects that are loaded from now on.
    pub fn set_map_size(&mut self, name: &'static str, entries: u32) {
        self.aya.map_max_entries(name, entries);
    }

    /// Creates an object's maps and fills in its layout `L`. No program is loaded yet.
    pub fn load<L: Layout>(&mut self, object: &[u8]) -> Result<Object> {
        let mut layout = L::zeroed();
        let fields: &mut [u32] = bytemuck::cast_slice_mut(bytemuck::bytes_of_mut(&mut layout));
        for (field, &query) in fields.iter_mut().zip(L::QUERIES) {
            *field = self.types.answer(query)?;
            if *field != ABSENT {
                self.answers.insert(query, *field);
            }
        }
        self.set_global("LAYOUT", layout);
        let mut ebpf = self.aya.load(object)?;
        // An object that logs nothing has no map for it.
        let log = EbpfLogger::init(&mut ebpf).ok();
        Ok(Object { ebpf, log })
    }

    /// Fails for a hook that `--disable-hooks` names.
    pub fn permit(&self, hook: &str) -> Result<()> {
        ensure!(
            !self.disabled_hooks.iter().any(|disabled| disabled == hook),
            "disabled by --disable-hooks"
        );
        Ok(())
    }

    /// Verifies the program that is named after `tracepoint`, for attaching later.
    pub fn prepare(&self, object: &mut Object, tracepoint: &str) -> Result<()> {
        self.permit(tracepoint)?;
        object
            .tracepoint(tracepoint)?
            .load(tracepoint, &self.btf)
            .map_err(briefly)
    }

    /// Verifies and attaches the program that is named after `tracepoint`.
    pub fn attach(&self, object: &mut Object, tracepoint: &str) -> Result<()> {
        self.prepare(object, tracepoint)?;
        object.tracepoint(tracepoint)?.attach()?;
        Ok(())
    }
}

impl Object {
    pub fn tracepoint(&mut self, name: &str) -> Result<&mut BtfTracePoint> {
        Ok(self
            .ebpf
            .program_mut(name)
            .with_context(|| format!("no program {name}"))?
            .try_into()?)
    }

    /// Takes a map out, as one of aya's typed maps. Load the programs that use it first.
    pub fn take_map<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M> {
        Ok(self
            .ebpf
            .take_map(name)
            .with_context(|| format!("no map {name}"))?
            .try_into()?)
    }

    /// Passes what the programs logged on to our own log.
    pub fn flush_log(&mut self) {
        if let Some(log) = &mut self.log {
            log.flush();
        }
    }
}

/// Keeps the end of the verifier's log, which holds its objection.
pub(super) fn briefly(error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError {
        io_error,
        verifier_log,
    } = error
    else {
        return error.into();
    };
    let log = verifier_log.to_string();
    tracing::debug!("verifier log:\n{log}");
    let lines: Vec<_> = log
        .lines()
        .take_while(|line| !line.starts_with("verification time"))
        .collect();
    let end = &lines[lines.len().saturating_sub(VERIFIER_LINES_SHOWN)..];
    anyhow!(
        "the kernel refused the program: {io_error}: {}",
        end.join(" / ")
    )
}
