//! Our reading of etcd's settings, against what systemd and etcd do with them.

use joinwright_model::report::Status;
use joinwright_tests::Lab;

use crate::rig::*;

/// A drop-in, the file /etc/extra, and the place of the cause if etcd will not start.
#[rustfmt::skip]
const CASES: &[(&str, &str, Option<&str>)] = &[
    ("", "", None),
    ("ExecStart=\nExecStart=etcd --name=e1", "", Some("/etc/etcd/etcd.conf:2")),
    ("ExecStart=\nExecStart=/bin/sh -c 'GOMAXPROCS=1 exec /usr/bin/etcd --name=${ETCD_NAME}'", "", Some("case.conf:3")),
    ("UnsetEnvironment=ETCD_NAME\nExecStart=\nExecStart=etcd --name %l", "", None),
    ("EnvironmentFile=/etc/extra\nExecStart=\nExecStart=etcd $MORE", "\nMORE=\"--pre-vote true\"", Some("/etc/extra:2")),
    ("EnvironmentFile=/etc/ext*\nExecStart=\nExecStart=etcd $MORE", "MORE=--no-such=1", Some("/etc/extra:1")),
    ("EnvironmentFile=/etc/extra", "ETCD_NO_SUCH=1\nETCD_DATA_DIR=/var/lib/etcd-data/other", None),
    ("Environment=ETCD_DATA_DIR=/nowhere", "", None),
    ("EnvironmentFile=/etc/extra", "ETCD_LISTEN_PEER_URLS=https://e1:2380", Some("/etc/extra:1")),
    ("EnvironmentFile=/etc/extra", "ETCD_INITIAL_CLUSTER=\"e1=https://10.77.0.1:2380,e2=ht\nETCD_X=\"y\"", Some("/etc/extra:1")),
    ("EnvironmentFile=/etc/extra", "ETCD_INITIAL_CLUSTER=e1=https://10.77.0.9:2380", Some("/etc/extra:1")),
    ("EnvironmentFile=/etc/extra", "ETCD_ELECTION_TIMEOUT=2000 # slow link", Some("/etc/extra:1")),
    ("EnvironmentFile=/etc/extra", "export ETCD_ELECTION_TIMEOUT=1", None),
    ("EnvironmentFile=/etc/absent", "", Some("case.conf:2")),
    ("ExecStart=\nExecStart=etcd --name x --config-file /etc/extra", "data-dir: /var/lib/etcd-data/yaml", None),
    ("Environment=ETCD_CONFIG_FILE=/etc/extra", "data-dir: /var/lib/etcd-data\nheartbeat-interval: 900", Some("/etc/extra:2")),
];

fn agrees_with(release: &str) {
    let lab = Lab::rendering(&file(1));
    let e1 = member(&lab, 1, release);
    e1.sh("rm /var/lib/joinwright/node.json; systemctl enable etcd; sed -i s/=always/=no/ /etc/systemd/system/etcd.service");
    for (drop_in, extra, cause) in CASES {
        lab.write("case.conf", format!("[Service]\n{drop_in}\n"));
        lab.write("extra", extra);
        e1.sh(&format!(
            "systemctl stop etcd; rm -rf {DATA}/*; cp /lab/share/extra /etc/; chmod 644 /etc/extra
             install -Dt /etc/systemd/system/etcd.service.d -m 644 /lab/share/case.conf; systemctl daemon-reload"
        ));
        let checked = e1.check("--role etcd --only etcd.config");
        assert_eq!(
            e1.run("systemctl start etcd").code != Some(0),
            cause.is_some(),
            "{drop_in} {extra}"
        );
        if let Some(place) = cause {
            checked.finds("etcd.config", Status::Fail, &[place]);
        } else {
            assert!(checked.report.status <= Status::Warn, "{drop_in} {extra}: {checked}");
            let folder = e1.sh(&format!("dirname $(find {DATA} -name member)"));
            e1.check("--role etcd --only etcd.data-dir").finds(
                "etcd.data-dir",
                Status::Pass,
                &[&format!("{folder} holds member")],
            );
        }
    }
}

#[test]
fn a_setting_fails_exactly_if_etcd_does_not_start_with_it() {
    agrees_with("3.4");
    agrees_with("current");
}
