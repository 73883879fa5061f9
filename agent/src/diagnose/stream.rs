//! Reads a log from a file or a pipe. It decompresses gzip, and refuses anything that is not text.

use std::io::{self, BufReader, ErrorKind, Read};

use anyhow::{Result, ensure};
use flate2::read::MultiGzDecoder;
use joinwright_common::output::print_stderr;

use super::scanner::Scanner;

/// How much of a log's start is used to decide whether it is text.
const SAMPLE_BYTES: u64 = 4 << 10;
const BUFFER_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const JOURNAL_MAGIC: &[u8] = b"LPKSHHRH";

/// Scans the whole stream. A gzip stream that is cut off is scanned as far as it goes, with a note on stderr.
pub fn scan(scanner: &mut Scanner, mut stream: impl Read) -> Result<()> {
    let mut magic = Vec::new();
    stream.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
    let whole_stream = magic.as_slice().chain(stream);
    if magic != GZIP_MAGIC {
        return scan_text(scanner, whole_stream);
    }

    match scan_text(scanner, MultiGzDecoder::new(whole_stream)) {
        Err(error) if is_unexpected_eof(&error) => {
            print_stderr("note: the gzip file is cut off, and was read as far as it goes");
            Ok(())
        }
        result => result,
    }
}

fn is_unexpected_eof(error: &anyhow::Error) -> bool {
    let io_error = error.downcast_ref::<io::Error>();
    io_error.is_some_and(|error| error.kind() == ErrorKind::UnexpectedEof)
}

fn scan_text(scanner: &mut Scanner, mut stream: impl Read) -> Result<()> {
    let mut sample = Vec::new();
    let sample_result = stream.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample);
    ensure!(
        !sample.starts_with(JOURNAL_MAGIC),
        "it is a binary journal. Pipe the output of `journalctl --file` into this command"
    );
    ensure!(
        is_text(&sample),
        "it is not text. If it is compressed, unpack it first, for example with xzcat, bzcat or zstdcat"
    );

    // Scan what was read before an error, and only then return the error.
    scanner.read(&sample[..])?;
    sample_result?;
    Ok(scanner.read(BufReader::with_capacity(BUFFER_BYTES, stream))?)
}

/// Whether at most a quarter of the characters are unprintable. In a compressed or random file, about half are.
///
/// NULs are ignored, because UTF-16 has them, and so does a log that was truncated while a program had it open.
fn is_text(sample: &[u8]) -> bool {
    let text = String::from_utf8_lossy(sample).replace('\0', "");
    let unprintable = text.chars().filter(|character| is_unprintable(*character)).count();
    unprintable * 4 <= text.chars().count()
}

fn is_unprintable(character: char) -> bool {
    character == char::REPLACEMENT_CHARACTER || (character.is_control() && !character.is_whitespace())
}
