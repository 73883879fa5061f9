//! The pages that are generated from the code. `JOINWRIGHT_WRITE_DOCS=1 cargo test --workspace --test docs` writes them.

use std::fmt::Write;

use joinwright_model::ports;

/// Everything after the page's marker line is generated.
#[track_caller]
fn is_current(page: &str, generated: &str) {
    let path = format!("{}/../{page}", env!("CARGO_MANIFEST_DIR"));
    let old = std::fs::read_to_string(&path).unwrap();
    let marker = old.lines().find(|line| line.contains("The rest is generated")).unwrap();
    let new = format!("{}{marker}\n\n{generated}", old.split_once(marker).unwrap().0);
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
    let explained = std::process::Command::new(env!("CARGO_BIN_EXE_joinwright-agent"))
        .args(["explain", "-o", "json"])
        .output();
    let explained: serde_json::Value = serde_json::from_slice(&explained.unwrap().stdout).unwrap();
    let (mut index, mut sections) = ("| Check | Passes when |\n|---|---|\n".to_owned(), String::new());
    for check in explained["checks"].as_array().unwrap() {
        let [id, title, why, mend, runs] =
            ["id", "title", "why", "mend", "runs"].map(|key| check[key].as_str().unwrap());
        writeln!(index, "| [{id}](#{}) | {title} |", id.replace('.', "")).unwrap();
        let paragraphs = format!("{title}. It runs {runs}.\n\n{why}\n\n**To fix:** {mend}");
        let options = textwrap::Options::new(120)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        writeln!(sections, "\n## {id}\n\n{}", textwrap::fill(&paragraphs, options)).unwrap();
    }
    is_current("docs/checks.md", &(index + &sections));
    let ids = explained["checks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|check| format!("{}\n", check["id"].as_str().unwrap()));
    is_current("model/src/check-ids.txt", &ids.collect::<String>());
}

#[test]
fn the_page_of_ports_is_the_port_table() {
    let mut table = "| Port | For | On | From | When |\n|---|---|---|---|---|\n".to_owned();
    for port in ports::TABLE {
        let (on, from, when) = (
            port.listeners.describe(),
            port.clients.describe(),
            port.condition.describe(),
        );
        writeln!(
            table,
            "| {} | {} | {on} | {from} | {when} |",
            port.traffic, port.purpose
        )
        .unwrap();
    }
    is_current("docs/ports.md", &table);
}
