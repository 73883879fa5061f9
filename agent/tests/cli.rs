//! The agent's command line, as far as it needs no lab. Nothing here sends a packet or changes the machine.

use assert_cmd::Command;
use serde_json::Value;

/// Runs with this exit code, and returns stdout and stderr.
#[track_caller]
fn run(arguments: &str, code: i32) -> (String, String) {
    let ran = Command::new(env!("CARGO_BIN_EXE_joinwright-agent"))
        .args(arguments.split(' '))
        .assert()
        .code(code);
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    (text(&ran.get_output().stdout), text(&ran.get_output().stderr))
}

#[test]
fn bad_usage_is_named() {
    for (arguments, message) in [
        ("check --only kernel.ip_forwrad", "Did you mean `kernel.ip-forward`?"),
        ("explain swap", "Did you mean `kernel.swap`?"),
        ("check --skip nothing-like-it", "`joinwright-agent explain` lists them"),
        ("check --only host --skip host", "leave no check"),
        ("check --wait soon", "90s or 5m"),
        ("check --phase during", "pre-join, post-join"),
        ("check --bundle . --role worker", "cannot be used with"),
        ("check --bundle src", "there is no node.json"),
    ] {
        let (stdout, stderr) = run(arguments, 2);
        assert!(stdout.is_empty() && stderr.contains(message), "{arguments}: {stderr}");
    }
}

#[test]
fn an_error_is_json_too() {
    let result: Value = serde_json::from_str(&run("check --bundle src -o json", 2).0).unwrap();
    assert!(result["schema"] == 1 && result["error"].is_string(), "{result}");
}

#[test]
fn only_and_skip_take_ids_and_families() {
    let (stdout, _) = run(
        "check --role worker --only host.memory,peer --skip peer.mtu --only host.cpus -o json",
        0,
    );
    let report: Value = serde_json::from_str(&stdout).unwrap();
    let ids: Vec<_> = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| &finding["id"])
        .collect();
    assert_eq!(
        ids,
        [
            "host.cpus",
            "host.memory",
            "peer.agents",
            "peer.paths",
            "peer.unique",
            "peer.clock",
            "peer.settings"
        ]
    );
    assert_eq!((&report["schema"], &report["status"]), (&1.into(), &"pass".into()));
}

#[test]
fn text_in_a_pipe_has_no_colour() {
    let (stdout, _) = run("check --only host.cpus -v", 0);
    assert!(
        stdout.starts_with("PASS host.cpus\n") && stdout.ends_with(": 1 passed\n"),
        "{stdout}"
    );
}

#[test]
fn explain_says_why_and_how() {
    let (stdout, _) = run("explain kernel.swap", 0);
    assert!(
        stdout.contains("Why:  kubeadm only warns") && stdout.contains("Mend: `apply`"),
        "{stdout}"
    );
}

#[test]
fn a_log_is_diagnosed_from_a_file_a_pipe_or_gzip() {
    let (text, _) = run("diagnose tests/log-lines.txt --no-check", 3);
    assert!(
        text.starts_with("LIKELY etcd.listens-on-a-name\n") && text.contains("--only etcd.config`"),
        "{text}"
    );

    let line = b"I0102 15:04:05.1 1 client.go:360] parsed scheme: \"passthrough\" \xff\n".repeat(3);
    let packed = Command::new("gzip").write_stdin(line.clone()).output().unwrap().stdout;
    for log in [line, packed] {
        let mut agent = Command::new(env!("CARGO_BIN_EXE_joinwright-agent"));
        let ran = agent.args(["diagnose", "-o", "json"]).write_stdin(log).assert().code(0);
        let message = &serde_json::from_slice::<Value>(&ran.get_output().stdout).unwrap()["messages"][0];
        assert!(
            message["id"] == "api.balancer" && message["verdict"] == "harmless" && message["count"] == 3,
            "{message}"
        );
    }
    assert!(run("diagnose src", 2).1.contains("cannot read src"));
    assert!(run("diagnose /dev/null", 3).1.contains("the log is empty"));
}

fn diagnose(log: Vec<u8>) -> assert_cmd::assert::Assert {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    Command::new(env!("CARGO_BIN_EXE_joinwright-agent"))
        .args(["diagnose", "--no-check"])
        .arg(file.path())
        .assert()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    Command::new("gzip")
        .write_stdin(bytes)
        .assert()
        .success()
        .get_output()
        .stdout
        .clone()
}

#[test]
fn a_log_that_is_not_text_is_refused() {
    let log = include_bytes!("log-lines.txt");
    let junk = gzip(log).split_off(100);
    let program = std::fs::read("/bin/sh").unwrap();
    // One line of a log, as xz and bzip2 pack it.
    let xz = hex::decode(
        "fd377a585a000004e6d6b4460200210116000000742fe5a301000b6c6f7374206c6561\
         6465720a00bfee62c502326c240001240ca618d8d81fb6f37d010000000004595a",
    )
    .unwrap();
    let bzip2 = hex::decode(
        "425a6839314159265359d92aab74000003d1800010400026049c00\
         2000310030201a7a81d880296f78bb9229c28486c9555ba0",
    )
    .unwrap();
    for bytes in [xz, bzip2, gzip(&junk), junk, program] {
        let ran = diagnose(bytes).code(2);
        assert!(
            String::from_utf8_lossy(&ran.get_output().stderr).contains("it is not text"),
            "{ran}"
        );
    }
}

#[test]
fn a_damaged_log_is_still_text() {
    let log = "янв 02 15:04:05 cp1 etcd[1]: \x1b[31mlost leader\x1b[0m\n".repeat(3);
    let truncated_under_its_writer = [&[0; 9000], log.as_bytes()].concat();
    let utf_16 = log.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut cut_off = gzip(log.as_bytes());
    cut_off.truncate(cut_off.len() - 4);
    for bytes in [truncated_under_its_writer, utf_16, cut_off] {
        let ran = diagnose(bytes).code(3);
        assert!(
            String::from_utf8_lossy(&ran.get_output().stdout).contains("3 times"),
            "{ran}"
        );
    }
}
