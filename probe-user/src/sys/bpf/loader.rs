//! Loads an object with the running kernel's struct offsets, and attaches its programs.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, anyhow, ensure};
use aya::maps::{Map, MapError};
use aya::programs::{BtfTracePoint, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader, Endianness};
use aya_log::EbpfLogger;
use log::Log;
use netvitals_common::layout::{ABSENT, Layout};

use super::btf::KernelTypes;
use super::hooks::Disabled;
use super::obstacle::Obstacle;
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
    /// Why no program at all can work. The types are then empty.
    obstacle: Option<Obstacle>,
    /// The limit on locked memory, if there is one and this kernel counts BPF memory against it.
    memory_limit: Option<u64>,
}

/// A loaded object. Dropping it, or the death of the process, detaches and frees all of it.
pub struct Object {
    pub ebpf: Ebpf,
    log: Option<EbpfLogger<&'static dyn Log>>,
}

impl Loader {
    /// Fails only for a mistake in how netvitals was started. On a kernel that can run no
    /// program, each [`Self::load`] fails.
    pub fn open(disabled_hooks: &[String]) -> Result<Self> {
        let memory_limit = rights::raise_locked_memory();
        // aya parses a copy of its own for CO-RE, which we do not use. Free it before making ours.
        let mut aya = EbpfLoader::new();
        aya.btf(None);
        let (types, btf, obstacle) = match read_types() {
            Ok((types, btf)) => (types, btf, None),
            Err(obstacle) => (KernelTypes::default(), Btf::new(), Some(obstacle)),
        };
        // On a kernel that is too old these capabilities do not exist, so report its age instead.
        if obstacle.is_none() {
            rights::require_essential()?;
        }

        let namespace = std::fs::metadata("/proc/self/ns/net")
            .map_err(|error| anyhow!("cannot read /proc/self/ns/net ({error}); mount /proc"))?;
        let mut loader = Self {
            // Linux 5.11 removed this member, when it began to charge the cgroup.
            memory_limit: memory_limit.filter(|_| types.answer("bpf_map.memory").is_ok()),
            obstacle,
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
        // aya borrows the bytes for as long as the loader lives; the leak is small, and only at the start.
        let bytes: &'static [u8] = bytemuck::bytes_of(&value).to_vec().leak();
        self.aya.override_global(name, bytes, false);
    }

    /// Sets the size of a map in the objects that are loaded from now on.
    pub fn set_map_size(&mut self, name: &'static str, entries: u32) {
        self.aya.map_max_entries(name, entries);
    }

    /// Creates an object's maps and fills in its layout `L`. No program is loaded yet.
    pub fn load<L: Layout>(&mut self, object: &[u8]) -> Result<Object> {
        if let Some(obstacle) = &self.obstacle {
            return Err(obstacle.clone().into());
        }
        let mut layout = L::zeroed();
        let fields: &mut [u32] = bytemuck::cast_slice_mut(bytemuck::bytes_of_mut(&mut layout));
        for (field, &query) in fields.iter_mut().zip(L::QUERIES) {
            *field = self.types.answer(query)?;
            if *field != ABSENT {
                self.answers.insert(query, *field);
            }
        }
        self.set_global("LAYOUT", layout);
        let loaded = self.aya.load(object);
        let mut ebpf = loaded.map_err(|error| self.explain_memory_limit(error.into()))?;
        // An object that logs nothing has no map for it.
        let log = EbpfLogger::init(&mut ebpf).ok();
        Ok(Object { ebpf, log })
    }

    /// Fails for a hook that `--disable-hooks` names.
    pub fn ensure_enabled(&self, hook: &str) -> Result<()> {
        ensure!(
            !self.disabled_hooks.iter().any(|disabled| disabled == hook),
            Disabled
        );
        Ok(())
    }

    /// Verifies the program that is named after `tracepoint`, for attaching later.
    pub fn prepare(&self, object: &mut Object, tracepoint: &str) -> Result<()> {
        self.ensure_enabled(tracepoint)?;
        self.verify(object, tracepoint)
    }

    pub fn verify(&self, object: &mut Object, tracepoint: &str) -> Result<()> {
        object
            .tracepoint(tracepoint)?
            .load(tracepoint, &self.btf)
            .map_err(|error| self.explain_memory_limit(shorten_load_error(error)))
    }

    /// The kernel answers EPERM when the limit is reached, as it does for a missing right.
    fn explain_memory_limit(&self, error: anyhow::Error) -> anyhow::Error {
        let mut causes = error
            .chain()
            .filter_map(|it| it.downcast_ref::<io::Error>());
        match self.memory_limit {
            Some(limit) if causes.any(|it| it.raw_os_error() == Some(libc::EPERM)) => {
                Obstacle::LockedMemory { limit }.into()
            }
            _ => error,
        }
    }

    /// Verifies and attaches the program that is named after `tracepoint`.
    pub fn attach(&self, object: &mut Object, tracepoint: &str) -> Result<()> {
        self.ensure_enabled(tracepoint)?;
        self.attach_unchecked(object, tracepoint)
    }

    /// As [`Self::attach`], for a program that `--disable-hooks` knows by another name.
    pub fn attach_unchecked(&self, object: &mut Object, tracepoint: &str) -> Result<()> {
        self.verify(object, tracepoint)?;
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

/// Keeps only the end of the verifier's log, which says why the program was refused.
pub fn shorten_load_error(error: ProgramError) -> anyhow::Error {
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
    let reason = end.join(" / ");
    match Obstacle::in_verifier_log(&reason) {
        Some(obstacle) => obstacle.into(),
        None => anyhow::Error::new(io_error)
            .context(format!("the kernel refused the program: {reason}")),
    }
}

fn read_types() -> Result<(KernelTypes, Btf), Obstacle> {
    let bytes = std::fs::read(BTF_PATH).map_err(|error| Obstacle::NoBtf(error.to_string()))?;
    let unknown = |error: &dyn Display| Obstacle::UnknownBtf(error.to_string());
    let btf = Btf::parse(&bytes, Endianness::default()).map_err(|it| unknown(&it))?;
    let types = KernelTypes::parse(bytes).map_err(|it| unknown(&it))?;
    // The newest feature that every object needs. Vendors backport it, so the version says little.
    match types.answer("bpf_map_type::BPF_MAP_TYPE_RINGBUF") {
        Ok(_) => Ok((types, btf)),
        Err(_) => Err(Obstacle::TooOld),
    }
}
