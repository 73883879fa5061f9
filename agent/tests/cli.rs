//! Tests of the agent's `check` and `explain` commands. Nothing here sends a packet or changes the machine.

use assert_cmd::Command;
use serde_json::Value as Json;

const SUCCESS: i32 = 0;
const USAGE_ERROR: i32 = 2;

struct Printed {
    stdout: String,
    stderr: String,
}

/// Runs the agent with space-separated `arguments`, asserts its exit code, and returns what it printed.
#[track_caller]
fn run_agent(arguments: &str, exit_code: i32) -> Printed {
    let result = Command::new(env!("CARGO_BIN_EXE_joinwright-agent"))
        .args(arguments.split(' '))
        .assert()
        .code(exit_code);
    let output = result.get_output();
    Printed {
        stdout: String::from_utf8(output.stdout.clone()).unwrap(),
        stderr: String::from_utf8(output.stderr.clone()).unwrap(),
    }
}

#[test]
fn a_usage_error_says_what_is_wrong() {
    for (arguments, message) in [
        ("check --only kernel.ip_forwrad", "Did you mean `kernel.ip-forward`?"),
        ("explain swap", "Did you mean `kernel.swap`?"),
        ("check --skip nothing-like-it", "`joinwright-agent explain` lists them"),
        ("check --only host --skip host", "leave no check"),
        ("check --wait soon", "90s or 5m"),
        ("check --phase during", "pre-join, post-join"),
        ("check --bundle . --role worker", "cannot be used with"),
        // The folder src exists, but is not a bundle (a node's rendered files, with their manifest node.json).
        ("check --bundle src", "there is no node.json"),
    ] {
        let Printed { stdout, stderr } = run_agent(arguments, USAGE_ERROR);
        assert!(stdout.is_empty(), "{arguments}: {stdout}");
        assert!(stderr.contains(message), "{arguments}: {stderr}");
    }
}

#[test]
fn with_json_output_an_error_is_json_too() {
    let stdout = run_agent("check --bundle src -o json", USAGE_ERROR).stdout;
    let result: Json = serde_json::from_str(&stdout).unwrap();
    assert_eq!(result["schema"], 1);
    assert!(result["error"].is_string(), "{result}");
}

/// A family is the part of a check's id before the dot, such as `peer`.
#[test]
fn only_and_skip_take_ids_and_families() {
    let arguments = "check --role worker --only host.memory,peer --skip peer.mtu --only host.cpus -o json";
    let report: Json = serde_json::from_str(&run_agent(arguments, SUCCESS).stdout).unwrap();

    let findings = report["findings"].as_array().unwrap();
    let ids: Vec<_> = findings.iter().map(|finding| &finding["id"]).collect();
    let expected_ids = [
        "host.cpus",
        "host.memory",
        "peer.agents",
        "peer.paths",
        "peer.unique",
        "peer.clock",
        "peer.settings",
    ];
    assert_eq!(ids, expected_ids);
    assert_eq!(report["schema"], 1);
    assert_eq!(report["status"], "pass");
}

#[test]
fn text_in_a_pipe_has_no_colour() {
    let stdout = run_agent("check --only host.cpus -v", SUCCESS).stdout;
    assert!(stdout.starts_with("PASS host.cpus\n"), "{stdout}");
    assert!(stdout.ends_with(": 1 passed\n"), "{stdout}");
}

#[test]
fn explain_says_why_a_check_matters_and_how_to_fix_it() {
    let stdout = run_agent("explain kernel.swap", SUCCESS).stdout;
    assert!(stdout.contains("Why:  kubeadm only warns"), "{stdout}");
    assert!(stdout.contains("Fix:  `apply`"), "{stdout}");
}
