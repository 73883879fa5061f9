//! A report for a person at a terminal.

use std::cmp::Reverse;
use std::io::IsTerminal;

use joinwright_model::join;
use joinwright_model::report::{Finding, Report, Status, WAIVED};

use crate::output::printable;

/// Past this, a finding's evidence waits for `-v`.
const MOST_EVIDENCE: usize = 8;

#[derive(Clone, Copy)]
pub struct Style {
    /// `None` leaves each line whole, for grep.
    pub width: Option<usize>,
    pub colour: bool,
}

impl Style {
    pub fn of_stdout() -> Self {
        Self::of(std::io::stdout().is_terminal())
    }

    pub fn of_stderr() -> Self {
        Self::of(std::io::stderr().is_terminal())
    }

    fn of(is_terminal: bool) -> Self {
        let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self {
            width: is_terminal.then(|| textwrap::termwidth().clamp(40, 120)),
            colour: is_terminal && !plain,
        }
    }

    fn label(self, status: Status) -> String {
        let code = match status {
            Status::Fail => "1;31",
            Status::Unknown => "1;35",
            Status::Warn => "1;33",
            Status::Pass => "32",
            Status::Skip => "2",
        };
        let word = status.as_str().to_uppercase();
        if self.colour {
            format!("\x1b[{code}m{word}\x1b[0m")
        } else {
            word
        }
    }

    /// One paragraph. Paths and commands are never broken, so that they can be copied.
    pub fn paragraph(self, lead: &str, text: &str) -> String {
        let (text, hang) = (printable(text).replace('\n', "\\n"), " ".repeat(lead.len()));
        let options = textwrap::Options::new(self.width.unwrap_or(usize::MAX))
            .initial_indent(lead)
            .subsequent_indent(&hang);
        textwrap::fill(
            &text,
            options
                .break_words(false)
                .word_splitter(textwrap::WordSplitter::NoHyphenation),
        ) + "\n"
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

    fn finding(self, finding: &Finding, verbose: bool) -> String {
        let mut text = format!(
            "{} {}\n{}",
            self.label(finding.status),
            finding.id,
            self.paragraph("  ", &finding.summary)
        );
        let shown = if verbose { finding.evidence.len() } else { MOST_EVIDENCE };
        text.extend(
            finding
                .evidence
                .iter()
                .take(shown)
                .map(|line| self.paragraph("  - ", line)),
        );
        if finding.evidence.len() > shown {
            text += &format!("  - and {} more, which -v lists\n", finding.evidence.len() - shown);
        }
        text.extend(finding.advice.iter().map(|advice| self.advice("  ", advice)));
        text
    }
}

/// The findings, the gravest first, and then their counts after `title`.
pub fn findings(report: &Report, title: &str, verbose: bool, style: Style) -> String {
    let is_shown = |it: &&Finding| verbose || it.status > Status::Pass || it.summary.starts_with(WAIVED);
    let mut shown: Vec<_> = report.findings.iter().filter(is_shown).collect();
    shown.sort_by_key(|finding| Reverse(finding.status));
    let text: String = shown
        .iter()
        .map(|finding| style.finding(finding, verbose) + "\n")
        .collect();
    let words = [
        (Status::Fail, "failed"),
        (Status::Unknown, "unknown"),
        (Status::Warn, "warned"),
        (Status::Pass, "passed"),
        (Status::Skip, "skipped"),
    ];
    let counts = words.iter().filter_map(|(status, word)| {
        let number = report
            .findings
            .iter()
            .filter(|finding| finding.status == *status)
            .count();
        (number > 0).then(|| format!("{number} {word}"))
    });
    text + &style.paragraph("", &format!("{title}: {}", join(counts, ", ")))
}

/// Of a node's checks.
pub fn render(report: &Report, verbose: bool, style: Style) -> String {
    let mut text = findings(report, &format!("{}, {}", report.node, report.phase), verbose, style);
    if let Some(first) = report
        .findings
        .iter()
        .find(|it| it.status == report.status && it.status > Status::Pass)
    {
        text += &style.paragraph("", &format!("`joinwright-agent explain {}` says more.", first.id));
    }
    text
}

#[cfg(test)]
mod tests {
    use joinwright_model::report::Phase;

    use super::*;

    fn report() -> Report {
        let finding = |id: &str, status, summary: &str| Finding {
            id: id.into(),
            status,
            summary: summary.into(),
            evidence: vec!["/etc/sysctl.d/99-zz-hardening.conf:4 sets it \x1b[2J".into()],
            advice: (status > Status::Pass).then(|| "Mend it.".into()),
        };
        let findings = vec![
            finding("a.fine", Status::Pass, "good"),
            finding("a.odd", Status::Warn, "odd"),
            finding("b.bad", Status::Fail, "bad\nFAIL x"),
        ];
        Report::new("w1".into(), Phase::PreJoin, findings)
    }

    #[test]
    fn failures_come_first_and_passes_are_counted() {
        let text = render(
            &report(),
            false,
            Style {
                width: Some(44),
                colour: false,
            },
        );
        let expected = "FAIL b.bad\n  bad\\nFAIL x\n  - /etc/sysctl.d/99-zz-hardening.conf:4\n    sets it \\u{1b}[2J\n  > Mend it.\n\nWARN a.odd\n";
        assert!(text.starts_with(expected), "{text}");
        assert!(
            text.contains("w1, pre-join: 1 failed, 1 warned, 1 passed\n") && !text.contains("a.fine"),
            "{text}"
        );
    }

    #[test]
    fn verbose_lists_passes_and_colour_marks_the_status() {
        assert!(
            render(
                &report(),
                true,
                Style {
                    width: None,
                    colour: true
                }
            )
            .contains("\x1b[32mPASS\x1b[0m a.fine\n")
        );
    }
}
