//! The RHEL family.

use anyhow::{Context, Result};
use joinwright_common::files::read_if_present;
use joinwright_model::join;
use joinwright_model::packages::{Format, Repository, Trust};

use super::manager::{HEADER, Manager, Runner, write};
use super::requirements::{Choice, held};
use crate::host::{files, program};

const SOURCES: &str = "/etc/yum.repos.d/joinwright.repo";
const CONFIG: &str = "/etc/dnf/dnf.conf";
/// Past every hold, in dnf 4's word and in dnf 5's.
const ALWAYS: [&str; 3] = ["--assumeyes", "--quiet", "--setopt=disable_excludes=all,*"];

pub struct Dnf;

/// dnf's own way to hold needs a plugin that hosts may lack.
fn excluding(config: &str, names: &[&str]) -> String {
    let mut lines: Vec<_> = config.lines().map(str::to_owned).collect();
    let start = lines
        .iter()
        .position(|line| line.trim() == "[main]")
        .unwrap_or_else(|| {
            lines.insert(0, "[main]".to_owned());
            0
        });
    let end = (start + 1..lines.len())
        .find(|at| lines[*at].starts_with('['))
        .unwrap_or(lines.len());
    let is_list = |line: &str| {
        line.split('=')
            .next()
            .is_some_and(|key| ["exclude", "excludepkgs"].contains(&key.trim_end()))
    };
    let at = (start..end).rfind(|at| is_list(&lines[*at])).unwrap_or_else(|| {
        lines.insert(start + 1, "excludepkgs=".to_owned());
        start + 1
    });
    for name in names {
        if !lines[at].split(['=', ',', ' ']).any(|own| own == *name) {
            let gap = if lines[at].trim_end().ends_with('=') { "" } else { " " };
            lines[at] += &format!("{gap}{name}");
        }
    }
    join(lines, "\n") + "\n"
}

impl Manager for Dnf {
    fn format(&self) -> Format {
        Format::Rpm
    }

    fn owns(&self, program: &str) -> bool {
        program::ask("rpm", &["--query", "--file", program]).is_ok()
    }

    fn sources(&self) -> &'static str {
        SOURCES
    }

    fn add(&self, _: &Runner, repositories: &[&Repository]) -> Result<()> {
        let mut text = HEADER.to_owned();
        for (repository, number) in repositories.iter().zip(1..) {
            let trust = match &repository.trust {
                Trust::HostKeys => "gpgcheck=1".to_owned(),
                Trust::Unsigned => "gpgcheck=0".to_owned(),
                Trust::KeyAt(url) => format!("gpgcheck=1\ngpgkey={url}"),
                Trust::Key(key) => {
                    let path = format!("/etc/pki/rpm-gpg/RPM-GPG-KEY-joinwright-{number}");
                    write(&path, key).map(|()| format!("gpgcheck=1\ngpgkey=file://{path}"))?
                }
            };
            let id = format!("joinwright-{number}");
            text += &format!("\n[{id}]\nname={id}\nbaseurl={}\n{trust}\n", repository.url);
        }
        write(SOURCES, text)
    }

    fn refresh(&self, runner: &Runner) -> Result<Vec<String>> {
        Ok(runner
            .attempt("dnf", &[&ALWAYS[..], &["makecache", "--refresh"]].concat())?
            .1)
    }

    fn offers(&self, runner: &Runner, name: &str) -> Result<Vec<String>> {
        let query = ["repoquery", "--available", "--queryformat=offer %{evr}\\n", name];
        let lines = runner.run("dnf", &[&ALWAYS[..], &query].concat())?;
        Ok(lines
            .iter()
            .filter_map(|line| line.strip_prefix("offer "))
            .map(str::to_owned)
            .collect())
    }

    fn install(&self, runner: &Runner, choices: &[Choice], _: bool) -> Result<()> {
        let pinned = |it: &Choice| {
            it.version
                .as_ref()
                .map_or(it.name.to_owned(), |version| format!("{}-{version}", it.name))
        };
        let pinned: Vec<_> = choices.iter().map(pinned).collect();
        let arguments = ALWAYS
            .into_iter()
            .chain(["install"])
            .chain(pinned.iter().map(String::as_str));
        runner.run("dnf", &arguments.collect::<Vec<_>>())?;
        let path = files::real_path(CONFIG);
        let config = String::from_utf8(read_if_present(path.as_ref())?.unwrap_or_default());
        let config = config.with_context(|| format!("cannot hold the packages in {path}"))?;
        crate::apply::edit_now(&path, excluding(&config, &held(choices)).into_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_join_those_that_are_there() {
        for (before, after) in [
            ("", "[main]\nexcludepkgs=a b\n"),
            ("[main]\nx=1\nexclude = k*,a\n", "[main]\nx=1\nexclude = k*,a b\n"),
            (
                "[main]\n[repo]\nexclude=a\n",
                "[main]\nexcludepkgs=a b\n[repo]\nexclude=a\n",
            ),
        ] {
            assert_eq!(
                [excluding(before, &["a", "b"]), excluding(after, &["a", "b"])],
                [after, after]
            );
        }
    }
}
