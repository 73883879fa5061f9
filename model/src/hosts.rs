//! Our block in /etc/hosts. The rest of that file is someone else's, in any encoding, and stays as it is.

use std::ops::Range;

use crate::Invalid;

pub const BEGIN: &str = "# BEGIN joinwright";
pub const END: &str = "# END joinwright";

/// The bytes from the first marker's line to the end of the second's.
pub fn find_block(text: &[u8]) -> Result<Option<Range<usize>>, Invalid> {
    let (mut open, mut found, mut offset) = (None, None, 0);
    let damaged = |line: usize, what: &str| {
        Invalid::new(
            format!("line {line}: {what}"),
            format!("Leave one `{BEGIN}` and one `{END}`, or neither."),
        )
    };
    for (line, number) in text.split_inclusive(|byte| *byte == b'\n').zip(1..) {
        let end = offset + line.len();
        if line.trim_ascii() == BEGIN.as_bytes() {
            if open.is_some() || found.is_some() {
                return Err(damaged(number, "a second block begins"));
            }
            open = Some((offset, number));
        } else if line.trim_ascii() == END.as_bytes() {
            let (start, _) = open
                .take()
                .ok_or_else(|| damaged(number, "a block ends that never began"))?;
            found = Some(start..end);
        }
        offset = end;
    }
    open.map_or(Ok(found), |(_, number)| Err(damaged(number, "the block never ends")))
}

/// `text` with `block` in place of its old one, or at its end.
pub fn with_block(text: &[u8], block: &[u8]) -> Result<Vec<u8>, Invalid> {
    Ok(match find_block(text)? {
        Some(old) => [&text[..old.start], block, &text[old.end..]].concat(),
        None if text.is_empty() || text.ends_with(b"\n") => [text, block].concat(),
        None => [text, b"\n", block].concat(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: &[u8] = b"# BEGIN joinwright\n10.0.0.1 a\n# END joinwright\n";

    #[test]
    fn only_the_block_changes() {
        let old = b"1.1.1.1 caf\xe9\r\n# BEGIN joinwright\r\nold\r\n# END joinwright\r\n2.2.2.2 last";
        let new = with_block(old, BLOCK).unwrap();
        assert_eq!(new, [b"1.1.1.1 caf\xe9\r\n", BLOCK, b"2.2.2.2 last"].concat());
        assert_eq!(with_block(&new, BLOCK).unwrap(), new);
        assert_eq!(
            with_block(b"no newline", BLOCK).unwrap(),
            [b"no newline\n", BLOCK].concat()
        );
    }

    #[test]
    fn a_damaged_block_never_swallows_other_lines() {
        let problem = |text: &[u8]| with_block(text, BLOCK).unwrap_err().problem;
        assert_eq!(problem(b"a\n# BEGIN joinwright\nb\n"), "line 2: the block never ends");
        assert_eq!(problem(b"# END joinwright\n"), "line 1: a block ends that never began");
        assert_eq!(problem(&[BLOCK, BLOCK].concat()), "line 4: a second block begins");
    }
}
