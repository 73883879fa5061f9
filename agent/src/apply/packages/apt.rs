//! The Debian family.

use std::path::Path;

use anyhow::{Context, Result};
use joinwright_model::join;
use joinwright_model::packages::{Format, Repository, Trust};

use super::manager::{HEADER, Manager, Runner, write};
use super::requirements::{Choice, held};
use crate::host::{files, program};

const SOURCES: &str = "/etc/apt/sources.list.d/joinwright.list";
const RETRIES: &str = "--option=Acquire::Retries=3";

pub struct Apt;

/// apt refuses all work if one repository is listed with two keys.
fn lists(text: &str, repository: &Repository) -> bool {
    let text = join(text.lines().filter(|line| !line.trim_start().starts_with('#')), "\n");
    let entries: Vec<_> = if text.contains("URIs:") {
        text.split("\n\n").collect()
    } else {
        text.lines().collect()
    };
    let has = |entry: &str, wanted: &str| {
        entry
            .split_whitespace()
            .any(|word| word.trim_end_matches('/') == wanted.trim_end_matches('/'))
    };
    entries.iter().any(|entry| {
        !entry.contains("Enabled: no")
            && has(entry, repository.url.as_str())
            && repository.suite.first().is_none_or(|suite| has(entry, suite.as_str()))
    })
}

fn options(runner: &Runner, trust: &Trust, number: usize) -> Result<String> {
    let key = match trust {
        Trust::HostKeys => return Ok(String::new()),
        Trust::Unsigned => return Ok("[trusted=yes] ".to_owned()),
        Trust::Key(text) => text.clone().into_bytes(),
        Trust::KeyAt(url) => {
            let folder = tempfile::tempdir()?;
            let file = folder.path().join("key").display().to_string();
            let fetched = runner.run(
                "/usr/lib/apt/apt-helper",
                &[RETRIES, "download-file", url.as_str(), &file],
            );
            fetched.with_context(|| format!("cannot fetch the key {}", url.without_query()))?;
            joinwright_common::files::read(Path::new(&file))?
        }
    };
    let ending = if key.trim_ascii_start().starts_with(b"-----") {
        "asc"
    } else {
        "gpg"
    };
    let path = format!("/etc/apt/keyrings/joinwright-{number}.{ending}");
    write(&path, key).map(|()| format!("[signed-by={path}] "))
}

impl Manager for Apt {
    fn format(&self) -> Format {
        Format::Deb
    }

    fn owns(&self, program: &str) -> bool {
        program::ask("dpkg-query", &["--search", program]).is_ok()
    }

    fn sources(&self) -> &'static str {
        SOURCES
    }

    fn add(&self, runner: &Runner, repositories: &[&Repository]) -> Result<()> {
        let mut own = Vec::from_iter(files::text("/etc/apt/sources.list")?);
        for ending in [".list", ".sources"] {
            own.extend(files::merged(&["/etc/apt/sources.list.d".to_owned()], ending)?);
        }
        let is_new = |it: &&&Repository| !own.iter().any(|file| file.path != SOURCES && lists(&file.text, it));
        let mut text = HEADER.to_owned();
        for (repository, number) in repositories.iter().filter(is_new).zip(1..) {
            let suite = if repository.suite.is_empty() {
                "/".to_owned()
            } else {
                join(&repository.suite, " ")
            };
            text += &format!(
                "deb {}{} {suite}\n",
                options(runner, &repository.trust, number)?,
                repository.url
            );
        }
        write(SOURCES, text)
    }

    fn refresh(&self, runner: &Runner) -> Result<Vec<String>> {
        // It exits with 0 if a repository is out of reach.
        Ok(runner.attempt("apt-get", &["update", "-qq", RETRIES])?.1)
    }

    fn offers(&self, runner: &Runner, name: &str) -> Result<Vec<String>> {
        let version = |line: &String| match line.split('|').map(str::trim).collect::<Vec<_>>()[..] {
            [own, version, origin] if own == name && origin.ends_with("Packages") => Some(version.to_owned()),
            _ => None,
        };
        Ok(runner
            .run("apt-cache", &["madison", name])?
            .iter()
            .filter_map(version)
            .collect())
    }

    fn install(&self, runner: &Runner, choices: &[Choice], is_resumed: bool) -> Result<()> {
        if is_resumed {
            // What it cannot finish, the installation mends or reports.
            runner.attempt(
                "dpkg",
                &["--configure", "--pending", "--force-confdef", "--force-confold"],
            )?;
        }
        #[rustfmt::skip]
        let flags = [
            "install", "--yes", "--quiet", "--no-install-recommends", "--no-remove", "--allow-downgrades",
            "--allow-change-held-packages", RETRIES, "--option=Dpkg::Options::=--force-confold", "--option=Dpkg::Use-Pty=0",
        ];
        let pinned = |it: &Choice| {
            it.version
                .as_ref()
                .map_or(it.name.to_owned(), |version| format!("{}={version}", it.name))
        };
        let pinned: Vec<_> = choices.iter().map(pinned).collect();
        runner.run(
            "apt-get",
            &flags
                .into_iter()
                .chain(pinned.iter().map(String::as_str))
                .collect::<Vec<_>>(),
        )?;
        runner
            .run("apt-mark", &[vec!["hold"], held(choices)].concat())
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_that_the_host_lists_is_recognised() {
        let (url, suite) = ("https://a.example/b/".parse().unwrap(), vec!["trixie".parse().unwrap()]);
        let is_in = |text| {
            lists(
                text,
                &Repository {
                    format: Format::Deb,
                    url: Clone::clone(&url),
                    suite: suite.clone(),
                    trust: Trust::HostKeys,
                },
            )
        };
        assert!(
            is_in("deb [signed-by=/k] https://a.example/b trixie main")
                && is_in("URIs: https://a.example/b\nSuites: trixie")
        );
        assert!(
            !is_in("# deb https://a.example/b trixie main")
                && !is_in("deb https://a.example/b sid main\ndeb https://c trixie main")
        );
        assert!(!is_in("URIs: https://a.example/b\nSuites: trixie\nEnabled: no"));
    }
}
