//! Reads a whole hash map in a few syscalls. aya takes two for each entry.

use std::io;
use std::mem::size_of;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData};
use bytemuck::Pod;

use super::Object;
use super::syscall::bpf;

const BPF_MAP_LOOKUP_BATCH: libc::c_long = 24;
const BPF_MAP_LOOKUP_AND_DELETE_BATCH: libc::c_long = 25;
const BPF_MAP_DELETE_BATCH: libc::c_long = 27;
/// Entries in one syscall. A batch must have room for a whole bucket of the kernel's hash table.
const BATCH: usize = 64;

/// The `batch` member of `union bpf_attr`.
#[repr(C)]
#[derive(Default)]
struct Request {
    in_batch: u64,
    out_batch: u64,
    keys: u64,
    values: u64,
    count: u32,
    map_fd: u32,
    elem_flags: u64,
    flags: u64,
}

/// A hash map, plain or with a value for each CPU.
pub struct BatchMap<K, V> {
    map: MapData,
    keys: Vec<K>,
    /// The values of one batch. In a per-CPU map, each key has one value for each CPU, in a row.
    values: Vec<V>,
}

impl<K: Pod, V: Pod> BatchMap<K, V> {
    pub fn take(object: &mut Object, name: &str) -> Result<Self> {
        let (map, copies) = match object
            .ebpf
            .take_map(name)
            .with_context(|| format!("no map {name}"))?
        {
            Map::HashMap(map) => (map, 1),
            // The kernel rounds each CPU's value up to 8 bytes.
            Map::PerCpuHashMap(map) if size_of::<V>().is_multiple_of(8) => (map, possible_cpus()?),
            _ => bail!("{name} is no hash map"),
        };
        let info = map.info()?;
        if (info.key_size() as usize, info.value_size() as usize)
            != (size_of::<K>(), size_of::<V>())
        {
            bail!("{name} has other records than this build expects");
        }
        Ok(Self {
            map,
            keys: vec![K::zeroed(); BATCH],
            values: vec![V::zeroed(); BATCH * copies],
        })
    }

    /// Calls `each` with every key and its values.
    pub fn read(&mut self, each: impl FnMut(&K, &[V])) -> io::Result<()> {
        self.walk(BPF_MAP_LOOKUP_BATCH, each)
    }

    /// As [`Self::read`], and removes what it has read.
    pub fn drain(&mut self, each: impl FnMut(&K, &[V])) -> io::Result<()> {
        self.walk(BPF_MAP_LOOKUP_AND_DELETE_BATCH, each)
    }

    pub fn remove(&mut self, key: &K) {
        let mut request = Request {
            keys: std::ptr::from_ref(key) as u64,
            count: 1,
            ..Request::default()
        };
        // SAFETY: `keys` points to one key of the map's size, and the kernel only reads it.
        let _ = unsafe { self.call(BPF_MAP_DELETE_BATCH, &mut request) };
    }

    fn walk(&mut self, command: libc::c_long, mut each: impl FnMut(&K, &[V])) -> io::Result<()> {
        let (mut bucket, mut is_first) = (0_u64, true);
        loop {
            let position = &raw mut bucket as u64;
            let mut request = Request {
                in_batch: if std::mem::take(&mut is_first) {
                    0
                } else {
                    position
                },
                out_batch: position,
                keys: self.keys.as_mut_ptr() as u64,
                values: self.values.as_mut_ptr() as u64,
                count: BATCH as u32,
                ..Request::default()
            };
            // SAFETY: the buffers hold `count` keys and values of the sizes that `take` checked,
            // any bytes are a `Pod`, and a hash map's position is 4 bytes.
            let is_last = match unsafe { self.call(command, &mut request) } {
                Ok(()) => false,
                Err(error) if error.raw_os_error() == Some(libc::ENOENT) => true,
                Err(error) => return Err(error),
            };
            let entries = self
                .keys
                .iter()
                .zip(self.values.chunks_exact(self.values.len() / BATCH));
            entries
                .take(request.count as usize)
                .for_each(|(key, values)| each(key, values));
            if is_last {
                return Ok(());
            }
        }
    }

    /// # Safety
    ///
    /// The request's pointers must be valid for what `command` does with them.
    unsafe fn call(&self, command: libc::c_long, request: &mut Request) -> io::Result<()> {
        request.map_fd = self.map.fd().as_fd().as_raw_fd() as u32;
        // SAFETY: the request is a prefix of `bpf_attr`, and the caller vouches for its pointers.
        unsafe { bpf(command, request) }.map(drop)
    }
}

pub fn possible_cpus() -> Result<usize> {
    aya::util::nr_cpus().map_err(|(path, error)| anyhow::anyhow!("cannot read {path}: {error}"))
}
