//! The command `explain`, which lists the checks, or says why a check exists and how to fix a failure.

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{OutputArgs, format_table, with_schema_version};
use joinwright_common::report_text::Style;
use joinwright_model::join;
use serde_json::{Value, json};

use crate::checks::{self, Check, Selector};

#[derive(clap::Args)]
pub struct Arguments {
    /// A check's id, or a family of checks such as etcd [default: list all checks]
    id: Option<Selector>,
    #[command(flatten)]
    pub output: OutputArgs,
}

/// Prints the selected checks in full, or a table of all checks if none is selected.
pub fn run(arguments: &Arguments) -> Result<Exit> {
    let selected: Vec<_> = checks::all()
        .filter(|check| arguments.id.is_none_or(|selector| selector.matches(check)))
        .collect();

    let json_checks: Vec<_> = selected.iter().copied().map(to_json).collect();
    let json = with_schema_version(json!({ "checks": json_checks }));
    arguments.output.print_result(&json, || match arguments.id {
        Some(_) => join(selected.iter().copied().map(format_in_full), "\n"),
        None => format_titles(&selected),
    })?;
    Ok(Exit::Success)
}

fn to_json(check: &Check) -> Value {
    json!({
        "id": check.id,
        "title": check.title,
        "why": check.why,
        // The fix is under the key `mend`, because scripts rely on that name.
        "mend": check.fix,
        "runs": describe_when_it_runs(check),
    })
}

fn format_titles(checks: &[&Check]) -> String {
    let rows: Vec<_> = checks
        .iter()
        .map(|check| [check.id.to_owned(), check.title.to_owned()])
        .collect();
    format_table(&rows)
}

fn format_in_full(check: &Check) -> String {
    let style = Style::for_stdout();
    let no_label = "";
    let mut text = style.paragraph(no_label, &format!("{}: {}", check.id, check.title));
    text += "\n";
    text += &style.paragraph("Why:  ", check.why);
    // The fix may be a numbered list, whose steps each keep their own line.
    for (index, line) in check.fix.lines().enumerate() {
        let label = if index == 0 { "Fix:  " } else { "      " };
        text += &style.paragraph(label, line);
    }
    text += &style.paragraph("Runs: ", &describe_when_it_runs(check));
    text
}

/// Returns a phrase that completes "This check runs ...".
fn describe_when_it_runs(check: &Check) -> String {
    if check.preconditions.is_empty() {
        return "on every host".to_owned();
    }
    let phrases = check.preconditions.iter().map(|precondition| precondition.describe());
    join(phrases, ", ")
}
