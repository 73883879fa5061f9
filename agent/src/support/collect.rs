//! Reads one item of a support bundle, within the limits on time and size, and hides its secrets.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use joinwright_common::x509::format_timestamp;
use serde_json::Value as Json;

use super::items::Source;
use super::redact::Redactor;
use crate::host::exec;
use crate::kube::json::to_yaml;
use crate::kube::kubeadm::parse_config_documents;
use crate::logs::journal;

/// How much of a config or of a program's output is read.
const MAX_BYTES: usize = 2 << 20;
/// How much of a log's end is read.
const MAX_LOG_BYTES: usize = 512 << 10;
const JOURNAL_LINES_FLAG: &str = "--lines=3000";

pub struct Collected {
    pub text: String,
    /// Why `text` is empty or incomplete.
    pub gap: Option<String>,
}

impl Collected {
    fn whole(text: String) -> Self {
        Self { text, gap: None }
    }

    pub fn missing(reason: impl ToString) -> Self {
        Self {
            text: String::new(),
            gap: Some(reason.to_string()),
        }
    }
}

/// Reads `source`. A program is killed at `deadline`.
pub fn read(source: &Source, redactor: &Redactor, deadline: Instant) -> Collected {
    let result = match source {
        Source::Command(program, arguments) => run_command(program, arguments, redactor, deadline),
        Source::Config(path) => read_config(path, redactor).map(Collected::whole),
        Source::Journal(filter) => Ok(read_journal(filter, redactor)),
        Source::LeftOut(reason) => Ok(Collected::missing(reason)),
        Source::ContainerLog(path) => read_container_log(path, redactor).map(Collected::whole),
    };
    result.unwrap_or_else(|error| Collected::missing(format!("{error:#}")))
}

/// The exit code is ignored: the output of a program that fails is what a helper wants to see.
fn run_command(program: &str, arguments: &str, redactor: &Redactor, deadline: Instant) -> Result<Collected> {
    let mut output = String::new();
    let mut gap = None;
    let arguments: Vec<_> = arguments.split_whitespace().collect();
    let has_succeeded = exec::run_streaming(program, &arguments, deadline, |line| {
        if gap.is_none() && output.len() + line.len() < MAX_BYTES {
            output.extend([line, "\n"]);
        } else {
            gap.get_or_insert_with(|| "only its start is included".to_owned());
        }
    })?;
    if has_succeeded.is_none() {
        gap = Some("the program did not finish in time".to_owned());
    }
    let text = match serde_json::from_str(&output) {
        Ok(json @ Json::Object(_)) => format_json(json, redactor)?,
        _ => redactor.log(output.lines().map(|line| ("", line))),
    };
    Ok(Collected { text, gap })
}

fn format_json(mut json: Json, redactor: &Redactor) -> Result<String> {
    redactor.document(&mut json);
    Ok(serde_json::to_string_pretty(&json)? + "\n")
}

/// YAML and JSON are parsed, because only their structure shows where a value ends and what it belongs to.
fn read_config(path: &Path, redactor: &Redactor) -> Result<String> {
    let mut content = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut content)?;
    ensure!(content.len() <= MAX_BYTES, "it is too large");
    let extension = path.extension().unwrap_or_default();
    if extension == "json" || extension == "conflist" || path.starts_with("/etc/cni") {
        return format_json(
            serde_json::from_slice(&content).ok().context("it is not valid JSON")?,
            redactor,
        );
    }
    if extension == "yaml" {
        let mut texts = Vec::new();
        for mut document in parse_config_documents("it", &content)? {
            redactor.document(&mut document);
            texts.push(to_yaml(&document));
        }
        return Ok(texts.join("---\n"));
    }
    redactor.config(&content).context("it is binary, or has a private key")
}

/// Earlier boots count too, because the host may have been rebooted since the fault.
fn read_journal(filter: &str, redactor: &Redactor) -> Collected {
    let mut entries = VecDeque::new();
    let mut bytes = 0;
    let result = journal::read_matching("this unit", &[filter, JOURNAL_LINES_FLAG], |entry| {
        bytes += entry.message.len();
        entries.push_back((format_timestamp(entry.time.into()) + " ", entry.message));
        while bytes > MAX_LOG_BYTES
            && let Some((_, oldest)) = entries.pop_front()
        {
            bytes -= oldest.len();
        }
    });
    let lines = entries
        .iter()
        .flat_map(|(time, message)| message.lines().map(|line| (time.as_str(), line)));
    Collected {
        text: redactor.log(lines.skip_while(|(_, line)| line.starts_with(char::is_whitespace))),
        gap: result.err().map(|error| format!("{error:#}")),
    }
}

fn read_container_log(path: &Path, redactor: &Redactor) -> Result<String> {
    let mut file = File::open(path)?;
    let start = file.metadata()?.len().saturating_sub(MAX_LOG_BYTES as u64);
    file.seek(SeekFrom::Start(start))?;
    let mut tail = Vec::new();
    file.take(MAX_LOG_BYTES as u64).read_to_end(&mut tail)?;
    let is_cut = start > 0;
    Ok(redactor.log(split_container_log(&String::from_utf8_lossy(&tail), is_cut)))
}

/// Returns the time and the text of each line `TIME STREAM TAG TEXT`.
///
/// The runtime splits a long line into parts, all but the last with the tag `P`. Only the first part is kept, because
/// the others lack the start that shows what they are. The same goes for the first lines of a log that `is_cut`.
fn split_container_log(log: &str, is_cut: bool) -> Vec<(&str, &str)> {
    let mut lines = Vec::new();
    let mut is_continuation = is_cut;
    for line in log.lines().skip(usize::from(is_cut)) {
        let [time, _, tag, text] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let continues_lost_line = is_cut && lines.is_empty() && text.starts_with(char::is_whitespace);
        if !is_continuation && !continues_lost_line {
            // The last word of a part may be half a secret.
            let whole_words = text.rsplit_once(' ').map_or("", |(start, _)| start);
            lines.push((&line[..=time.len()], if tag == "P" { whole_words } else { text }));
        }
        is_continuation = tag == "P";
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_a_line_whose_start_is_missing_is_dropped() {
        let log =
            "dout P cut\nt1 stdout F rest\nt2 stdout F \tindented\nt3 stdout P long li\nt4 stdout F ne\nt5 stdout F ok";
        assert_eq!(split_container_log(log, true), [("t3 ", "long"), ("t5 ", "ok")]);
        assert_eq!(split_container_log("t1 stderr F \tfirst", false), [("t1 ", "\tfirst")]);
    }
}
