//! The headers of a request and its response.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tower_levee::fuzzing::headers(data));
