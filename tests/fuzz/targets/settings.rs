#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ringmill::fuzzing::settings(input));
