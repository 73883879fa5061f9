//! Tests that the files which are generated from the code are up to date.
//!
//! `JOINWRIGHT_WRITE_DOCS=1 cargo test --workspace --test docs` writes them.

use std::fmt::Write;

use joinwright_model::ports;

/// The column at which paragraphs are wrapped.
const PAGE_WIDTH: usize = 120;

/// Asserts that the text after the line "The rest is generated" in `page` equals `generated`. If
/// `JOINWRIGHT_WRITE_DOCS` is set, it updates the page instead. `page` is relative to the repository's root.
#[track_caller]
fn assert_up_to_date(page: &str, generated: &str) {
    let path = format!("{}/../{page}", env!("CARGO_MANIFEST_DIR"));
    let old = std::fs::read_to_string(&path).unwrap();
    let marker = old.lines().find(|line| line.contains("The rest is generated")).unwrap();
    let (introduction, _) = old.split_once(marker).unwrap();
    let new = format!("{introduction}{marker}\n\n{generated}");
    if std::env::var_os("JOINWRIGHT_WRITE_DOCS").is_some() {
        std::fs::write(path, new).unwrap();
    } else {
        assert!(
            old == new,
            "{page} is out of date: run this test with JOINWRIGHT_WRITE_DOCS=1"
        );
    }
}

#[test]
fn the_page_of_checks_is_what_explain_says() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_joinwright-agent"))
        .args(["explain", "-o", "json"])
        .output();
    let explained: serde_json::Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let checks = explained["checks"].as_array().unwrap();

    let mut index = "| Check | Passes when |\n|---|---|\n".to_owned();
    let mut sections = String::new();
    for check in checks {
        // `mend` is the JSON field that says how to fix a failure.
        let [id, title, why, fix, when_it_runs] =
            ["id", "title", "why", "mend", "runs"].map(|key| check[key].as_str().unwrap());
        let anchor = id.replace('.', "");
        writeln!(index, "| [{id}](#{anchor}) | {title} |").unwrap();
        let paragraphs = format!("{title}. This check runs {when_it_runs}.\n\n{why}\n\n**To fix:** {fix}");
        let options = textwrap::Options::new(PAGE_WIDTH)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        writeln!(sections, "\n## {id}\n\n{}", textwrap::fill(&paragraphs, options)).unwrap();
    }
    assert_up_to_date("docs/checks.md", &(index + &sections));

    let ids = checks
        .iter()
        .map(|check| format!("{}\n", check["id"].as_str().unwrap()));
    assert_up_to_date("model/src/check-ids.txt", &ids.collect::<String>());
}

#[test]
fn the_page_of_ports_is_the_port_table() {
    let mut table = "| Port | For | On | From | When |\n|---|---|---|---|---|\n".to_owned();
    for port in ports::PORT_TABLE {
        let listeners = port.listeners.describe();
        let clients = port.clients.describe();
        let condition = port.condition.describe();
        writeln!(
            table,
            "| {} | {} | {listeners} | {clients} | {condition} |",
            port.traffic, port.purpose
        )
        .unwrap();
    }
    assert_up_to_date("docs/ports.md", &table);
}
