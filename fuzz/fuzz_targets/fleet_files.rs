#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| netvitals::fuzz::fleet_files::run(input));
