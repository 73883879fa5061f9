use std::io::BufReader;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn samples() -> Vec<(&'static str, &'static str)> {
    include_str!("../../tests/log-lines.txt")
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .collect()
}

fn scan(log: impl BufRead) -> Diagnosis {
    let mut scanner = Scanner::new().unwrap();
    scanner.read(log).unwrap();
    assert!(scanner.piece.capacity() <= 4 * PIECE);
    scanner.finish()
}

fn counts(diagnosis: &Diagnosis) -> Vec<(&str, u64)> {
    diagnosis
        .messages
        .iter()
        .map(|group| (group.signature.id.as_str(), group.seen.count))
        .collect()
}

#[test]
fn each_signature_takes_its_line_and_names_checks_that_exist() {
    let signatures = signatures::all().unwrap();
    assert_eq!(signatures.len(), samples().len());
    for (signature, (id, line)) in signatures.iter().zip(samples()) {
        assert_eq!(
            (signature.id.as_str(), counts(&scan(line.as_bytes()))),
            (id, vec![(id, 1)])
        );
        assert!(
            signature
                .checks
                .iter()
                .all(|id| crate::checks::all().any(|check| check.id == id)),
            "{id}"
        );
    }
}

#[test]
fn repeats_are_grouped_and_unknown_errors_are_counted() {
    let log = "parsed scheme: x\nE0102 15:04:05.1 1 a.go:1] new\nlost leader\nI0102 15:04:05.1 fine\nlost leader";
    let diagnosis = scan(log.as_bytes());
    assert_eq!(counts(&diagnosis), [("etcd.elections", 2), ("api.balancer", 1)]);
    let Seen {
        first_line, last_line, ..
    } = diagnosis.messages[0].seen;
    assert_eq!((first_line, last_line, diagnosis.lines), (3, 5, 5));
    assert_eq!(
        (diagnosis.unknown_errors.count, diagnosis.unknown_errors.first_line),
        (1, 2)
    );
}

#[test]
fn a_crash_is_never_passed_over() {
    let log = "{\"level\":\"panic\"}\npanic: freepages\nflag provided but not defined: -x\nerror execution phase a\n{\"err\":\"b\"}";
    assert_eq!(scan(log.as_bytes()).unknown_errors.count, 5);
}

#[test]
fn a_line_that_was_cut_off_or_saved_as_utf_16_is_known() {
    let line =
        "déc. 25 19:48:01 w1 kubelet[8]: E1225 19:48:01.1 8 c.go:1] Operation cannot be fulfilled on leases.coo>\r\n";
    let wide: Vec<_> = line.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for log in [line.as_bytes(), &wide] {
        assert_eq!(counts(&scan(log)), [("identity.shared-lease", 1)]);
    }
}

#[test]
fn line_ends_and_no_break_spaces_change_nothing() {
    let log = "lost leader\nparsed scheme: x\nlost leader\n";
    for (old, new) in [
        ("\n", "\r"),
        ("\n", "\r\n"),
        ("\n", "\r\r\n"),
        ("\n", "\r\0\n\0"),
        (" ", "\u{a0}"),
    ] {
        let diagnosis = scan(BufReader::with_capacity(1, log.replace(old, new).as_bytes()));
        assert_eq!(
            counts(&diagnosis),
            [("etcd.elections", 2), ("api.balancer", 1)],
            "{new:?}"
        );
        assert_eq!(diagnosis.lines, 3, "{new:?}");
    }
}

#[test]
fn only_the_recent_lines_of_the_control_planes_pods_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let log = "2020-01-02T11:59:59.5+02:00 stderr F lost leader\n2020-01-02T10:00:01.123456789Z stderr F lost leader\n";
    for path in [
        "kube-system_etcd-cp1_1/etcd/0.log.20200102-100000",
        "kube-system_etcd-cp1_1/etcd/1.log",
        "kube-system_etcd-backup_2/backup/0.log",
        "shop_etcd-0_3/etcd/0.log",
    ] {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, log).unwrap();
    }
    let mut scanner = Scanner::new().unwrap();
    pod_logs::read(
        &mut scanner,
        folder.path(),
        humantime::parse_rfc3339("2020-01-02T10:00:00Z").unwrap(),
    )
    .unwrap();
    assert_eq!(counts(&scanner.finish()), [("etcd.elections", 2)]);
}

#[test]
fn no_secret_is_shown() {
    for secret in [
        "abcdef.0123456789abcdef",
        "http://me:hunter2@proxy:3128",
        "password=hunter2",
        "EnvVar{Name:PW,Value:hunter2}",
        "--certificate-key hunter2",
        "\"token\":\"hunter2\"",
    ] {
        let line = format!("Dec 25 19:48:01 w1 etcd[1]: lost leader {secret} {}", "x ".repeat(500));
        let example = scan(line.as_bytes()).messages.remove(0).seen.example;
        assert!(example.starts_with("(hidden"), "{example}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), cases: 64, ..Default::default() })]

    #[test]
    fn nothing_around_a_message_hides_it(
        (id, line) in prop::sample::select(samples()),
        noise in prop::collection::vec(14u8..=255, 0..200),
        padding in prop_oneof![0..9usize, PIECE - 500..PIECE + 100, 5 * PIECE..6 * PIECE],
        buffer in 1..9000usize,
    ) {
        let one = [&vec![b'.'; padding], &noise[..], line.as_bytes(), &noise, b"\n"].concat();
        let diagnosis = scan(BufReader::with_capacity(buffer, &one.repeat(2)[..]));
        prop_assert_eq!((counts(&diagnosis), diagnosis.lines), (vec![(id, 2)], 2));
        prop_assert!(diagnosis.messages[0].seen.example.chars().count() <= EXAMPLE_CHARACTERS);
    }
}
