//! Maps and programs of the kind that a network plugin loads.

mod assembler;

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;

use rustix::process::{Resource, Rlimit, setrlimit};

pub use self::assembler::{Assembler, Register};
use crate::Node;

const PINS: &str = "/sys/fs/bpf/tc/globals";

#[derive(Clone, Copy)]
enum Command {
    MapCreate = 0,
    MapUpdate = 2,
    MapDelete = 3,
    ProgramLoad = 5,
    Pin = 6,
    Attach = 8,
}

#[derive(Clone, Copy)]
pub enum MapKind {
    Hash = 1,
    Trie = 11,
}

#[derive(Clone, Copy)]
pub enum Direction {
    Ingress = 46,
    Egress = 47,
}

pub struct Map(OwnedFd);

impl Map {
    /// Makes a map, and pins it where plugins do, in the mount namespace of `node`.
    pub fn pinned(node: &Node, name: &str, kind: MapKind, key: u32, value: u32) -> Self {
        const CAPACITY: u32 = 512_000;
        const NO_PREALLOCATION: u32 = 1;
        // Such a kernel counts maps and programs as locked memory.
        if crate::kernel_is_older_than([5, 11]) {
            let none = Rlimit {
                current: None,
                maximum: None,
            };
            setrlimit(Resource::Memlock, none).expect("root may lift a limit");
        }
        let capacity = match kind {
            MapKind::Trie => CAPACITY,
            MapKind::Hash => 1024,
        };
        let fields = [kind as u32, key, value, capacity, NO_PREALLOCATION, 0, 0];
        let short_name = &name.as_bytes()[..name.len().min(15)];
        let attributes = [&words(&fields), short_name].concat();
        // SAFETY: this command takes no pointer.
        let map = unsafe { open(Command::MapCreate, &attributes) }.expect("root may make a map");
        pin(node, &map, name);
        Self(map)
    }

    /// `key` and `value` have the sizes with which the map was made.
    pub fn insert(&self, key: &[u8], value: &[u8]) {
        self.change(Command::MapUpdate, key, value.as_ptr())
            .expect("the map has room");
    }

    pub fn remove(&self, key: &[u8]) {
        self.change(Command::MapDelete, key, std::ptr::null())
            .expect("the map has the key");
    }

    fn change(&self, command: Command, key: &[u8], value: *const u8) -> io::Result<i32> {
        let attributes = [
            words(&[descriptor(&self.0), 0]),
            pointer(key.as_ptr()),
            pointer(value),
        ];
        // SAFETY: the kernel only reads through the two pointers, and checks each read.
        unsafe { bpf(command, &attributes.concat()) }
    }
}

/// Attaches a program last on `link`: with TCX where the kernel has it, and else as a filter.
pub fn attach(node: &Node, link: &str, direction: Direction, program: Assembler) {
    const CLASSIFIER: u32 = 3;
    let (code, mut log) = (program.finish(), vec![0_u8; 1 << 16]);
    let attributes = [
        words(&[CLASSIFIER, code.len() as u32]),
        pointer(code.as_ptr()),
        pointer(c"Dual MIT/GPL".as_ptr()),
        words(&[1, log.len() as u32]),
        pointer(log.as_mut_ptr()),
    ];
    // SAFETY: the kernel writes only to `log`, and no more than its length.
    let program = unsafe { open(Command::ProgramLoad, &attributes.concat()) };
    let program = program.unwrap_or_else(|error| {
        let log = String::from_utf8_lossy(&log);
        panic!("{error}:\n{}", log.trim_end_matches('\0'))
    });

    let attributes = words(&[node.index_of(link), descriptor(&program), direction as u32]);
    // SAFETY: this command takes no pointer.
    let with_tcx = node.within(|| unsafe { bpf(Command::Attach, &attributes) });
    if with_tcx.is_err() {
        let hook = match direction {
            Direction::Ingress => "ingress",
            Direction::Egress => "egress",
        };
        pin(node, &program, "program");
        node.sh(format!(
            "tc qdisc replace dev {link} clsact
             tc filter add dev {link} {hook} bpf direct-action object-pinned {PINS}/program
             rm {PINS}/program"
        ));
    }
}

fn pin(node: &Node, object: &OwnedFd, name: &str) {
    if !node.path(PINS).exists() {
        node.sh(format!("mount -t bpf bpf /sys/fs/bpf; mkdir -p {PINS}"));
    }
    let path = node.path(format!("{PINS}/{name}")).into_os_string();
    let path = CString::new(path.into_vec()).expect("a path has no NUL");
    let attributes = [pointer(path.as_ptr()), words(&[descriptor(object)])];
    // SAFETY: the kernel only reads the path.
    unsafe { bpf(Command::Pin, &attributes.concat()) }.expect("the name is free");
}

fn words(fields: &[u32]) -> Vec<u8> {
    fields.iter().flat_map(|it| it.to_ne_bytes()).collect()
}

fn pointer<T>(to: *const T) -> Vec<u8> {
    (to.expose_provenance() as u64).to_ne_bytes().into()
}

fn descriptor(object: &OwnedFd) -> u32 {
    object.as_raw_fd().cast_unsigned()
}

/// # Safety
///
/// As for [`bpf`], and `command` returns a new descriptor.
unsafe fn open(command: Command, attributes: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the attributes, and nothing else owns a new descriptor.
    unsafe { bpf(command, attributes).map(|new| OwnedFd::from_raw_fd(new)) }
}

/// `attributes` is the start of a `union bpf_attr`, whose rest the kernel takes to be zero.
///
/// # Safety
///
/// Each pointer in it through which `command` writes must be valid for that.
unsafe fn bpf(command: Command, attributes: &[u8]) -> io::Result<i32> {
    let (start, length) = (attributes.as_ptr(), attributes.len());
    // SAFETY: the kernel reads `length` bytes, and the caller vouches for the pointers among them.
    match unsafe { libc::syscall(libc::SYS_bpf, command as i32, start, length) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
