//! Our boot values against the real systemd-sysctl's and `sysctl --system`'s, on generated sysctl.d trees.

use std::cell::RefCell;
use std::collections::BTreeMap;

use joinwright_model::report::{Report, Status};
use joinwright_tests::Lab;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const CASES: u32 = if cfg!(feature = "full") { 2000 } else { 150 };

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
const VALUES: &[&str] = &[
    "1", "1", "1", "1", "1", "1", "0", "0", "0", "2", "0x1", "00", "1 # on", "0\t; off", "true", "\"1\"", "1;", "",
];

#[derive(Debug, Clone)]
enum Content {
    Lines(Vec<String>),
    Link(&'static str),
}

fn line() -> impl Strategy<Value = String> {
    let parts = (
        select(&["", "", "", "", "-", "  ", "#", ";"][..]),
        select(KEYS),
        select(&["=", " = ", "\t=  "][..]),
        select(VALUES),
    );
    prop_oneof![
        8 => (parts, select(&["", "", "", " ", "\r"][..])).prop_map(|((lead, key, equals, value), end)| format!("{lead}{key}{equals}{value}{end}")),
        1 => select(KEYS).prop_map(|key| format!("-{key}")),
        1 => select(KEYS).prop_map(String::from),
    ]
}

fn tree() -> impl Strategy<Value = BTreeMap<String, Content>> {
    let folder = select(&["/etc", "/etc", "/run", "/usr/local/lib", "/usr/lib"][..]);
    let name = select(
        &[
            "10-a.conf",
            "9-b.conf",
            "99-k8s.conf",
            "99-sysctl.conf",
            "Z.conf",
            "k8s.conf",
            "z.conf.bak",
        ][..],
    );
    let lines = || prop::collection::vec(line(), 0..5).prop_map(Content::Lines);
    let content =
        prop_oneof![6 => lines(), 1 => select(&["/dev/null", "/etc/sysctl.conf"][..]).prop_map(Content::Link)];
    let files = prop::collection::btree_map(
        (folder, name).prop_map(|(folder, name)| format!("{folder}/sysctl.d/{name}")),
        content,
        1..6,
    );
    (files, lines(), any::<bool>()).prop_map(|(mut files, sysctl_conf, starts_on)| {
        files.insert("/etc/sysctl.conf".into(), sysctl_conf);
        let on = ["net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1"]
            .map(String::from)
            .into();
        files.extend(starts_on.then_some(("/usr/lib/sysctl.d/00-on.conf".into(), Content::Lines(on))));
        files
    })
}

/// Boots a new network namespace, reloads it, and then asks the agent with every live value on.
const TRIAL: &str = r"
    ip link add eth0.7 type veth peer name other; ip link set eth0.7 up; ip route add default dev eth0.7
    cd /proc/sys/net
    values='ipv4/ip_forward ipv4/conf/default/forwarding ipv4/conf/eth0.7/forwarding ipv6/conf/all/forwarding
            ipv6/conf/default/forwarding bridge/bridge-nf-call-iptables'
    echo 0 >ipv4/ip_forward; echo 0 >ipv4/conf/default/forwarding; echo 0 >ipv4/conf/eth0.7/forwarding
    /usr/lib/systemd/systemd-sysctl 2>/dev/null || true
    /usr/lib/systemd/systemd-sysctl --prefix=/net/ipv4/conf/eth0.7 --prefix=/net/ipv6/conf/eth0.7 2>/dev/null || true
    echo $(cat $values)
    sysctl --system &>/dev/null || true
    echo $(cat $values)
    for value in $values; do echo 1 >$value; done
    ask() { joinwright-agent check -o json --only $* | tr -d '\n' || true; echo; }
    ask kernel.ip-forward; ask kernel.ip-forward --endpoint [::1]:1; ask kernel.bridge-netfilter --cni flannel";

#[test]
fn boot_values_are_systemds() {
    let lab = Lab::default();
    let host = lab.boot("host", 2);
    let seen = RefCell::new(BTreeMap::<Status, u32>::new());
    let config = Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&tree(), |tree| {
        let mut script =
            "rm -rf {/etc,/run,/usr/local/lib,/usr/lib}/sysctl.d; mkdir {/etc,/run,/usr/local/lib,/usr/lib}/sysctl.d\n"
                .to_owned();
        for (path, content) in &tree {
            script += &match content {
                Content::Lines(lines) => format!("echo '{}' >{path}\n", lines.join("\n")),
                Content::Link(target) => format!("ln -s {target} {path}\n"),
            };
        }
        lab.write("trial", script + TRIAL);
        let output = host.sh("unshare -n bash -e /lab/share/trial");
        let lines: Vec<_> = output.lines().collect();
        for (answer, values) in lines[2..].iter().zip([0..3, 3..5, 5..6]) {
            let is_on = |line: &str| {
                line.split(' ').collect::<Vec<_>>()[values.clone()]
                    .iter()
                    .all(|value| *value != "0")
            };
            let real = match (is_on(lines[0]), is_on(lines[1])) {
                (false, _) => Status::Fail,
                (true, false) => Status::Warn,
                (true, true) => Status::Pass,
            };
            prop_assert_eq!(
                serde_json::from_str::<Report>(answer).unwrap().status,
                real,
                "{}",
                output
            );
            *seen.borrow_mut().entry(real).or_default() += 1;
        }
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{error}"));
    let seen = seen.into_inner();
    assert!(
        seen[&Status::Fail] > CASES / 2 && seen[&Status::Pass] > CASES && seen[&Status::Warn] > CASES / 30,
        "{seen:?}"
    );
}
