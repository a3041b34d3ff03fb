//! Tables, JSON features and splits, GraphML and OGB's layout.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let files = ingraft_fuzz::split_files(input);
    ingraft_fuzz::read_directory(&files, if let [(only, _)] = files[..] { only } else { "" });
});
