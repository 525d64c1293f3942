#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| netvitals::fuzz::runtime_settings::run(input));
