//! Text files in UTF-8, or in UTF-16 with a byte-order mark.

use std::borrow::Cow;
use std::path::Path;

use unicode_normalization::UnicodeNormalization;

use super::Parsed;
use super::archive::read_bytes;

/// The number from 1 of the line that contains the byte at `offset`.
pub(super) fn get_line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// The text in Unicode's composed form, with `\n` as its only line terminator.
pub(super) fn read_text(path: &Path) -> Parsed<String> {
    let bytes = read_bytes(path)?;
    let (mut text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    if is_malformed || text.contains('\0') {
        let line = get_line_number(&text, text.find(['\u{fffd}', '\0']).unwrap_or(0));
        return Err(format!("line {line} is not UTF-8 text; save the file as UTF-8").into());
    }
    Ok(match text {
        _ if !text.is_ascii() => text.nfc().collect(),
        Cow::Borrowed(text) if text.len() == bytes.len() => String::from_utf8(bytes)?,
        Cow::Borrowed(_) | Cow::Owned(_) => text.into_owned(),
    })
}
