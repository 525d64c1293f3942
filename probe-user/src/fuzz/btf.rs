//! The kernel's description of its types.

use crate::sys::bpf::btf::KernelTypes;

pub fn run(bytes: &[u8]) {
    if let Ok(types) = KernelTypes::parse(bytes.to_vec()) {
        // Short names, which a fuzzer can guess.
        for query in ["a.b?", "a.b.c?", "sizeof a?", "a::b?"] {
            types
                .answer(query)
                .expect("an optional query has an answer");
        }
        assert!(types.enumerators("a").count() <= bytes.len());
    }
}
