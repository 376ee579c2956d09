//! The HTTP response inside an entry.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tower_levee::fuzzing::response(data));
