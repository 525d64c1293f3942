//! The kernel's description of its types.
#![no_main]

use netvitals::kernel::btf::KernelTypes;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(types) = KernelTypes::parse(bytes.to_vec()) {
        // Short names, which a fuzzer can guess.
        for query in ["a.b?", "a.b.c?", "sizeof a?", "a::b?"] {
            types
                .answer(query)
                .expect("an optional query has an answer");
        }
        assert!(types.enumerators("a").count() <= bytes.len());
    }
});
