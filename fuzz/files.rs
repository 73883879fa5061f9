//! Fuzzes `joinwright import` and its parsers. fuzz/run starts this target once for each kind of sample input.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| joinwright::fuzz_import(bytes));
