//! Tests that a manifest's URL is fetched once, pinned in the lock file, and kept for later renders.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use joinwright_common::sha256_hex;

use crate::project::{BAD_INPUT, CHANGES_FOUND, CLUSTER, FAILED, Project, SUCCESS, cluster_with_workers};

const RED: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {colour: red}}";
const BLUE: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {colour: blue}}";
const ADDON: &str = "/etc/joinwright/addons/addon-1.yaml";

/// A web server on loopback, which gives the same answer to every request.
struct Server {
    url: String,
    answer: Arc<Mutex<String>>,
}

impl Server {
    fn serving(body: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}/a.yaml", listener.local_addr().unwrap()),
            answer: Arc::default(),
        };
        server.serve(body);
        let answer = server.answer.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = BufReader::new(&stream).lines().map_while(Result::ok);
                request.take_while(|line| !line.is_empty()).for_each(drop);
                let _ = stream.write_all(answer.lock().unwrap().as_bytes());
            }
        });
        server
    }

    fn serve(&self, body: &str) {
        self.answer(&format!(
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ));
    }

    fn answer(&self, bytes: &str) {
        *self.answer.lock().unwrap() = bytes.to_owned();
    }

    fn hang_up(&self) {
        self.answer("");
    }

    fn project(&self) -> Project {
        Project::new(format!("{CLUSTER}addons: ['{}?signature=hunter2']", self.url))
    }
}

fn colour(project: &Project) -> serde_json::Value {
    project.read_bundle_documents("cp1", ADDON)[0]["data"]["colour"].take()
}

fn copy_of(content: &str) -> String {
    format!("cluster.downloads/{}.yaml", sha256_hex(content.as_bytes()))
}

#[test]
fn a_url_is_pinned_and_later_renders_work_offline() {
    let server = Server::serving(RED);
    let project = server.project();
    project.render();
    assert!(project.read("cluster.lock").contains(&sha256_hex(RED.as_bytes())));
    for (path, (_, content)) in project.read_all_files() {
        assert_eq!(content.contains("hunter2"), path == "cluster.yaml", "{path}");
    }

    server.hang_up();
    project.run("render cluster.yaml --diff", SUCCESS);
    fs::remove_dir_all(project.path("out")).unwrap();
    project.render();
    assert_eq!(colour(&project), "red");
}

#[test]
fn a_cluster_that_is_large_enough_for_the_render_cache_gets_a_deleted_copy_back_each_time() {
    let server = Server::serving(RED);
    let project = Project::rendered(&format!("{}addons: ['{}']", cluster_with_workers(500), server.url));
    for _ in 0..2 {
        fs::remove_dir_all(project.path("cluster.downloads")).unwrap();
        project.render();
        assert_eq!(project.read(&copy_of(RED)), RED);
    }
}

#[test]
fn a_failed_download_writes_nothing_and_the_next_render_succeeds() {
    let server = Server::serving("");
    let project = server.project();
    for (answer, reason) in [
        ("", "connection closed"),
        ("HTTP/1.1 404 Not Found\r\n\r\n", "the server answers 404 Not Found"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nkind: A", "end of file"),
    ] {
        server.answer(answer);
        let message = format!("{} cannot be fetched: {reason}", server.url);
        project.assert_refused("render cluster.yaml", FAILED, &message);
        project.run("validate cluster.yaml --strict", SUCCESS);
    }
    server.serve("<html>Please log in</html>");
    project.assert_refused("render cluster.yaml", BAD_INPUT, "not a web page");

    server.serve(RED);
    project.render();
    assert_eq!(colour(&project), "red");
}

#[test]
fn a_url_whose_port_is_closed_is_named() {
    // The client's end of a connection holds a port on which nothing can listen.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let url = format!("http://{}/a.yaml", client.local_addr().unwrap());
    let project = Project::new(format!("{CLUSTER}addons: ['{url}']"));
    let message = format!("{url} cannot be fetched: Connection refused");
    project.assert_refused("render cluster.yaml", FAILED, &message);
}

#[test]
fn a_wrong_checksum_is_refused_until_the_user_accepts_it() {
    let server = Server::serving(RED);
    let project = server.project();
    project.render();

    // A teammate's checkout has the lock file, and no copy.
    fs::remove_dir_all(project.path("cluster.downloads")).unwrap();
    server.serve(BLUE);
    let message = format!("{} has the wrong checksum", server.url);
    project.assert_refused("render cluster.yaml", FAILED, &message);
    server.serve(RED);
    project.render();

    server.serve(BLUE);
    let before = project.read_all_files();
    let (diff, _) = project.run("render cluster.yaml --refetch --diff", CHANGES_FOUND);
    assert!(
        diff.contains("addons: cp1, cp2, cp3") && diff.contains("blue"),
        "{diff}"
    );
    assert!(project.read_all_files() == before);
    project.render_with("--refetch");
    server.hang_up();
    project.render();
    assert_eq!(colour(&project), "blue");
}

#[test]
fn an_edited_copy_is_never_used() {
    let server = Server::serving(RED);
    let project = server.project();
    project.render();
    project.write(&copy_of(RED), BLUE);

    server.hang_up();
    project.assert_refused(
        "render cluster.yaml",
        FAILED,
        "does not have the checksum in the lock file",
    );
    server.serve(RED);
    project.render();
    assert_eq!(project.read(&copy_of(RED)), RED);
    assert_eq!(colour(&project), "red");
}
