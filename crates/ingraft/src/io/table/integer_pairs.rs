//! Lines of two plain integers, which is what most large edge lists consist of, parsed in parallel.

use rayon::prelude::*;

/// The bytes that a task parses.
const BLOCK_SIZE: usize = 1 << 18;
/// Any number of this many digits fits in 32 bits.
const MAX_DIGITS: usize = 9;

/// The rows of consecutive lines.
pub(super) struct PairBlock {
    /// The offset of its first line in the text.
    pub start: usize,
    /// Each line's two numbers, and its offset from `start`.
    pub rows: Vec<[u32; 3]>,
}

/// Removes a number and the byte after it from `bytes`. A leading zero would make it a text id.
fn take_number(bytes: &mut &[u8]) -> Option<(u32, Option<u8>)> {
    let (mut value, mut length) = (0, 0);
    while let Some(digit @ b'0'..=b'9') = bytes.get(length).filter(|_| length < MAX_DIGITS) {
        (value, length) = (10 * value + u32::from(digit - b'0'), length + 1);
    }
    let is_plain = length == 1 || length > 1 && bytes[0] != b'0';
    *bytes = &bytes[length..];
    is_plain.then(|| (value, bytes.split_off_first().copied()))
}

fn parse_block(block: &[u8], start: usize, separator: u8) -> Option<PairBlock> {
    let (mut rest, mut rows) = (block, Vec::with_capacity(block.len() / 8));
    while let Some(&first) = rest.first() {
        if first == b'\n' {
            rest = &rest[1..];
            continue;
        }
        let offset = (block.len() - rest.len()) as u32;
        match (take_number(&mut rest)?, take_number(&mut rest)?) {
            ((source, Some(middle)), (target, Some(b'\n') | None)) if middle == separator => {
                rows.push([source, target, offset]);
            }
            _ => return None,
        }
    }
    Some(PairBlock { start, rows })
}

/// The rows of `text` from the line at `start` on, if each is two integers and `separator`.
pub(super) fn parse_pairs(text: &str, start: usize, separator: u8) -> Option<Vec<PairBlock>> {
    let bytes = text.as_bytes();
    let find_line_end = |from: usize| {
        let length = bytes.get(from..).and_then(|rest| rest.iter().position(|&byte| byte == b'\n'));
        length.map_or(bytes.len(), |length| from + length + 1)
    };
    let get_next =
        |&bound: &usize| (bound < bytes.len()).then(|| find_line_end(bound + BLOCK_SIZE));
    let bounds = Vec::from_iter(std::iter::successors(Some(start), get_next));
    let parse_range =
        |range: &[usize]| parse_block(&bytes[range[0]..range[1]], range[0], separator);
    bounds.par_windows(2).map(parse_range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_pairs_are_parsed_and_blocks_cover_every_line() {
        for line in ["07,1", "1,-2", "1,2,3", "1;2", "1,", ",2", "1", "1,2 ", "1,1234567890", "# 1"]
        {
            assert!(parse_pairs(&format!("0,1\n{line}\n3,4"), 0, b',').is_none(), "{line}");
        }
        let text = String::from_iter((0..60_000).map(|node| format!("\n{node},{}\n", node / 7)));
        let blocks = parse_pairs(text.trim_end(), 0, b',').unwrap();
        let rows = blocks.iter().flat_map(|block| block.rows.iter().map(|row| (block.start, row)));
        assert!(blocks.len() > 1 && rows.clone().count() == 60_000);
        for ((start, &[source, target, offset]), node) in rows.zip(0..) {
            assert_eq!((source, target), (node, node / 7));
            assert!(text[start + offset as usize..].starts_with(&format!("{node},")));
        }
    }
}
