//! Results on stdout, everything else on stderr.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use joinwright_model::report::SCHEMA;
use serde::Serialize;

use crate::exit::Exit;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short = 'o', long = "output", value_enum, default_value_t, value_name = "FORMAT")]
    pub format: Format,
}

/// Adds `schema` to a result that lacks it.
#[derive(Serialize)]
pub struct Versioned<T> {
    schema: u32,
    #[serde(flatten)]
    body: T,
}

pub fn versioned<T>(body: T) -> Versioned<T> {
    Versioned { schema: SCHEMA, body }
}

impl Output {
    pub fn result(self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self.format {
            Format::Text => print(&printable(&text())),
            Format::Json => print(&(serde_json::to_string_pretty(json)? + "\n")),
        }
    }

    /// Ends a program. Under `-o json` an error is a result too, so that a caller always has something to parse.
    pub fn finish(self, outcome: Result<Exit>) -> ExitCode {
        let exit = outcome.unwrap_or_else(|error| {
            let message = format!("{error:#}");
            if self.format == Format::Json {
                // The message also goes to stderr, so nothing is lost if this fails.
                let _ = self.result(&versioned(serde_json::json!({"error": message})), String::new);
            }
            tell(&format!("error: {message}"));
            Exit::of(&error)
        });
        ExitCode::from(exit as u8)
    }
}

/// A reader that went away, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write to standard output"),
        _ => Ok(()),
    }
}

/// Unlike `eprintln!`, does not panic when stderr is closed.
pub fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// Spells out control characters, so that text from a file or a peer cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Rows as left-aligned columns.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
