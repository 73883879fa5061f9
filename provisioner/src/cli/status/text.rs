//! Formats the result of `joinwright status` for a terminal: a table of the nodes, and then each problem.

use joinwright_common::output::format_table;
use joinwright_common::report_text::Style;
use joinwright_model::join;

use super::node_status::{BundleState, NodeStatus};
use super::problems::SharedProblem;
use crate::node_list;

const MAX_EVIDENCE_LINES: usize = 3;
/// Lines are not wrapped or coloured.
pub const STYLE: Style = Style {
    width: None,
    colour: false,
};

/// Formats the whole result.
pub fn format_status(statuses: &[NodeStatus], problems: &[SharedProblem]) -> String {
    let mut rows = vec![
        [
            "NODE",
            "ADDRESS",
            "ROLES",
            "PHASE",
            "STATUS",
            "BUNDLE",
            "IN-EFFECT",
            "CHECKED",
        ]
        .map(String::from),
    ];
    rows.extend(statuses.iter().map(table_row));

    let mut text = format_table(&rows);
    for problem in problems {
        text += "\n";
        text += &format_problem(problem);
    }
    text
}

fn table_row(node: &NodeStatus) -> [String; 8] {
    let phase = match &node.report {
        Some(report) => report.phase.to_string(),
        None => "-".to_owned(),
    };
    [
        node.name.to_string(),
        node.address.to_string(),
        join(node.roles.iter(), ","),
        phase,
        node.status.as_str().to_owned(),
        node.bundle.map_or("-", BundleState::as_str).to_owned(),
        node.in_effect
            .map_or("-", |in_effect| if in_effect { "yes" } else { "no" })
            .to_owned(),
        format_report_age(node),
    ]
}

fn format_report_age(node: &NodeStatus) -> String {
    let Some(age) = node.age_seconds else {
        return "-".to_owned();
    };
    match node.slow_checks_age_seconds {
        Some(slow_age) if slow_age > age => format!("{age} s ago (slow checks: {slow_age} s)"),
        _ => format!("{age} s ago"),
    }
}

/// Formats one problem, with the nodes that have it.
pub fn format_problem(SharedProblem { finding, nodes }: &SharedProblem) -> String {
    let mut text = format!(
        "{} {} on {}\n",
        finding.status.as_str().to_uppercase(),
        finding.id.escape_debug(),
        node_list::abbreviate(nodes.iter())
    );
    text += &STYLE.paragraph("  ", &finding.summary);
    for evidence in finding.evidence.iter().take(MAX_EVIDENCE_LINES) {
        // The evidence comes from the first node only.
        text += &STYLE.paragraph("  - ", &format!("{}: {evidence}", nodes[0]));
    }
    if let Some(advice) = &finding.advice {
        text += &STYLE.advice("  ", advice);
    }
    text
}

#[cfg(test)]
mod tests {
    use joinwright_model::numbered_steps;
    use joinwright_model::report::{Finding, Status};

    use super::*;

    #[test]
    fn each_step_of_the_advice_gets_a_line_and_other_text_stays_on_one() {
        let problem = SharedProblem {
            finding: Finding {
                id: "node.joined".to_owned(),
                status: Status::Fail,
                summary: "first\nsecond".to_owned(),
                evidence: vec!["third\nfourth".to_owned()],
                advice: Some(numbered_steps("To fix it:", ["On w1, run `a`.", "On cp1, run `b`."])),
            },
            nodes: vec!["w1".parse().unwrap(), "w2".parse().unwrap()],
        };
        let expected = [
            "FAIL node.joined on w1, w2",
            r"  first\nsecond",
            r"  - w1: third\nfourth",
            "  > To fix it:",
            "    1. On w1, run `a`.",
            "    2. On cp1, run `b`.",
        ];
        assert_eq!(format_problem(&problem).lines().collect::<Vec<_>>(), expected);
    }
}
