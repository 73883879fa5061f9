//! Tests that the cache of a large cluster's last render hides no change.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::project::{Project, cluster_with_workers};

const FILES: &str = "files: [{path: /etc/motd, source: motd, roles: [control-plane]}]\n";

#[test]
fn a_repeated_render_of_a_large_cluster_finds_each_kind_of_change() {
    let cluster_file = cluster_with_workers(500) + FILES;
    let project = Project::new(&cluster_file);
    project.write("motd", "one\n");
    project.render();

    let from_cache = project.render();
    assert_eq!(from_cache["changed"], false);
    // This flag bypasses the cache, and there is no URL to fetch.
    assert_eq!(from_cache, project.render_with("--refetch"));

    // The edit keeps the file's size and its modification time.
    let hostname = "out/nodes/n00007/files/etc/hostname";
    let modified = project.path(hostname).metadata().unwrap().modified().unwrap();
    project.write(hostname, "edited\n");
    File::open(project.path(hostname))
        .unwrap()
        .set_modified(modified)
        .unwrap();
    project.render();
    assert_eq!(project.read(hostname), "n00007\n");

    let key = project.path("secrets/demo/issued/n00007/agent.pem");
    fs::set_permissions(&key, Permissions::from_mode(0o644)).unwrap();
    project.render();
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let archive = project.path("out/archives/n00007.tar.gz");
    fs::remove_file(&archive).unwrap();
    project.render();
    assert!(archive.exists());

    project.write("motd", "two\n");
    project.render();
    assert_eq!(project.read_bundle_file("cp1", "/etc/motd"), "two\n");

    project.write("cluster.yaml", cluster_file.replace("/etc/motd", "/etc/issue"));
    project.render();
    assert_eq!(project.read_bundle_file("cp1", "/etc/issue"), "two\n");

    project.write("out/nodes/gone/node.json", "damaged");
    for _ in 0..2 {
        assert!(project.render_notes().contains("Remove the folder yourself"));
    }
}
