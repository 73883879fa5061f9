//! Tests how `import` reads the systemd units of etcd and the API server, and their environment files.
//!
//! `import` reports each problem as a *finding*, and writes `<missing>` for a value that it cannot find. These
//! imports all exit with `FAILED`, because units alone do not describe a whole cluster.

use serde_json::{Value, json};

use super::import;
use crate::project::{FAILED, Project};

/// Writes an etcd unit, and in another folder its environment file, which sets the data directory.
fn write_unit_and_environment(project: &Project, unit_folder: &str, environment_folder: &str, data_dir: &str) {
    let unit = "[Service]\nEnvironmentFile=-/etc/etcd/etcd.conf\nExecStart=etcd --name b";
    project.write(&format!("{unit_folder}/etcd.service"), unit);
    let environment = format!("ETCD_NAME=a\nETCD_DATA_DIR={data_dir}");
    project.write(&format!("{environment_folder}/etcd.conf"), environment);
}

#[test]
fn etcd_settings_follow_the_precedence_of_drop_ins_environment_files_and_the_yaml_file() {
    let project = Project::empty();
    // Of all the names that these files set, the last one in the environment file wins.
    project.write(
        "e1/usr/lib/systemd/system/etcd.service",
        "[Service]\nEnvironment=ETCD_NAME=unit ETCD_DATA_DIR=/srv/a\nExecStart=etcd",
    );
    project.write(
        "e1/etc/systemd/system/etcd.service.d/a.conf",
        "[Service]\nEnvironmentFile=/etc/etcd.env\nEnvironment=ETCD_NAME=late",
    );
    project.write(
        "e1/etc/etcd.env",
        "ETCD_NAME=%H\nETCD_NAME=file\nETCD_INITIAL_ADVERTISE_PEER_URLS=https://198.51.100.5:2380",
    );
    project.write("e1/etc/etcd.env.bak", "ETCD_NAME=old");
    let expected_nodes = |member_name, data_dir| {
        let etcd = json!({"name": member_name, "dataDir": data_dir});
        [json!({"name": "e1", "address": "198.51.100.5", "roles": ["etcd"], "etcd": etcd})]
    };
    assert_eq!(import(&project, "e1", FAILED).nodes(), expected_nodes("file", "/srv/a"));

    // Point etcd at a YAML file, which does not exist yet.
    project.write(
        "e1/etc/etcd.env",
        project.read("e1/etc/etcd.env") + "\nETCD_CONFIG_FILE=/etc/e.yml",
    );
    import(&project, "e1", FAILED).assert_finding("import.unread", &["/etc/e.yml is not among the imported files"]);

    // Once it exists, the YAML file replaces all other settings.
    project.write(
        "e1/etc/e.yml",
        "name: yaml\ndata-dir: /srv/b\ninitial-advertise-peer-urls: https://198.51.100.5:2380",
    );
    let output = import(&project, "e1", FAILED);
    assert_eq!(output.nodes(), expected_nodes("yaml", "/srv/b"));
    output.assert_finding("etcd.config", &["ignores its flags and variables"]);
}

#[test]
fn values_that_a_missing_environment_file_may_set_are_marked_missing() {
    for command in [
        "etcd --name=${NAME} --data-dir=${DIR}",
        "etcd --name m${N} --data-dir /srv/${N} --listen-client-urls https://${IP}:2379 ${MORE}",
        "sh -c 'exec etcd --name=${NAME} --initial-cluster a=https://198.51.100.5:2380'",
    ] {
        let project = Project::empty();
        project.write(
            "etcd.service",
            format!("[Service]\nUser=etcd\nEnvironmentFile=-/etc/member.env\nExecStart={command}"),
        );
        let output = import(&project, "etcd.service", FAILED);

        let unknown_member = json!({"name": "<missing>", "dataDir": "<missing>"});
        let has_unknown_member = output.nodes().iter().any(|node| node["etcd"] == unknown_member);
        assert!(has_unknown_member, "{:#}", output.file);
        assert_eq!(output.file["etcd"]["token"], "<missing>");

        output.assert_finding(
            "import.missing",
            &[
                "ETCD_NAME; look in /etc/member.env",
                "ETCD_DATA_DIR; look in /etc/member.env",
            ],
        );
        output.assert_finding(
            "import.unread",
            &["etcd.service:3: /etc/member.env is not among the imported files"],
        );
        // Values that are not known must not cause findings about etcd.
        for id in output.findings.as_object().unwrap().keys() {
            assert!(id.starts_with("import."), "{:#}", output.findings);
        }
    }
}

#[test]
fn api_server_flags_from_a_missing_environment_file_are_not_treated_as_empty() {
    let project = Project::empty();
    let command = "kube-apiserver --secure-port=${PORT} --service-cluster-ip-range ${RANGE}";
    project.write(
        "api.service",
        format!("[Service]\nEnvironmentFile=-/etc/api.env\nExecStart={command}"),
    );

    let output = import(&project, "api.service", FAILED);
    assert_eq!(output.file["network"]["serviceSubnet"], "<missing>");
    output.assert_no_finding("import.unsupported");
}

#[test]
fn a_unit_is_paired_with_its_environment_file_in_another_folder() {
    let project = Project::empty();
    write_unit_and_environment(&project, "units", "conf", "/srv/a");
    for paths in ["conf/etcd.conf units/etcd.service", "units conf"] {
        let output = import(&project, paths, FAILED);
        assert_eq!(output.data_dirs(), ["/srv/a"]);
        output.assert_finding("etcd.repeats", &["conf/etcd.conf:1, units/etcd.service:3"]);
    }
}

#[test]
fn a_unit_is_never_paired_with_another_hosts_file() {
    let project = Project::empty();
    write_unit_and_environment(&project, "h1/units", "h1/conf", "/srv/1");
    write_unit_and_environment(&project, "h2/units", "h2/conf", "/srv/2");
    assert_eq!(import(&project, "h1 h2", FAILED).data_dirs(), ["/srv/1", "/srv/2"]);
    assert_eq!(
        import(&project, "h1 h2/units", FAILED).data_dirs(),
        ["/srv/1", "<missing>"]
    );

    // This unit is equally near to both hosts' files, and its environment file is not optional.
    let unit = project.read("h1/units/etcd.service").replace("=-", "=");
    project.write("units/etcd.service", unit);
    import(&project, "units h1/conf h2/conf", FAILED).assert_finding("import.unread", &["may be another host's"]);
}

#[test]
fn a_relative_directory_needs_the_units_working_directory() {
    let project = Project::empty();
    project.write("etcd.yml", "name: a\ndata-dir: state/db\nwal-dir: ./wal");
    let output = import(&project, "etcd.yml", FAILED);
    assert_eq!(output.data_dirs(), ["<missing>"]);
    output.assert_finding("import.missing", &["state/db is relative"]);
    output.assert_finding("import.left-out", &["wal-dir, because ./wal is relative"]);

    // etcd's default data directory is relative too.
    project.write("etcd.conf", "ETCD_NAME=a");
    assert_eq!(import(&project, "etcd.conf", FAILED).data_dirs(), ["<missing>"]);

    // systemd's default working directory is /. `~` is the user's home, which these files do not name.
    for (working_directory, data_dir, wal_dir) in [
        ("", "/state/db", json!("/wal")),
        ("/srv", "/srv/state/db", json!("/srv/wal")),
        ("~", "<missing>", Value::Null),
    ] {
        project.write(
            "etcd.service",
            format!("[Service]\nWorkingDirectory={working_directory}\nExecStart=etcd --config-file /etcd.yml"),
        );
        let output = import(&project, "etcd.yml etcd.service", FAILED);
        assert_eq!(output.data_dirs(), [data_dir]);
        assert_eq!(output.file["etcd"]["settings"]["wal-dir"], wal_dir);
    }
}
