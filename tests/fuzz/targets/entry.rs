//! An entry as Redis holds it.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tower_levee::fuzzing::entry(data));
