//! What the fuzz targets share. `python fuzz/run.py` seeds and runs them.

use std::io::{Cursor, Write};

/// The files in one input. Each starts with a line of `@@` and its name.
pub fn split_files(input: &[u8]) -> Vec<(&str, &[u8])> {
    let starts = (0..input.len()).filter(|&offset| input[offset..].starts_with(b"\n@@"));
    let bounds = Vec::from_iter(starts.chain([input.len()]));
    let parse_file = |span: &[usize]| {
        let part = input.get(span[0] + 3..span[1])?;
        let (name, content) = part.split_at(part.iter().position(|&byte| byte == b'\n')?);
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let is_name =
            name.iter().all(is_allowed) && name.first()?.is_ascii_alphabetic() && name.len() < 99;
        Some((str::from_utf8(name).ok().filter(|_| is_name)?, &content[1..]))
    };
    bounds.windows(2).filter_map(parse_file).take(16).collect()
}

/// Reads `target` in a new directory of these files. It may be refused, but must not panic.
pub fn read_directory(files: &[(&str, &[u8])], target: &str) {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::write(directory.path().join(name), bytes).unwrap();
    }
    if let Ok(dataset) =
        ingraft::io::read_dataset(&directory.path().join(target), &Default::default())
    {
        dataset.compute_summary();
    }
}

pub fn read_file(name: &str, content: &[u8]) {
    read_directory(&[(name, content)], name);
}

/// Reads a zip archive of the files in `input`. `--` in a member's name stands for a slash.
pub fn read_archive(name: &str, input: &[u8]) {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (member, bytes) in split_files(input) {
        if archive.start_file(member.replace("--", "/"), options).is_ok() {
            archive.write_all(bytes).unwrap();
        }
    }
    read_file(name, archive.finish().unwrap().get_ref());
}
