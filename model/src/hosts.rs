//! Finds and replaces joinwright's marked block in /etc/hosts.
//!
//! The rest of that file belongs to the administrator and may be in any encoding, so it is kept byte for byte.

use std::ops::Range;

use crate::InvalidValue;

/// The first line of the block.
pub const BEGIN: &str = "# BEGIN joinwright";
/// The last line of the block.
pub const END: &str = "# END joinwright";

/// Returns the byte range of the block, including both marker lines, or `None` if there is no block.
///
/// Markers that are unpaired or repeated are an error.
pub fn find_block(text: &[u8]) -> Result<Option<Range<usize>>, InvalidValue> {
    let mut block = None;
    // The offset and line number of a `BEGIN` whose `END` has not been reached.
    let mut open_marker = None;
    let mut line_start = 0;

    for (line, line_number) in text.split_inclusive(|byte| *byte == b'\n').zip(1..) {
        let line_end = line_start + line.len();
        if line.trim_ascii() == BEGIN.as_bytes() {
            if open_marker.is_some() || block.is_some() {
                return Err(marker_error(line_number, "a second joinwright block begins"));
            }
            open_marker = Some((line_start, line_number));
        } else if line.trim_ascii() == END.as_bytes() {
            let Some((block_start, _)) = open_marker.take() else {
                return Err(marker_error(line_number, "joinwright's block has no BEGIN marker"));
            };
            block = Some(block_start..line_end);
        }
        line_start = line_end;
    }

    if let Some((_, line_number)) = open_marker {
        return Err(marker_error(line_number, "joinwright's block has no END marker"));
    }
    Ok(block)
}

fn marker_error(line_number: usize, problem: &str) -> InvalidValue {
    InvalidValue::new(
        format!("line {line_number}: {problem}"),
        format!("Leave one `{BEGIN}` and one `{END}`, or neither."),
    )
}

/// Returns `text` with its marked block replaced by `new_block`. If `text` has no block, `new_block` is appended.
pub fn replace_or_append_block(text: &[u8], new_block: &[u8]) -> Result<Vec<u8>, InvalidValue> {
    Ok(match find_block(text)? {
        Some(old_block) => [&text[..old_block.start], new_block, &text[old_block.end..]].concat(),
        None if text.is_empty() || text.ends_with(b"\n") => [text, new_block].concat(),
        None => [text, b"\n", new_block].concat(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: &[u8] = b"# BEGIN joinwright\n10.0.0.1 a\n# END joinwright\n";

    #[test]
    fn only_the_block_changes() {
        let old = b"1.1.1.1 caf\xe9\r\n# BEGIN joinwright\r\nold\r\n# END joinwright\r\n2.2.2.2 last";
        let new = replace_or_append_block(old, BLOCK).unwrap();
        assert_eq!(new, [b"1.1.1.1 caf\xe9\r\n", BLOCK, b"2.2.2.2 last"].concat());
        assert_eq!(replace_or_append_block(&new, BLOCK).unwrap(), new);
        assert_eq!(
            replace_or_append_block(b"no newline", BLOCK).unwrap(),
            [b"no newline\n", BLOCK].concat()
        );
    }

    #[test]
    fn unpaired_or_repeated_markers_are_an_error() {
        let problem = |text: &[u8]| replace_or_append_block(text, BLOCK).unwrap_err().problem;
        assert_eq!(
            problem(b"a\n# BEGIN joinwright\nb\n"),
            "line 2: joinwright's block has no END marker"
        );
        assert_eq!(
            problem(b"# END joinwright\n"),
            "line 1: joinwright's block has no BEGIN marker"
        );
        assert_eq!(
            problem(&[BLOCK, BLOCK].concat()),
            "line 4: a second joinwright block begins"
        );
    }
}
