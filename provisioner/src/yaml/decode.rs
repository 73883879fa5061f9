//! Text as editors and shells save it.

use joinwright_model::Invalid;

/// UTF-8 or UTF-16, with or without a byte order mark, to text with plain line ends. The error has a line number.
pub fn decode(bytes: &[u8]) -> Result<String, (usize, Invalid)> {
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] => Err(String::new()),
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec())
            .map_err(|error| String::from_utf8_lossy(&bytes[..error.utf8_error().valid_up_to()]).into_owned()),
    };
    let last_line = |text: &str| text.matches('\n').count() + 1;
    let not_text = |read: &str| {
        (
            last_line(read),
            Invalid::new("this is not UTF-8 or UTF-16 text", "Save the file as UTF-8."),
        )
    };
    let text = text.map_err(|read| not_text(&read))?;
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    // A YAML parser may take a NUL for the end, and lose what follows.
    match text.find('\0') {
        Some(at) => Err(not_text(&text[..at])),
        None => Ok(text),
    }
}

/// The error is the text up to the fault.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        match character {
            Ok(character) => text.push(character),
            Err(_) => return Err(text),
        }
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        for text in ["a: é\r\nb: 1\r\n", "\u{feff}a: é\rb: 1\n"] {
            let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes).unwrap(), "a: é\nb: 1\n");
            }
        }
    }

    #[test]
    fn other_bytes_are_refused_with_their_line() {
        assert_eq!(decode(b"a: 1\nb: caf\xe9\n").unwrap_err().0, 2);
        assert_eq!(decode(b"a: 1\nb: 2\n\0c: 3\n").unwrap_err().0, 3);
    }
}
