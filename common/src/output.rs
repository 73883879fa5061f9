//! Prints a command's result on stdout, as text or JSON, and all other messages on stderr.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use joinwright_model::report::SCHEMA_VERSION;
use serde::Serialize;

use crate::exit::Exit;

/// The values of `--output`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    #[default]
    Text,
    Json,
}

// The `--output` option, which commands flatten into their arguments. clap would show a doc comment here as their help.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct OutputArgs {
    /// How to print the result
    #[arg(short = 'o', long = "output", value_enum, default_value_t, value_name = "FORMAT")]
    pub format: OutputFormat,
}

impl OutputArgs {
    /// Prints a command's result in the chosen format. `to_text` is only called for text output.
    pub fn print_result(self, json: &impl Serialize, to_text: impl FnOnce() -> String) -> Result<()> {
        match self.format {
            OutputFormat::Text => print_stdout(&escape_control_characters(&to_text())),
            OutputFormat::Json => print_stdout(&(serde_json::to_string_pretty(json)? + "\n")),
        }
    }

    /// Returns the program's exit code for a command's result, and prints the error if the command failed.
    pub fn finish(self, result: Result<Exit>) -> ExitCode {
        let exit = match result {
            Ok(exit) => exit,
            Err(error) => {
                self.print_error(&error);
                Exit::from_error(&error)
            }
        };
        ExitCode::from(exit as u8)
    }

    /// Prints an error on stderr. With `-o json` it also goes to stdout, so that a script always has JSON to parse.
    fn print_error(self, error: &anyhow::Error) {
        let message = format!("{error:#}");
        if self.format == OutputFormat::Json {
            let unused_text = String::new;
            // Nothing is lost if this fails, because the message also goes to stderr.
            let _ = self.print_result(&with_schema_version(serde_json::json!({"error": message})), unused_text);
        }
        print_stderr(&format!("error: {message}"));
    }
}

/// A JSON result that is serialised as `schema` followed by the fields of `body`.
#[derive(Serialize)]
pub struct Versioned<T> {
    schema: u32,
    #[serde(flatten)]
    body: T,
}

/// Adds the `schema` field to a JSON result that does not have its own.
pub fn with_schema_version<T>(body: T) -> Versioned<T> {
    Versioned {
        schema: SCHEMA_VERSION,
        body,
    }
}

/// Writes text to stdout and flushes it. A broken pipe, as after `| head`, is not an error.
pub fn print_stdout(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Writes a line to stderr, with control characters escaped. Unlike `eprintln!`, it does not panic if stderr is closed.
pub fn print_stderr(line: &str) {
    let _ = writeln!(io::stderr(), "{}", escape_control_characters(line));
}

/// Escapes control characters other than newline and tab, so that text from a file or from another host cannot send
/// escape sequences to the terminal.
pub fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Formats rows as left-aligned columns that are two spaces apart.
pub fn format_table<const N: usize>(rows: &[[String; N]]) -> String {
    let mut widths = [0; N];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.len().max(*width);
        }
    }

    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            line += &format!("{cell:width$}  ");
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}
