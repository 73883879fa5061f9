//! Tests that the cache of a large cluster's last render hides no change.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::project::{Project, cluster_with_workers};

const FILES: &str = "files: [{path: /etc/motd, source: motd, roles: [control-plane]}]\n";

/// Has a render find no change, which fills the cache. Then makes the edit, and renders again.
fn render_after(project: &Project, edit: impl FnOnce()) {
    assert_eq!(project.render()["changed"], false);
    edit();
    project.render();
}

#[test]
fn a_repeated_render_of_a_large_cluster_finds_each_kind_of_change() {
    let cluster_file = cluster_with_workers(500) + FILES;
    let project = Project::new(&cluster_file);
    project.write("motd", "one\n");
    project.render();

    let after_comparing = project.render();
    let from_cache = project.render();
    assert_eq!(from_cache, after_comparing);

    // The edit keeps the file's size and its modification time.
    let hostname = project.path("out/nodes/n00007/files/etc/hostname");
    render_after(&project, || {
        let modified = hostname.metadata().unwrap().modified().unwrap();
        fs::write(&hostname, "edited\n").unwrap();
        File::open(&hostname).unwrap().set_modified(modified).unwrap();
    });
    assert_eq!(fs::read(&hostname).unwrap(), b"n00007\n");

    let key = project.path("secrets/demo/issued/n00007/agent.pem");
    render_after(&project, || {
        fs::set_permissions(&key, Permissions::from_mode(0o644)).unwrap()
    });
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let archive = project.path("out/archives/n00007.tar.gz");
    render_after(&project, || fs::remove_file(&archive).unwrap());
    assert!(archive.exists());

    let leftover = "out/.inventory.yaml.joinwright-new";
    render_after(&project, || project.write(leftover, ""));
    assert!(!project.path(leftover).exists());

    render_after(&project, || project.write("motd", "two\n"));
    assert_eq!(project.read_bundle_file("cp1", "/etc/motd"), "two\n");

    let edited_file = cluster_file.replace("/etc/motd", "/etc/issue");
    render_after(&project, || project.write("cluster.yaml", edited_file));
    assert_eq!(project.read_bundle_file("cp1", "/etc/issue"), "two\n");

    render_after(&project, || project.write("out/nodes/gone/node.json", "damaged"));
    assert!(project.render_notes().contains("Remove the folder yourself"));
}
