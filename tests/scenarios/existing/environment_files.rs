//! Compares joinwright's parser for environment files with systemd's, on generated files.

use std::collections::BTreeMap;

use joinwright_model::systemd::parse_environment_file;
use joinwright_model::text_file::TextFile;
use joinwright_tests::Lab;
use proptest::prelude::*;

use crate::helpers::generate;

/// A regular expression for a line of an environment file, valid or not.
const LINE_PATTERN: &str = concat!(
    // The start: an assignment, a comment, an invalid name, or nothing.
    r"(X[ABC]=| X[AB] = |export XA=|[#;]|1X=|X-A=|)",
    // The value: special characters, letters, quoted text and line continuations.
    r#"(["'\\ \t#$=`;]|[a-cé]{1,3}|"a b"|'c'|\\\n){0,6}"#,
    // The line ending. `\n` is listed twice to make it more likely.
    r"(\n|\n|\r\n)",
);

/// Whether the variable can come from a generated file. systemd sets others too, such as `PATH`.
fn is_generated_name(name: &str) -> bool {
    name.len() <= 3 && name.contains('X')
}

#[test]
fn environment_files_are_parsed_as_systemd_parses_them() {
    let file_strategy = prop::collection::vec(LINE_PATTERN, 1..6).prop_map(|lines| lines.concat());
    let files = generate(300, file_strategy);

    let lab = Lab::default();
    for (number, text) in files.iter().enumerate() {
        lab.write(&format!("env/{number}"), text);
    }
    let last_address_byte = 11;
    let host = lab.boot("any", last_address_byte);

    for (number, text) in files.iter().enumerate() {
        // `env -0` ends each variable with a NUL, because a value may contain a line break.
        let print_environment = format!("systemd-run -qP -p EnvironmentFile=/lab/share/env/{number} env -0");
        let environment = host.run(&print_environment).exits(0).stdout;
        let from_systemd: BTreeMap<_, _> = environment
            .split('\0')
            .filter_map(|assignment| assignment.split_once('='))
            .filter(|(name, _)| is_generated_name(name))
            .collect();

        let settings = parse_environment_file(&TextFile::new("", text));
        let from_joinwright: BTreeMap<_, _> = settings
            .iter()
            .map(|setting| (setting.key.as_str(), setting.value.as_str()))
            .filter(|(name, _)| is_generated_name(name))
            .collect();

        assert_eq!(from_joinwright, from_systemd, "{text:?}");
    }
}
