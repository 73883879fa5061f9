//! Converts a file's bytes to text, in any encoding that editors and shells commonly save.

use joinwright_model::InvalidValue;

/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and converts all line endings to `\n`.
///
/// The error comes with the number of the line that could not be decoded.
pub fn decode_utf8_or_utf16(bytes: &[u8]) -> Result<String, (usize, InvalidValue)> {
    let decoded = match bytes {
        // UTF-32 is not supported. As in the other arms, the error holds the text that could be decoded: here, none.
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] => Err(String::new()),
        // Without a byte order mark, the zero byte of the first character shows the byte order.
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => decode_utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => decode_utf16(bytes, u16::from_be_bytes),
        _ => decode_utf8(bytes),
    };
    let text = decoded
        .map_err(|valid_prefix| encoding_error_after(&valid_prefix))?
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");

    // A YAML parser may treat a NUL as the end of the file, and silently drop what follows.
    match text.find('\0') {
        Some(position) => Err(encoding_error_after(&text[..position])),
        None => Ok(text),
    }
}

/// Returns the line number and the error for an invalid character that follows `valid_prefix`.
fn encoding_error_after(valid_prefix: &str) -> (usize, InvalidValue) {
    let line = valid_prefix.matches('\n').count() + 1;
    let error = InvalidValue::new("this is not UTF-8 or UTF-16 text", "Save the file as UTF-8.");
    (line, error)
}

/// Decodes UTF-8. The error is the text before the first invalid byte.
fn decode_utf8(bytes: &[u8]) -> Result<String, String> {
    match str::from_utf8(bytes) {
        Ok(text) => Ok(text.to_owned()),
        Err(error) => Err(String::from_utf8_lossy(&bytes[..error.valid_up_to()]).into_owned()),
    }
}

/// Decodes UTF-16. The error is the text before the first invalid code unit.
fn decode_utf16(bytes: &[u8], to_code_unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(to_code_unit)) {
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
            let little_endian: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big_endian: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes(), &little_endian, &big_endian] {
                assert_eq!(decode_utf8_or_utf16(bytes).unwrap(), "a: é\nb: 1\n");
            }
        }
    }

    #[test]
    fn invalid_bytes_are_reported_with_their_line() {
        assert_eq!(decode_utf8_or_utf16(b"a: 1\nb: caf\xe9\n").unwrap_err().0, 2);
        assert_eq!(decode_utf8_or_utf16(b"a: 1\nb: 2\n\0c: 3\n").unwrap_err().0, 3);
    }
}
