//! Tests the alert rules for Prometheus with `promtool`.

use joinwright_tests::Lab;

#[test]
fn the_alert_rules_pass_their_tests() {
    let lab = Lab::default();
    lab.write("alerts.yaml", include_str!("../../../prometheus/alerts.yaml"));
    lab.write("alerts.test.yaml", include_str!("../../../prometheus/alerts.test.yaml"));

    // promtool is installed on the lab's simulated hosts, which see the files above in /lab/share.
    let last_address_byte = 1;
    let host = lab.boot("any", last_address_byte);
    host.sh("cd /lab/share
             promtool check rules alerts.yaml
             promtool test rules alerts.test.yaml");
}
