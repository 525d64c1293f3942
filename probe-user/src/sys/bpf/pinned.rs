//! Reads a prefix map (an LPM trie) or a hash map that another program has pinned. It is opened read-only, which
//! aya cannot do.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use aya::maps::{MapData, MapType};

use super::syscall::bpf;

const BPF_MAP_LOOKUP_ELEM: libc::c_long = 1;
const BPF_MAP_GET_NEXT_KEY: libc::c_long = 4;
const BPF_OBJ_GET: libc::c_long = 7;
const BPF_F_RDONLY: u64 = 8;

/// Where Cilium and Calico pin their maps.
pub const PLUGINS_FOLDER: &str = "/sys/fs/bpf/tc/globals";

pub struct PinnedMap {
    map: OwnedFd,
    pub id: u32,
    pub key_size: usize,
    pub value_size: usize,
}

impl PinnedMap {
    /// `pin` is a handle of the pinned file. Fails with `InvalidData` for any other kind of map.
    pub fn open(pin: &OwnedFd) -> io::Result<Self> {
        let path = CString::new(format!("/proc/self/fd/{}", pin.as_raw_fd()))?;
        let flags = [0, BPF_F_RDONLY as u32];
        // SAFETY: the path is a C string that outlives the call.
        let descriptor = unsafe {
            bpf(
                BPF_OBJ_GET,
                &mut [path.as_ptr() as u64, bytemuck::cast(flags), 0],
            )
        }?;
        // SAFETY: the kernel has just made the descriptor, and nothing else owns it.
        let map = unsafe { OwnedFd::from_raw_fd(descriptor as i32) };
        let info = (MapData::from_fd(map.try_clone()?).and_then(|it| it.info()))
            .map_err(io::Error::other)?;
        if !matches!(info.map_type(), Ok(MapType::LpmTrie | MapType::Hash)) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "it is no prefix map or hash map",
            ));
        }
        Ok(Self {
            map,
            id: info.id(),
            key_size: info.key_size() as usize,
            value_size: info.value_size() as usize,
        })
    }

    /// Fills `value` from `key`, or the longest prefix that covers it. Returns whether there is one.
    pub fn look_up(&self, key: &[u8], value: &mut [u8]) -> io::Result<bool> {
        if (key.len(), value.len()) != (self.key_size, self.value_size) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        // SAFETY: both have the map's sizes, and such a map has one value for a key.
        unsafe { self.ask(BPF_MAP_LOOKUP_ELEM, key.as_ptr(), value) }
    }

    /// Calls `each` with every key and its value. The kernel restarts the walk if its current entry
    /// is removed, so `limit` bounds the steps, and an entry may come twice.
    pub fn walk(&self, limit: usize, mut each: impl FnMut(&[u8], &[u8])) -> io::Result<()> {
        let (mut key, mut next, mut value) = (
            vec![0; self.key_size],
            vec![0; self.key_size],
            vec![0; self.value_size],
        );
        for step in 0..limit {
            let previous = if step == 0 {
                std::ptr::null()
            } else {
                key.as_ptr()
            };
            // SAFETY: both keys have the map's size, and the first step may have none.
            if !unsafe { self.ask(BPF_MAP_GET_NEXT_KEY, previous, &mut next) }? {
                return Ok(());
            }
            std::mem::swap(&mut key, &mut next);
            if self.look_up(&key, &mut value)? {
                each(&key, &value);
            }
        }
        Err(io::ErrorKind::Interrupted.into())
    }

    /// # Safety
    ///
    /// `key` and `answer` must have the sizes that `command` reads and writes.
    unsafe fn ask(
        &self,
        command: libc::c_long,
        key: *const u8,
        answer: &mut [u8],
    ) -> io::Result<bool> {
        let map = bytemuck::cast([self.map.as_raw_fd() as u32, 0]);
        // SAFETY: the caller vouches for the pointers.
        match unsafe { bpf(command, &mut [map, key as u64, answer.as_mut_ptr() as u64]) } {
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }
}
