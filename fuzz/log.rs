//! Fuzzes the log scanner of `joinwright-agent diagnose`.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| joinwright_agent::fuzz_log(bytes));
