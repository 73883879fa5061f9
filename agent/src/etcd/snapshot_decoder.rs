//! Decodes the snapshot that etcd's JSON gateway streams, and verifies its hash.
//!
//! Each line of the stream is a JSON object with a base64 chunk. Together, the chunks are the database followed by its
//! SHA-256.

use std::io::{BufRead, Write};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

const HASH_BYTES: usize = 32;
/// The longest line that is accepted. It is far above the 32 KiB of data that etcd sends in a line.
const MAX_LINE_BYTES: usize = 4 << 20;
const NOT_A_SNAPSHOT: &str = "the response is not a snapshot";

/// One line of the stream.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line {
    Result(LineBody),
    Error(LineBody),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LineBody {
    /// A chunk of the snapshot in base64, if the line is a result.
    blob: String,
    /// etcd's message, if the line is an error.
    message: String,
}

/// Writes the decoded snapshot to `W` as it arrives, in constant memory.
pub struct SnapshotDecoder<W> {
    output: W,
    /// The part of the current line that has arrived.
    line: Vec<u8>,
    /// The last `HASH_BYTES` decoded bytes. They are not hashed until more follow, because they may be the hash itself.
    tail: Vec<u8>,
    hasher: digest::Context,
    bytes_written: u64,
}

/// The size and hash of a complete snapshot.
pub struct VerifiedSnapshot {
    /// The size of the file, including the hash at its end.
    pub bytes: u64,
    /// The database's SHA-256, in hex.
    pub database_sha256: String,
}

impl<W: Write> SnapshotDecoder<W> {
    pub fn new(output: W) -> Self {
        Self {
            output,
            line: Vec::new(),
            tail: Vec::new(),
            hasher: digest::Context::new(&digest::SHA256),
            bytes_written: 0,
        }
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    /// Decodes the next bytes of the stream, which may end in the middle of a line.
    pub fn feed(&mut self, mut input: &[u8]) -> Result<()> {
        while !input.is_empty() {
            input.read_until(b'\n', &mut self.line)?;
            ensure!(self.line.len() <= MAX_LINE_BYTES, NOT_A_SNAPSHOT);
            if self.line.ends_with(b"\n") {
                self.decode_line()?;
            }
        }
        Ok(())
    }

    /// Ends the stream, and verifies the database against the hash that follows it. Gives the output back.
    pub fn finish(mut self) -> Result<(W, VerifiedSnapshot)> {
        self.decode_line()?;

        let hash = self.hasher.finish();
        ensure!(
            self.bytes_written > HASH_BYTES as u64 && hash.as_ref() == self.tail,
            "the snapshot does not match its hash, so it is damaged or incomplete"
        );
        let verified = VerifiedSnapshot {
            bytes: self.bytes_written,
            database_sha256: hex::encode(hash),
        };
        Ok((self.output, verified))
    }

    /// Writes and hashes the chunk in the current line, and starts a new line.
    fn decode_line(&mut self) -> Result<()> {
        let line = std::mem::take(&mut self.line);
        if line.trim_ascii().is_empty() {
            return Ok(());
        }

        let chunk = parse_chunk(&line)?;
        self.output.write_all(&chunk).context("cannot write the file")?;
        self.bytes_written += chunk.len() as u64;

        self.tail.extend(chunk);
        let database_bytes = self.tail.len().saturating_sub(HASH_BYTES);
        self.hasher.update(&self.tail[..database_bytes]);
        self.tail.drain(..database_bytes);
        Ok(())
    }
}

/// Extracts the chunk from a line. The parsers' errors are dropped, because they could quote secret data.
fn parse_chunk(line: &[u8]) -> Result<Vec<u8>> {
    match serde_json::from_slice(line).ok().context(NOT_A_SNAPSHOT)? {
        Line::Result(body) => BASE64_STANDARD.decode(body.blob).ok().context(NOT_A_SNAPSHOT),
        Line::Error(body) => bail!("etcd aborted the snapshot: {}", body.message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Decodes a stream that has one line for each chunk and then `last_line`, fed in parts of `feed_size` bytes.
    fn decode(chunks: &[&[u8]], last_line: &str, feed_size: usize) -> Result<Vec<u8>> {
        let mut stream = String::new();
        for chunk in chunks {
            stream += &format!("{{\"result\":{{\"blob\":\"{}\"}}}}\n", BASE64_STANDARD.encode(chunk));
        }
        stream += last_line;

        let mut decoder = SnapshotDecoder::new(Vec::new());
        for part in stream.as_bytes().chunks(feed_size) {
            decoder.feed(part)?;
        }
        let (output, _) = decoder.finish()?;
        Ok(output)
    }

    fn database() -> Vec<u8> {
        (0..200).collect()
    }

    fn sha256(bytes: &[u8]) -> Vec<u8> {
        digest::digest(&digest::SHA256, bytes).as_ref().to_vec()
    }

    #[test]
    fn a_stream_is_decoded_however_it_is_split() {
        let data = database();
        let hash = sha256(&data);
        for feed_size in [1, 7, 1000] {
            let file = decode(&[&data[..10], &data[10..], &hash], "", feed_size).unwrap();
            assert_eq!(file, [&data[..], &hash].concat());
        }
    }

    #[test]
    fn a_stream_without_both_a_database_and_its_hash_is_refused() {
        let data = database();
        let hash = sha256(&data);
        let hash_of_nothing = sha256(b"");
        let streams: [&[&[u8]]; 4] = [&[&data], &[&data[1..], &hash], &[], &[&hash_of_nothing]];
        for chunks in streams {
            let error = decode(chunks, "", 64).unwrap_err();
            assert!(error.to_string().contains("does not match its hash"));
        }
    }

    #[test]
    fn an_error_in_the_stream_is_reported() {
        let error = decode(&[&database()], r#"{"error":{"message":"stopping"}}"#, 64).unwrap_err();
        assert_eq!(error.to_string(), "etcd aborted the snapshot: stopping");
    }
}
