//! MATLAB's files.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ingraft_fuzz::read_file("graph.mat", input));
