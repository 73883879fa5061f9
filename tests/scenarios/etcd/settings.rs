//! Tests that the agent reads etcd's settings as systemd and etcd do.
//!
//! Each case changes etcd's unit. The check etcd.config must fail if, and only if, etcd then fails to start.

use joinwright_model::report::Status::{Fail, Pass, Warn};
use joinwright_tests::{Host, Lab};

use crate::setup::*;

/// A change to the rendered etcd.service.
struct Case {
    /// The `[Service]` section of the drop-in case.conf. It starts on line 2 of that file.
    drop_in: &'static str,
    /// The content of /etc/extra.
    extra_file: &'static str,
    /// The file and line that the check must blame, or `None` if etcd starts.
    error_at: Option<&'static str>,
}

const CASES: &[Case] = &[
    // The unit is as rendered.
    Case {
        drop_in: "",
        extra_file: "",
        error_at: None,
    },
    // etcd refuses a setting that is both a flag and a variable. The rendered etcd.conf sets ETCD_NAME.
    Case {
        drop_in: "ExecStart=\nExecStart=etcd --name=e1",
        extra_file: "",
        error_at: Some("/etc/etcd/etcd.conf:2"),
    },
    // The same conflict is hidden in a shell command.
    Case {
        drop_in: "ExecStart=\nExecStart=/bin/sh -c 'GOMAXPROCS=1 exec /usr/bin/etcd --name=${ETCD_NAME}'",
        extra_file: "",
        error_at: Some("case.conf:3"),
    },
    // There is no conflict, because the variable is unset. systemd expands `%l` to the short hostname.
    Case {
        drop_in: "UnsetEnvironment=ETCD_NAME\nExecStart=\nExecStart=etcd --name %l",
        extra_file: "",
        error_at: None,
    },
    // A boolean flag takes no separate value.
    Case {
        drop_in: "EnvironmentFile=/etc/extra\nExecStart=\nExecStart=etcd $MORE",
        extra_file: "\nMORE=\"--pre-vote true\"",
        error_at: Some("/etc/extra:2"),
    },
    // An unknown flag comes from a file that a wildcard matches.
    Case {
        drop_in: "EnvironmentFile=/etc/ext*\nExecStart=\nExecStart=etcd $MORE",
        extra_file: "MORE=--no-such=1",
        error_at: Some("/etc/extra:1"),
    },
    // An unknown variable is ignored, and the later file sets the data directory.
    Case {
        drop_in: "EnvironmentFile=/etc/extra",
        extra_file: "ETCD_NO_SUCH=1\nETCD_DATA_DIR=/var/lib/etcd-data/other",
        error_at: None,
    },
    // An environment file overrides `Environment=`.
    Case {
        drop_in: "Environment=ETCD_DATA_DIR=/nowhere",
        extra_file: "",
        error_at: None,
    },
    // A listen URL needs an IP address.
    Case {
        drop_in: "EnvironmentFile=/etc/extra",
        extra_file: "ETCD_LISTEN_PEER_URLS=https://e1:2380",
        error_at: Some("/etc/extra:1"),
    },
    // A quote is not closed on its line.
    Case {
        drop_in: "EnvironmentFile=/etc/extra",
        extra_file: "ETCD_INITIAL_CLUSTER=\"e1=https://10.77.0.1:2380,e2=ht\nETCD_X=\"y\"",
        error_at: Some("/etc/extra:1"),
    },
    // The initial cluster has another peer URL for this member.
    Case {
        drop_in: "EnvironmentFile=/etc/extra",
        extra_file: "ETCD_INITIAL_CLUSTER=e1=https://10.77.0.9:2380",
        error_at: Some("/etc/extra:1"),
    },
    // systemd takes a trailing comment as part of the value.
    Case {
        drop_in: "EnvironmentFile=/etc/extra",
        extra_file: "ETCD_ELECTION_TIMEOUT=2000 # slow link",
        error_at: Some("/etc/extra:1"),
    },
    // systemd ignores a line that starts with `export`.
    Case {
        drop_in: "EnvironmentFile=/etc/extra",
        extra_file: "export ETCD_ELECTION_TIMEOUT=1",
        error_at: None,
    },
    // The environment file is missing.
    Case {
        drop_in: "EnvironmentFile=/etc/absent",
        extra_file: "",
        error_at: Some("case.conf:2"),
    },
    // With a config file, etcd ignores flags and variables.
    Case {
        drop_in: "ExecStart=\nExecStart=etcd --name x --config-file /etc/extra",
        extra_file: "data-dir: /var/lib/etcd-data/yaml",
        error_at: None,
    },
    // The config file's heartbeat interval is too long for the election timeout.
    Case {
        drop_in: "Environment=ETCD_CONFIG_FILE=/etc/extra",
        extra_file: "data-dir: /var/lib/etcd-data\nheartbeat-interval: 900",
        error_at: Some("/etc/extra:2"),
    },
];

#[test]
fn a_setting_fails_exactly_if_etcd_does_not_start_with_it() {
    assert_check_agrees_with_etcd(ETCD_3_4);
    assert_check_agrees_with_etcd(CURRENT_ETCD);
}

fn assert_check_agrees_with_etcd(release: &str) {
    let lab = Lab::with_cluster_file(&cluster_file_with_etcd_members(1));
    let e1 = install_member(&lab, 1, release);
    // Remove the bundle's manifest, so that the check does not also compare the settings with the rendered ones.
    // Turn off `Restart=always`, so that a failed start is final.
    e1.sh("rm /var/lib/joinwright/node.json
           systemctl enable etcd
           sed -i s/=always/=no/ /etc/systemd/system/etcd.service");

    for case in CASES {
        install_case(&lab, &e1, case);
        let label = format!("{} {}", case.drop_in, case.extra_file);

        let checked = e1.check("--role etcd --only etcd.config");
        let has_started = e1.run("systemctl start etcd").code == Some(0);
        assert_eq!(has_started, case.error_at.is_none(), "{label}");

        if let Some(location) = case.error_at {
            checked.assert_finding("etcd.config", Fail, &[location]);
        } else {
            assert!(checked.report.status <= Warn, "{label}: {checked}");
            assert_agent_finds_the_data(&e1);
        }
    }
}

/// Stops etcd, deletes its data, and installs the case's two files.
fn install_case(lab: &Lab, host: &Host<'_>, case: &Case) {
    lab.write("case.conf", format!("[Service]\n{}\n", case.drop_in));
    lab.write("extra", case.extra_file);
    host.sh(&format!(
        "systemctl stop etcd
         rm -rf {DATA_DIR}/*
         cp /lab/share/extra /etc/
         chmod 644 /etc/extra
         install -Dt /etc/systemd/system/etcd.service.d -m 644 /lab/share/case.conf
         systemctl daemon-reload"
    ));
}

/// Asserts that the agent names the folder in which etcd has really put its data.
fn assert_agent_finds_the_data(host: &Host<'_>) {
    let folder = host.sh(&format!("dirname $(find {DATA_DIR} -name member)"));
    host.check("--role etcd --only etcd.data-dir").assert_finding(
        "etcd.data-dir",
        Pass,
        &[&format!("{folder} holds member")],
    );
}
