//! A node that is new holds up no other.

use joinwright_tests::at_once;

use crate::formation::*;

#[test]
fn a_new_host_behind_its_firewall_holds_up_no_delivery() {
    let cluster = cluster();
    for (name, roles) in [("w3", WORKER), ("cp4", STACKED)] {
        let new = cluster.lab.boot(name, 24);
        new.turn_on("firewalld");
        cluster.lab.render(&file(STACKED, &[(name, 24, roles)]));
        let delivered = at_once(&cluster.hosts, |host| host.bootstrap("--timeout 1s"));
        // The service publishes what this finds.
        let checked = at_once(&cluster.hosts, |host| host.check("--only peer,firewall,etcd"));
        new.cut_power();
        cluster.adopt(&file(STACKED, &[]));
        let on_cp1 = &delivered[0];
        let changes: Vec<String> = serde_json::from_value(cluster.hosts[0].result()["changes"].clone()).unwrap();
        assert!(changes.iter().any(|change| change.contains("node.json")), "{on_cp1}");
        for change in &changes {
            assert!(on_cp1.stderr.lines().any(|line| line.trim() == change), "{on_cp1}");
        }
        let closing_line = on_cp1.stdout.lines().last().unwrap_or_default();
        assert!(
            closing_line.starts_with(&format!("Made {} change", changes.len())),
            "{on_cp1}"
        );
        for (ran, checked) in delivered.into_iter().zip(checked) {
            ran.exits(0);
            assert_eq!(checked.code, Some(3), "{checked}");
        }
    }
}
