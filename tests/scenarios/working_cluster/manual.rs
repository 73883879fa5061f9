//! Runs the examples of the manual as they are written, and stands in for the internet that they use.

use joinwright_tests::{Host, Lab, MACHINE_DEPENDENT_CHECKS, cluster_file, flannel_stand_in};
use serde_json::Value as Json;

pub const FILE_SERVER: &str = "http://10.77.0.200:8080";

/// The Markdown text of a page.
pub struct Page(pub String);

/// A command that follows `$ ` in a code block, and the output that the block shows for it.
pub struct Example {
    command: String,
    output_lines: Vec<String>,
}

impl Page {
    /// Returns the first code block that contains `text`.
    #[track_caller]
    pub fn block_with(&self, text: &str) -> String {
        let mut blocks = self.0.split("```").skip(1).step_by(2);
        let block = blocks.find(|block| block.contains(text)).expect(text);
        let (_language, content) = block.split_once('\n').unwrap();
        content.to_owned()
    }

    /// Returns the first example whose command starts with `start`.
    #[track_caller]
    pub fn example(&self, start: &str) -> Example {
        let prompt_and_start = format!("$ {start}");
        let block = self.block_with(&prompt_and_start);
        let mut lines = block
            .lines()
            .map(str::trim)
            .skip_while(|line| !line.starts_with(&prompt_and_start));
        Example {
            command: lines.next().unwrap().trim_start_matches("$ ").to_owned(),
            output_lines: lines
                .take_while(|line| !line.starts_with("$ "))
                .map(str::to_owned)
                .collect(),
        }
    }

    /// Returns the part of the page from this heading on.
    #[track_caller]
    pub fn starting_at(&self, heading: &str) -> Self {
        Self(self.0.split_once(heading).expect(heading).1.to_owned())
    }
}

impl Example {
    /// Runs the script `setup` and then the command. Asserts that it succeeds, and prints each line that is shown.
    #[track_caller]
    pub fn run(&self, host: &Host<'_>, setup: &str) {
        self.run_expecting(0, host, setup);
    }

    #[track_caller]
    pub fn run_expecting(&self, exit_code: i32, host: &Host<'_>, setup: &str) {
        let output = host
            .run(&format!("{setup}\nexec 2>&1\n{}", self.command))
            .exits(exit_code);
        let printed: Vec<_> = output.stdout.lines().map(comparable_words).collect();
        for line in self
            .output_lines
            .iter()
            .filter(|line| !["", "..."].contains(&line.as_str()))
        {
            assert!(printed.contains(&comparable_words(line)), "no line `{line}`: {output}");
        }
    }
}

/// Splits a line into words, and leaves out an age such as `1 s ago` at its end.
fn comparable_words(line: &str) -> Vec<&str> {
    let words: Vec<_> = line.split_whitespace().collect();
    match &words[..] {
        [rest @ .., _, "s", "ago"] => rest.to_vec(),
        _ => words,
    }
}

/// Adds the lab's package repository and registry to a cluster file. It also gets the settings that every lab cluster
/// needs, because it shares the machine's disk, kernel and clock.
pub fn with_lab_settings(text: &str) -> String {
    let mut file: Json = serde_yaml::from_str(text).unwrap();
    let lab_file: Json = serde_yaml::from_str(&cluster_file(&[])).unwrap();
    for document in ["kubeletConfiguration", "kubeProxyConfiguration", "clusterConfiguration"] {
        for (key, value) in lab_file["kubeadm"][document].as_object().unwrap() {
            file["kubeadm"][document][key] = value.clone();
        }
    }
    for check_id in MACHINE_DEPENDENT_CHECKS {
        file["agent"]["waive"][check_id] = "it depends on the machine that runs the lab".into();
    }
    let repository =
        serde_json::json!({"deb": format!("{FILE_SERVER}/repository/deb"), "key": "file:///lab/repository/key.asc"});
    file["packages"]["repositories"] = repository;
    file["registryMirrors"]["registry.k8s.io"] = "http://10.77.0.200:5000".into();
    serde_yaml::to_string(&file).unwrap()
}

/// Boots the workstation, which also stands in for the package repository, the registry and github.com.
pub fn boot_workstation(lab: &Lab) -> Host<'_> {
    lab.write("kube-flannel.yml", flannel_stand_in());
    let workstation = lab.boot("workstation", 200);
    workstation.sh(
        "mkdir -p /root/project /root/.kube /srv/www/flannel-io/flannel/releases/download/v0.28.9
         cp /lab/share/kube-flannel.yml /srv/www/flannel-io/flannel/releases/download/v0.28.9/
         ln -s /lab/repository /root/project /srv/www/
         systemd-run busybox httpd -f -p 8080 -h /srv/www

         echo 127.0.0.1 github.com >>/etc/hosts
         openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=github.com -addext subjectAltName=DNS:github.com \
           -addext basicConstraints=CA:FALSE -keyout /srv/tls.key -out /srv/tls.crt
         cat /srv/tls.crt >>/etc/ssl/certs/ca-certificates.crt
         systemd-run socat OPENSSL-LISTEN:443,fork,verify=0,cert=/srv/tls.crt,key=/srv/tls.key TCP:127.0.0.1:8080",
    );
    workstation.start_registry("*");
    workstation
}
