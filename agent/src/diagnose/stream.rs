//! A log from a file or a pipe: unpacked if it is gzip, and refused if it is not text.

use std::io::{self, BufReader, ErrorKind, Read};

use anyhow::{Result, ensure};
use flate2::read::MultiGzDecoder;
use joinwright_common::output::tell;

use super::Scanner;

/// How much of a log decides whether it is text.
const SAMPLE_BYTES: u64 = 4 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// About half of a compressed or random file is unreadable. NULs do not count, since UTF-16 and a log that was
/// truncated under its writer have them.
fn is_text(sample: &[u8]) -> bool {
    let text = String::from_utf8_lossy(sample);
    let characters = text.chars().filter(|it| *it != '\0');
    let is_unreadable = |it: &char| *it == char::REPLACEMENT_CHARACTER || (it.is_control() && !it.is_whitespace());
    characters.clone().filter(is_unreadable).count() * 4 <= characters.count()
}

fn read_text(scanner: &mut Scanner, mut stream: impl Read) -> Result<()> {
    let mut sample = Vec::new();
    let sampled = stream.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample);
    ensure!(
        !sample.starts_with(b"LPKSHHRH"),
        "it is a binary journal. Pipe `journalctl --file` in"
    );
    ensure!(
        is_text(&sample),
        "it is not text. If it is compressed, unpack it first, as with xzcat, bzcat or zstdcat"
    );
    // What came before an error is still read.
    scanner.read(&sample[..])?;
    sampled?;
    Ok(scanner.read(BufReader::with_capacity(64 << 10, stream))?)
}

pub fn read(scanner: &mut Scanner, mut stream: impl Read) -> Result<()> {
    let mut magic = Vec::new();
    stream.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
    let whole = magic.as_slice().chain(stream);
    if magic != GZIP_MAGIC {
        return read_text(scanner, whole);
    }
    let is_cut_off = |error: &io::Error| error.kind() == ErrorKind::UnexpectedEof;
    match read_text(scanner, MultiGzDecoder::new(whole)) {
        Err(error) if error.downcast_ref().is_some_and(is_cut_off) => {
            tell("note: the gzip file is cut off, and was read as far as it goes");
            Ok(())
        }
        outcome => outcome,
    }
}
