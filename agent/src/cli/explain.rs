use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{Output, table, versioned};
use joinwright_common::report_text::Style;
use joinwright_model::join;
use serde_json::json;

use crate::checks;
use crate::checks::{Check, Selector};

#[derive(clap::Args)]
pub struct Arguments {
    /// A check or a family [default: list them all]
    id: Option<Selector>,
    #[command(flatten)]
    pub output: Output,
}

fn runs(check: &Check) -> String {
    if check.preconditions.is_empty() {
        "on every host".to_owned()
    } else {
        join(check.preconditions.iter().map(|needs| needs.describe()), ", ")
    }
}

pub fn run(Arguments { id, output }: &Arguments) -> Result<Exit> {
    let chosen: Vec<_> = checks::all()
        .filter(|check| id.is_none_or(|id| id.picks(check)))
        .collect();
    let style = Style::of_stdout();
    let in_full = |check: &&Check| {
        let parts = [("Why:  ", check.why), ("Mend: ", check.fix), ("Runs: ", &runs(check))];
        style.paragraph("", &format!("{}: {}", check.id, check.title))
            + "\n"
            + &join(parts.map(|(lead, text)| style.paragraph(lead, text)), "")
    };
    let text = || match id {
        Some(_) => join(chosen.iter().map(in_full), "\n"),
        None => table(
            &chosen
                .iter()
                .map(|check| [check.id.to_owned(), check.title.to_owned()])
                .collect::<Vec<_>>(),
        ),
    };
    let entry = |check: &&Check| json!({"id": check.id, "title": check.title, "why": check.why, "mend": check.fix, "runs": runs(check)});
    output
        .result(
            &versioned(json!({"checks": chosen.iter().map(entry).collect::<Vec<_>>()})),
            text,
        )
        .map(|()| Exit::Fine)
}
