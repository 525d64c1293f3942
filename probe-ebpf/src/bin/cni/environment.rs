//! Picks the CNI variables out of an environment of any order and nearly any size.
//!
//! Each string is copied to the end of the record, and the next one overwrites it unless it is
//! wanted. Only the wanted ones are ever sent.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_probe_read_user_str};
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use netvitals_common::cni::{
    Header, MAX_PATH, MAX_PROXY_VARIABLE, MAX_TEXT, MAX_VARIABLE, PROXY_VARIABLES, VARIABLES,
};
use netvitals_ebpf::KernelPointer;

use crate::records::{Draft, at_most};

/// A step reads one variable, or `MAX_VARIABLE` bytes of a long one.
const STEPS_PER_ROUND: u32 = 32;
const ROUNDS: u32 = 1024;
const SHORTEST_NAME: usize = "CNI_ARGS=".len();

#[map]
static CNI_SCAN: PerCpuArray<Scan> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
pub struct Scan {
    cursor: u64,
    end: u64,
    kept: usize,
    is_mid_variable: bool,
    has_command: bool,
    draft: Draft<{ MAX_TEXT + MAX_VARIABLE }>,
}

/// Drafts a record of the path at `filename` and the variables between two user addresses.
#[inline(always)]
pub fn scan(filename: KernelPointer, start: u64, end: u64) -> Option<&'static mut Scan> {
    let scan = Scan::on_this_cpu()?;
    let text = scan.draft.text.as_mut_ptr();
    // SAFETY: the text is longer than `MAX_PATH`.
    let copied =
        unsafe { bpf_probe_read_kernel_str(text.cast(), MAX_PATH as u32, filename.0 as _) };
    scan.kept = usize::try_from(copied).ok()?;
    (scan.cursor, scan.end) = (start, end);
    (scan.is_mid_variable, scan.has_command) = (false, false);
    for _ in 0..ROUNDS {
        if scan_one_round() == 0 {
            break;
        }
    }
    Scan::on_this_cpu()
}

/// Returns 0 at the end. The verifier checks a global function once, however often it is called,
/// which allows a long loop on kernels without `bpf_loop`.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn scan_one_round() -> i32 {
    let Some(scan) = Scan::on_this_cpu() else {
        return 0;
    };
    for _ in 0..STEPS_PER_ROUND {
        if scan.step().is_none() {
            return 0;
        }
    }
    1
}

impl Scan {
    #[inline(always)]
    fn on_this_cpu() -> Option<&'static mut Self> {
        // SAFETY: the entry is this CPU's own, a program never runs twice at once on one CPU, and
        // no caller uses an earlier reference once it has asked again.
        CNI_SCAN.get_ptr_mut(0).map(|scan| unsafe { &mut *scan })
    }

    #[inline(always)]
    pub fn has_command(&self) -> bool {
        self.has_command
    }

    #[inline(always)]
    pub fn send(&mut self, header: Header) {
        self.draft.header = header;
        self.draft.send(self.kept);
    }

    #[inline(always)]
    fn step(&mut self) -> Option<()> {
        if self.cursor >= self.end {
            return None;
        }
        let text = self.draft.text.as_mut_ptr();
        // SAFETY: `MAX_VARIABLE` bytes of the text are left from any offset up to `MAX_TEXT`.
        let (copied, name) = unsafe {
            let slot = text.add(at_most(self.kept, MAX_TEXT));
            let size = MAX_VARIABLE as u32;
            let copied = bpf_probe_read_user_str(slot.cast(), size, self.cursor as _);
            (copied, slot.cast::<[u8; 12]>().read_unaligned())
        };
        let copied = usize::try_from(copied).ok()?;
        if !self.is_mid_variable && copied > SHORTEST_NAME && is_wanted(&name, copied) {
            self.kept += copied;
            self.has_command |= name == *b"CNI_COMMAND=";
        }
        // A full copy ends in a NUL of the helper's own, which may stand for more of the string.
        self.is_mid_variable = copied == MAX_VARIABLE;
        self.cursor += copied as u64 - u64::from(self.is_mid_variable);
        Some(())
    }
}

/// Eight bytes tell the wanted names from others well enough; the daemon compares the rest.
#[inline(always)]
fn is_wanted(name: &[u8; 12], length: usize) -> bool {
    let name = word(name);
    let is_among = |[a, b, c, d]: [u64; 4]| name == a || name == b || name == c || name == d;
    is_among(const { words(VARIABLES) })
        || (is_among(const { words(PROXY_VARIABLES) }) && length <= MAX_PROXY_VARIABLE)
}

const fn words([a, b, c, d]: [&[u8]; 4]) -> [u64; 4] {
    [word(a), word(b), word(c), word(d)]
}

#[inline(always)]
const fn word(name: &[u8]) -> u64 {
    match name.first_chunk() {
        Some(bytes) => u64::from_ne_bytes(*bytes),
        None => 0,
    }
}
