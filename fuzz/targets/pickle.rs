//! Planetoid's pickles.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut files = ingraft_fuzz::split_files(input);
    files.retain(|(name, _)| name.starts_with("ind."));
    ingraft_fuzz::read_directory(&files, "");
});
