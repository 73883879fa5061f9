//! Formats a report of the checks for a person to read, with line wrapping and colour on a terminal.

use std::cmp::Reverse;
use std::io::IsTerminal;

use joinwright_model::join;
use joinwright_model::report::{Finding, Report, Status, WAIVED_PREFIX};

use crate::output::escape_control_characters;

/// How many lines of a finding's evidence are shown without `-v`.
const MAX_EVIDENCE_LINES: usize = 8;

/// The limits on the column at which lines are wrapped, whatever the terminal's width is.
const MIN_WIDTH: usize = 40;
const MAX_WIDTH: usize = 120;

/// How text is formatted for one output stream.
#[derive(Clone, Copy)]
pub struct Style {
    /// The column at which lines are wrapped. If it is `None` they are not wrapped, so that grep sees whole lines.
    pub width: Option<usize>,
    pub colour: bool,
}

impl Style {
    /// Returns the style for stdout, which depends on whether that is a terminal.
    pub fn for_stdout() -> Self {
        Self::for_stream(std::io::stdout().is_terminal())
    }

    /// Returns the style for stderr, which depends on whether that is a terminal.
    pub fn for_stderr() -> Self {
        Self::for_stream(std::io::stderr().is_terminal())
    }

    fn for_stream(is_terminal: bool) -> Self {
        if !is_terminal {
            return Self {
                width: None,
                colour: false,
            };
        }

        let is_colour_disabled = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self {
            width: Some(textwrap::termwidth().clamp(MIN_WIDTH, MAX_WIDTH)),
            colour: !is_colour_disabled,
        }
    }

    /// Formats `text` as one paragraph that starts with `prefix`. Wrapped lines are indented by the prefix's width.
    ///
    /// Words are never broken, so that paths and commands can be copied. Line breaks in `text` are escaped.
    pub fn paragraph(self, prefix: &str, text: &str) -> String {
        let text = escape_control_characters(text).replace('\n', "\\n");
        let indent = " ".repeat(prefix.len());
        let options = textwrap::Options::new(self.width.unwrap_or(usize::MAX))
            .initial_indent(prefix)
            .subsequent_indent(&indent)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::fill(&text, options) + "\n"
    }

    /// Formats advice after a `>`. The steps of a numbered list each keep a line of their own.
    pub fn advice(self, indent: &str, advice: &str) -> String {
        let mut text = String::new();
        for (index, line) in advice.lines().enumerate() {
            let marker = if index == 0 { "> " } else { "  " };
            text += &self.paragraph(&format!("{indent}{marker}"), line);
        }
        text
    }

    fn format_status(self, status: Status) -> String {
        let label = status.as_str().to_uppercase();
        if !self.colour {
            return label;
        }

        let ansi_code = match status {
            Status::Fail => "1;31",    // Bold red.
            Status::Unknown => "1;35", // Bold magenta.
            Status::Warn => "1;33",    // Bold yellow.
            Status::Pass => "32",      // Green.
            Status::Skip => "2",       // Dim.
        };
        format!("\x1b[{ansi_code}m{label}\x1b[0m")
    }

    fn format_finding(self, finding: &Finding, verbose: bool) -> String {
        let mut text = format!("{} {}\n", self.format_status(finding.status), finding.id);
        text += &self.paragraph("  ", &finding.summary);

        let limit = if verbose { usize::MAX } else { MAX_EVIDENCE_LINES };
        for line in finding.evidence.iter().take(limit) {
            text += &self.paragraph("  - ", line);
        }
        if finding.evidence.len() > limit {
            text += &format!("  - and {} more, which -v lists\n", finding.evidence.len() - limit);
        }

        if let Some(advice) = &finding.advice {
            text += &self.advice("  ", advice);
        }
        text
    }
}

/// Formats a node's report: its findings, and then the command that explains the most severe one.
pub fn format_report(report: &Report, verbose: bool, style: Style) -> String {
    let title = format!("{}, {}", report.node, report.phase);
    let mut text = format_findings(report, &title, verbose, style);

    if report.status > Status::Pass
        && let Some(worst) = report.findings.iter().find(|finding| finding.status == report.status)
    {
        let hint = format!("For details, run `joinwright-agent explain {}`.", worst.id);
        text += &style.paragraph("", &hint);
    }
    text
}

/// Formats the findings, the most severe first, and then a line with `title` and the count for each status.
///
/// Without `verbose`, passed and skipped findings are only counted. A problem that the user has waived (chosen to
/// accept) is always shown.
pub fn format_findings(report: &Report, title: &str, verbose: bool, style: Style) -> String {
    let mut shown: Vec<_> = report
        .findings
        .iter()
        .filter(|finding| verbose || finding.status > Status::Pass || finding.summary.starts_with(WAIVED_PREFIX))
        .collect();
    shown.sort_by_key(|finding| Reverse(finding.status));

    let mut text = String::new();
    for finding in shown {
        text += &style.format_finding(finding, verbose);
        text.push('\n');
    }
    text + &style.paragraph("", &format!("{title}: {}", format_counts(&report.findings)))
}

/// Formats how many findings have each status, as in "1 failed, 20 passed".
fn format_counts(findings: &[Finding]) -> String {
    let mut counts = Vec::new();
    for (status, label) in [
        (Status::Fail, "failed"),
        (Status::Unknown, "unknown"),
        (Status::Warn, "warned"),
        (Status::Pass, "passed"),
        (Status::Skip, "skipped"),
    ] {
        let count = findings.iter().filter(|finding| finding.status == status).count();
        if count > 0 {
            counts.push(format!("{count} {label}"));
        }
    }
    join(counts, ", ")
}

#[cfg(test)]
mod tests {
    use joinwright_model::report::Phase;

    use super::*;

    fn finding(id: &str, status: Status, summary: &str) -> Finding {
        Finding {
            id: id.into(),
            status,
            summary: summary.into(),
            evidence: vec!["/etc/sysctl.d/99-zz-hardening.conf:4 sets it \x1b[2J".into()],
            advice: (status > Status::Pass).then(|| "Fix it.".into()),
        }
    }

    fn sample_report() -> Report {
        let findings = vec![
            finding("a.fine", Status::Pass, "good"),
            finding("a.odd", Status::Warn, "odd"),
            finding("b.bad", Status::Fail, "bad\nFAIL x"),
        ];
        Report::new("w1".into(), Phase::PreJoin, findings)
    }

    #[test]
    fn failures_come_first_and_passes_are_only_counted() {
        let style = Style {
            width: Some(44),
            colour: false,
        };
        let text = format_report(&sample_report(), false, style);

        let expected_start = r"FAIL b.bad
  bad\nFAIL x
  - /etc/sysctl.d/99-zz-hardening.conf:4
    sets it \u{1b}[2J
  > Fix it.

WARN a.odd
";
        assert!(text.starts_with(expected_start), "{text}");
        assert!(text.contains("w1, pre-join: 1 failed, 1 warned, 1 passed\n"), "{text}");
        assert!(!text.contains("a.fine"), "{text}");
    }

    #[test]
    fn verbose_lists_passes_and_colour_marks_the_status() {
        let style = Style {
            width: None,
            colour: true,
        };
        let text = format_report(&sample_report(), true, style);
        assert!(text.contains("\x1b[32mPASS\x1b[0m a.fine\n"), "{text}");
    }
}
