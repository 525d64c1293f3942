//! The kernel that the tests run on.

use std::fs;

pub fn kernel_is_older_than(version: [u32; 2]) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").expect("/proc is mounted");
    let numbers = release.split(['.', '-']).take(2);
    numbers
        .map(|it| it.trim().parse::<u32>().expect("a version"))
        .lt(version)
}
