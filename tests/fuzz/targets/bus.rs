//! Messages on the bus, and those that wake waiters.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tower_levee::fuzzing::bus(data));
