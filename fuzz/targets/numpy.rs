//! Arrays, inside an archive with valid checksums.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ingraft_fuzz::read_archive("graph.npz", input));
