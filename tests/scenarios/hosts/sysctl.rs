//! Tests that the agent predicts which sysctl values a host has after a reboot, and after `sysctl --system`.
//!
//! Each case generates the files in the sysctl.d folders, lets the real systemd-sysctl and `sysctl --system` load them,
//! and compares the resulting values with what the agent's checks report.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use joinwright_model::report::{Report, Status};
use joinwright_tests::Lab;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const CASE_COUNT: u32 = if cfg!(feature = "full") { 2000 } else { 150 };

/// The keys that the checks read, in many spellings, and some similar keys. In these lists, an entry is repeated to
/// make it more likely.
const KEYS: &[&str] = &[
    "net.ipv4.ip_forward",
    "net.ipv4.ip_forward",
    "net/ipv4/ip_forward",
    "/net/ipv4//ip_forward",
    "net.ipv4.ip_forwar?",
    "net.ipv4.conf.all.forwarding",
    "net.ipv4.conf.default.forwarding",
    "net.ipv4.conf.*.forwarding",
    "net.ipv4.conf.eth0/7.forwarding",
    "net/ipv4/conf/eth0.7/forwarding",
    "net.ipv4.conf.eth0.7.forwarding",
    "net.ipv4.conf.e*.forwarding",
    "net.ipv4.conf.[!e]*.forwarding",
    "net.ipv4.conf.lo.forwarding",
    "net.ipv4.IP_FORWARD",
    "net.ipv6.conf.all.forwarding",
    "net.ipv6.conf.all.forwarding",
    "net/ipv6/conf/default/forwarding",
    "net.ipv6.conf.*.forwarding",
    "net.ipv?.conf.all.forwarding",
    "net.bridge.bridge-nf-call-iptables",
    "net.bridge.bridge-nf-call-*",
];
/// Values that mean on or off, and some that are invalid.
const VALUES: &[&str] = &[
    "1", "1", "1", "1", "1", "1", "0", "0", "0", "2", "0x1", "00", "1 # on", "0\t; off", "true", "\"1\"", "1;", "",
];

/// What may come before a key. `-` means that an error in setting the key is ignored, and `#` and `;` start
/// a comment.
const LINE_STARTS: &[&str] = &["", "", "", "", "-", "  ", "#", ";"];
const EQUALS_SIGNS: &[&str] = &["=", " = ", "\t=  "];
const LINE_ENDS: &[&str] = &["", "", "", " ", "\r"];

/// The parents of the sysctl.d folders.
const PARENT_FOLDERS: &[&str] = &["/etc", "/etc", "/run", "/usr/local/lib", "/usr/lib"];
/// Names whose order is easy to get wrong, and one that does not end in `.conf`.
const FILE_NAMES: &[&str] = &[
    "10-a.conf",
    "9-b.conf",
    "99-k8s.conf",
    "99-sysctl.conf",
    "Z.conf",
    "k8s.conf",
    "z.conf.bak",
];
const SYMLINK_TARGETS: &[&str] = &["/dev/null", "/etc/sysctl.conf"];

#[derive(Debug, Clone)]
enum Content {
    Lines(Vec<String>),
    Symlink(&'static str),
}

/// The sysctl files of one case, by path.
type SysctlFiles = BTreeMap<String, Content>;

fn any_line() -> impl Strategy<Value = String> {
    let parts = (select(LINE_STARTS), select(KEYS), select(EQUALS_SIGNS), select(VALUES));
    let assignment = (parts, select(LINE_ENDS))
        .prop_map(|((start, key, equals, value), end)| format!("{start}{key}{equals}{value}{end}"));
    // For systemd, `-key` without a value excludes the key from globs.
    let exclusion = select(KEYS).prop_map(|key| format!("-{key}"));
    let bare_key = select(KEYS).prop_map(String::from);

    prop_oneof![8 => assignment, 1 => exclusion, 1 => bare_key]
}

fn any_regular_file() -> impl Strategy<Value = Content> {
    prop::collection::vec(any_line(), 0..5).prop_map(Content::Lines)
}

fn any_sysctl_files() -> impl Strategy<Value = SysctlFiles> {
    let path =
        (select(PARENT_FOLDERS), select(FILE_NAMES)).prop_map(|(folder, name)| format!("{folder}/sysctl.d/{name}"));
    let symlink = select(SYMLINK_TARGETS).prop_map(Content::Symlink);
    let content = prop_oneof![6 => any_regular_file(), 1 => symlink];
    let drop_ins = prop::collection::btree_map(path, content, 1..6);

    (drop_ins, any_regular_file(), any::<bool>()).prop_map(|(mut files, sysctl_conf, starts_with_forwarding_on)| {
        files.insert("/etc/sysctl.conf".into(), sysctl_conf);
        if starts_with_forwarding_on {
            let lines = vec!["net.ipv4.ip_forward=1".into(), "net.ipv6.conf.all.forwarding=1".into()];
            files.insert("/usr/lib/sysctl.d/00-on.conf".into(), Content::Lines(lines));
        }
        files
    })
}

/// Returns a script that replaces the host's sysctl files with `files`.
fn script_to_install(files: &SysctlFiles) -> String {
    let folders = "{/etc,/run,/usr/local/lib,/usr/lib}/sysctl.d";
    let mut script = format!("rm -rf {folders}; mkdir {folders}\n");
    for (path, content) in files {
        script += &match content {
            Content::Lines(lines) => format!("echo '{}' >{path}\n", lines.join("\n")),
            Content::Symlink(target) => format!("ln -s {target} {path}\n"),
        };
    }
    script
}

/// A script for a new network namespace. It prints five lines: the values after a simulated boot, the values after
/// `sysctl --system`, and the agent's JSON reports on IPv4 forwarding, IPv6 forwarding and bridge netfilter. The IPv6
/// `--endpoint` makes the agent check IPv6.
const LOAD_AND_CHECK: &str = r"
    ip link add eth0.7 type veth peer name other
    ip link set eth0.7 up
    ip route add default dev eth0.7
    cd /proc/sys/net
    keys='ipv4/ip_forward ipv4/conf/default/forwarding ipv4/conf/eth0.7/forwarding
          ipv6/conf/all/forwarding ipv6/conf/default/forwarding
          bridge/bridge-nf-call-iptables'

    # A new namespace may inherit these values, but a booting host starts with them off.
    echo 0 >ipv4/ip_forward
    echo 0 >ipv4/conf/default/forwarding
    echo 0 >ipv4/conf/eth0.7/forwarding

    # At boot, systemd-sysctl runs once for everything, and udev runs it again for each interface.
    /usr/lib/systemd/systemd-sysctl 2>/dev/null || true
    /usr/lib/systemd/systemd-sysctl --prefix=/net/ipv4/conf/eth0.7 --prefix=/net/ipv6/conf/eth0.7 2>/dev/null || true
    echo $(cat $keys)

    sysctl --system &>/dev/null || true
    echo $(cat $keys)

    # With every live value on, only the files decide what the checks report.
    for key in $keys; do echo 1 >$key; done
    check() {
        joinwright-agent check -o json --only $* | tr -d '\n' || true
        echo
    }
    check kernel.ip-forward
    check kernel.ip-forward --endpoint [::1]:1
    check kernel.bridge-netfilter --cni flannel";

/// For each report of `LOAD_AND_CHECK`, the positions in the script's `$keys` that it covers: IPv4, IPv6, and the
/// bridge.
const KEYS_OF_EACH_REPORT: [Range<usize>; 3] = [0..3, 3..5, 5..6];

/// Returns the status that a check of the keys at `positions` should have. `after_boot` and `after_reload` are the
/// first two lines that `LOAD_AND_CHECK` prints.
fn expected_status(after_boot: &str, after_reload: &str, positions: Range<usize>) -> Status {
    let are_all_on = |line: &str| {
        let values: Vec<_> = line.split(' ').collect();
        !values[positions.clone()].contains(&"0")
    };

    if !are_all_on(after_boot) {
        Status::Fail
    } else if !are_all_on(after_reload) {
        Status::Warn
    } else {
        Status::Pass
    }
}

#[test]
fn the_checks_predict_what_systemd_sysctl_and_sysctl_set() {
    let lab = Lab::default();
    let last_octet = 2;
    let host = lab.boot("host", last_octet);
    let status_counts = RefCell::new(BTreeMap::<Status, u32>::new());
    let config = Config {
        cases: CASE_COUNT,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };

    let result = TestRunner::new(config).run(&any_sysctl_files(), |files| {
        lab.write("case.sh", script_to_install(&files) + LOAD_AND_CHECK);
        let output = host.sh("unshare -n bash -e /lab/share/case.sh");
        let lines: Vec<_> = output.lines().collect();
        let after_boot = lines[0];
        let after_reload = lines[1];

        for (report_json, positions) in lines[2..].iter().zip(KEYS_OF_EACH_REPORT) {
            let report: Report = serde_json::from_str(report_json).unwrap();
            let expected = expected_status(after_boot, after_reload, positions);
            prop_assert_eq!(report.status, expected, "{}", output);
            *status_counts.borrow_mut().entry(expected).or_default() += 1;
        }
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));

    // The comparison proves little unless the cases lead to each status often enough.
    let status_counts = status_counts.into_inner();
    assert!(status_counts[&Status::Fail] > CASE_COUNT / 2, "{status_counts:?}");
    assert!(status_counts[&Status::Pass] > CASE_COUNT, "{status_counts:?}");
    assert!(status_counts[&Status::Warn] > CASE_COUNT / 30, "{status_counts:?}");
}
