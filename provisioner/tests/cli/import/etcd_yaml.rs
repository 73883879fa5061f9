//! Tests how `import` reads the YAML file that etcd takes with `--config-file`.
//!
//! A *finding* is a problem that `import` reports. The finding `etcd.adoption` says that an existing member would not
//! work with the settings that joinwright renders.

use serde_json::json;

use super::{ImportOutput, import};
use crate::project::{FAILED, Project};

/// Lines for etcd's YAML file, with the URLs that joinwright would render for a member.
const RENDERED_URLS: &str =
    "initial-advertise-peer-urls: https://198.51.100.5:2380\nadvertise-client-urls: https://198.51.100.5:2379\n";

/// Imports an etcd member's YAML file that has a name, a data directory and `extra_lines`.
///
/// The import always fails, because this file alone does not describe a whole cluster.
fn import_etcd_yaml(extra_lines: &str) -> ImportOutput {
    let project = Project::empty();
    project.write("etcd.yml", format!("name: a\ndata-dir: /srv/a\n{extra_lines}"));
    import(&project, "etcd.yml", FAILED)
}

#[test]
fn values_in_etcds_yaml_file_are_converted_to_the_form_of_its_environment_variables() {
    let output = import_etcd_yaml(&format!(
        "{RENDERED_URLS}cipher-suites: [A, B]\nlog-outputs:\n- stdout\npre-vote: no\n\
         grpc-keepalive-min-time: 5000000000\npeer-transport-security: {{allowed-cn: [x, y]}}"
    ));
    let expected = json!({
        "cipher-suites": "A,B",
        "log-outputs": "stdout",
        "pre-vote": "false",
        "grpc-keepalive-min-time": "5000000000ns",
        "peer-cert-allowed-cn": "x,y",
    });
    assert_eq!(output.file["etcd"]["settings"], expected, "{:#}", output.findings);

    let output = import_etcd_yaml("listen-peer-urls: ['https://198.51.100.5:2380']");
    output.assert_finding(
        "etcd.config",
        &["fail", "etcd.yml:3: etcd refuses a YAML list for listen-peer-urls"],
    );
}

#[test]
fn only_the_url_that_differs_from_the_rendered_one_gives_a_warning() {
    let client = "advertise-client-urls: https://198.51.100.5:2379";
    let peer = "initial-advertise-peer-urls: https://198.51.100.5:2380";
    for (lines, wrong_flag, correct_flag) in [
        (client.to_owned(), "peer-urls", "client-urls"),
        (
            format!("{client}\ninitial-advertise-peer-urls: https://alpha:2380"),
            "peer-urls",
            "client-urls",
        ),
        (
            format!("{client}\ninitial-advertise-peer-urls: https://127.0.0.1:2380"),
            "peer-urls",
            "client-urls",
        ),
        (
            format!("{peer}\nadvertise-client-urls: https://198.51.100.6:2379"),
            "client-urls",
            "peer-urls",
        ),
    ] {
        let output = import_etcd_yaml(&lines);
        let warning = output.finding("etcd.adoption");
        assert!(warning.contains(wrong_flag), "{lines}: {warning}");
        assert!(!warning.contains(correct_flag), "{lines}: {warning}");
    }

    let ipv6_urls = RENDERED_URLS.replace("198.51.100.5", "[2001:db8::5]");
    import_etcd_yaml(&ipv6_urls).assert_no_finding("etcd.adoption");
}

#[test]
fn a_boolean_flag_with_its_rendered_value_changes_nothing() {
    let flags = "force-new-cluster: false\nproxy: 'off'\nenable-grpc-gateway: true\n\
                 peer-transport-security: {auto-tls: false, client-cert-auth: true}";
    let with_flags = import_etcd_yaml(&format!("{RENDERED_URLS}{flags}"));
    assert_eq!(with_flags, import_etcd_yaml(RENDERED_URLS));

    let with_other_value = import_etcd_yaml("force-new-cluster: yes");
    with_other_value.assert_finding("etcd.config", &["fail", "removes all other members"]);
}
