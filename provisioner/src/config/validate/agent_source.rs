//! `agent.source`.

use joinwright_model::Invalid;
use joinwright_model::url::Url;
use serde::Serialize;

use super::nodes::refuse_repeats;
use crate::yaml::{At, Field, Problems, Required, section, text_values};

section! {
    Typed {
        /// The URL of the program itself, such as a release's joinwright-agent-VERSION-linux-x86_64.
        "url" url: Required<Url>,
        /// Its SHA-256, in hex.
        "sha256" sha256: Required<Sha256>,
        /// The hosts' architecture, such as x86_64 or aarch64. Default: any other.
        "arch" arch: Field<Architecture>,
    }
}

#[derive(Debug)]
pub struct Sha256(String);

/// As `uname -m` spells it.
#[derive(Debug)]
pub struct Architecture(&'static str);

text_values! {
    Sha256: sha256 => {"type": "string", "pattern": "^(sha256:)?[0-9A-Fa-f]{64}$"};
    Architecture: architecture => {"enum": ARCHITECTURES.map(|(spelling, _)| spelling)};
}

#[rustfmt::skip]
const ARCHITECTURES: [(&str, &str); 7] = [
    ("x86_64", "x86_64"), ("amd64", "x86_64"), ("aarch64", "aarch64"), ("arm64", "aarch64"), ("ppc64le", "ppc64le"),
    ("s390x", "s390x"), ("riscv64", "riscv64"),
];

fn sha256(text: &str) -> Result<Sha256, Invalid> {
    let digits = text.strip_prefix("sha256:").unwrap_or(text);
    if digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(Sha256(digits.to_ascii_lowercase()));
    }
    Err(Invalid::new(
        "this is not a SHA-256",
        "Write the 64 hex digits that `sha256sum` prints.",
    ))
}

fn architecture(text: &str) -> Result<Architecture, Invalid> {
    let known = ARCHITECTURES
        .iter()
        .find(|(spelling, _)| spelling.eq_ignore_ascii_case(text));
    let unknown = || Invalid::unknown("architecture", text, &ARCHITECTURES.map(|(spelling, _)| spelling));
    known.map(|(_, name)| Architecture(name)).ok_or_else(unknown)
}

#[derive(Debug, Serialize)]
pub struct AgentSource {
    pub url: Url,
    pub sha256: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<&'static str>,
}

/// The one for any architecture comes last.
pub fn validate(typed: &[At<Typed>], problems: &mut Problems) -> Vec<AgentSource> {
    let arch = |source: &Typed| source.arch.get().map(|arch| arch.0);
    let sound = typed
        .iter()
        .filter(|source| source.arch.is_absent() || arch(source).is_some());
    refuse_repeats(
        sound.map(|it| (arch(it), &it.place)),
        "architecture",
        "Give each its own `arch`.",
        problems,
    );
    for url in typed.iter().filter_map(|source| source.url.at()) {
        if [".gz", ".tgz", ".deb", ".rpm", ".zip", ".xz"]
            .iter()
            .any(|ending| url.path().ends_with(ending))
        {
            let advice = "Name the release's joinwright-agent-VERSION-linux-ARCH, which has no ending.";
            problems.error(
                &url.place,
                "this is an archive or a package, and not the program itself",
                advice,
            );
        }
    }
    let source = |typed: &At<Typed>| {
        Some(AgentSource {
            url: typed.url.get()?.clone(),
            sha256: typed.sha256.get()?.0.clone(),
            arch: arch(typed),
        })
    };
    let mut sources: Vec<_> = typed.iter().filter_map(source).collect();
    sources.sort_by_key(|source| (source.arch.is_none(), source.arch));
    sources
}
