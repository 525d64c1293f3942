//! The kernel memory of the daemon's maps and programs, which counts against its pod's limit.
//!
//! It is the sum of their `memlock` fields. The figure for 128 CPUs is worked out: the daemon is
//! shown that many and sizes its maps for them, and the values of the absent CPUs are added. The
//! figure for full maps adds every entry that the growing maps could hold.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use netvitals_lab::{Lab, Process};

use super::{daemon, table};

const POSSIBLE_CPUS: &str = "/sys/devices/system/cpu/possible";
const LARGE_MACHINE: u64 = 128;

// From include/uapi/linux/bpf.h.
const PER_CPU_MAP_TYPES: [u64; 3] = [5, 6, 10];
const NO_PREALLOC: u64 = 1;
/// `struct htab_elem`, and the allocator's own link before it.
const HASH_ENTRY_HEADER: u64 = 56;

pub fn run() -> Result<()> {
    let lab = Lab::flannel(3);
    let node = lab.node(1);
    let listed = fs::read_to_string(POSSIBLE_CPUS)?;
    let last = listed
        .trim()
        .rsplit(['-', ','])
        .next()
        .and_then(|last| last.parse::<u64>().ok());
    let cpus = last.with_context(|| format!("cannot read {POSSIBLE_CPUS}"))? + 1;

    table::begin(
        "Kernel memory",
        "Maps and programs, as the kernel accounts them. For the large machine, the daemon is shown \
         128 CPUs and sizes its maps for them; the values of the absent CPUs are then added. \
         The last column adds every entry that the maps which grow could hold.",
        &["CPUs", "At start", "With every map full"],
    );
    for (shown, how) in [(cpus, "measured"), (LARGE_MACHINE.max(cpus), "worked out")] {
        node.sh(format!(
            "echo 0-{} >/run/possible; mount --bind /run/possible {POSSIBLE_CPUS}",
            shown - 1
        ));
        let objects = objects(daemon::start(node, &[]).process())?;
        node.sh(format!("umount {POSSIBLE_CPUS}"));
        let at_start: u64 = objects
            .iter()
            .map(|object| object.at_start(shown - cpus))
            .sum();
        let growth: u64 = objects.iter().map(|object| object.growth(shown)).sum();
        table::row([
            format!("{shown}, {how}"),
            table::mebibytes(at_start / 1024),
            table::mebibytes((at_start + growth) / 1024),
        ]);
    }
    Ok(())
}

/// The numbers in the fdinfo of a map or a program.
struct Object(BTreeMap<String, u64>);

fn objects(process: &Process) -> Result<Vec<Object>> {
    let mut objects = BTreeMap::new();
    for descriptor in fs::read_dir(format!("/proc/{}/fdinfo", process.pid()))? {
        let text = fs::read_to_string(descriptor?.path()).unwrap_or_default();
        let object = Object(text.lines().filter_map(field).collect());
        if object.get("memlock") > 0 {
            // Several descriptors may lead to one object.
            objects.insert((object.get("map_id"), object.get("prog_id")), object);
        }
    }
    Ok(objects.into_values().collect())
}

fn field(line: &str) -> Option<(String, u64)> {
    let (name, value) = line.split_once(":\t")?;
    let value = match value.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => value.parse(),
    };
    Some((name.into(), value.ok()?))
}

impl Object {
    fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or_default()
    }

    fn grows(&self) -> bool {
        self.get("map_flags") & NO_PREALLOC != 0
    }

    /// The bytes of all values that one CPU has to itself.
    fn per_cpu(&self) -> u64 {
        let is_per_cpu = PER_CPU_MAP_TYPES.contains(&self.get("map_type"));
        u64::from(is_per_cpu) * self.get("max_entries") * self.get("value_size").next_multiple_of(8)
    }

    fn at_start(&self, absent_cpus: u64) -> u64 {
        self.get("memlock")
            + if self.grows() {
                0
            } else {
                absent_cpus * self.per_cpu()
            }
    }

    fn growth(&self, cpus: u64) -> u64 {
        if !self.grows() {
            return 0;
        }
        let value = if self.per_cpu() == 0 {
            self.get("value_size")
        } else {
            8
        };
        let entry = HASH_ENTRY_HEADER + self.get("key_size").next_multiple_of(8) + value;
        // The allocator's size classes are the powers of two, 96 and 192.
        let class = [96, 192]
            .into_iter()
            .filter(|&class| class >= entry)
            .fold(entry.next_power_of_two(), u64::min);
        self.get("max_entries") * class + cpus * self.per_cpu()
    }
}
