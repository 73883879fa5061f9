//! The `packages` section of the cluster file.

use joinwright_model::Invalid;
use joinwright_model::packages::{Release, Trust, Word};
use joinwright_model::url::Url;

use crate::config::upstream_packages::UPSTREAM_HOST;
use crate::yaml::{Field, List, ShortOrLong, impl_scalars, sections};

sections! {
    /// The long form of `packages`.
    Packages {
        /// Repositories to add to those that the host has. Each is a map, or pkgs.k8s.io. Default: pkgs.k8s.io.
        "repositories" repositories: Field<List<ShortOrLong<UpstreamRepository, Repository>>>,
        /// The release of containerd, such as 1.7 or 1.7.24. Default: the installed release, or else the one that the
        /// repositories offer.
        "containerd" containerd: Field<Release>,
    }

    /// The long form of an item of `packages.repositories`.
    Repository {
        /// The URL of an apt repository.
        "deb" deb: Field<Url>,
        /// The URL of a dnf repository.
        "rpm" rpm: Field<Url>,
        /// With deb: the suite. Default: no suite, for a flat repository.
        "suite" suite: Field<Word>,
        /// With a suite: its components. Default: main.
        "components" components: Field<List<Word>>,
        /// The signing key: a public key in ASCII armour, its https or file URL, or none for an unsigned repository.
        /// Default: the keys that the host already trusts.
        "key" key: Field<Trust>,
    }
}

/// The item `pkgs.k8s.io`, which stands for the official Kubernetes repositories.
#[derive(Debug)]
pub struct UpstreamRepository;

impl_scalars! {
    UpstreamRepository: parse_upstream_repository => {"const": UPSTREAM_HOST};
    Release: str::parse => {"type": ["string", "number"]};
    Word: str::parse => {"type": ["string", "number"]};
    Trust: parse_signing_key => {"type": "string"};
}

fn parse_upstream_repository(text: &str) -> Result<UpstreamRepository, Invalid> {
    if !text.eq_ignore_ascii_case(UPSTREAM_HOST) {
        return Err(Invalid::new(
            "this is not a repository",
            format!("Write {{deb: URL}}, {{rpm: URL}} or {UPSTREAM_HOST}."),
        ));
    }
    Ok(UpstreamRepository)
}

fn parse_signing_key(text: &str) -> Result<Trust, Invalid> {
    const ARMOUR_HEADER: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----\n";
    const ARMOUR_FOOTER: &str = "-----END PGP PUBLIC KEY BLOCK-----";
    const ADVICE: &str = "Give the public key itself after `key: |`, or an https URL.";

    let text = text.trim();
    if let Ok(url) = text.parse::<Url>() {
        if url.scheme() == "http" {
            return Err(Invalid::new("a key downloaded over http cannot be trusted", ADVICE));
        }
        return Ok(Trust::KeyAt(url));
    }
    if text.eq_ignore_ascii_case("none") {
        return Ok(Trust::Unsigned);
    }
    if text.starts_with(ARMOUR_HEADER) && text.ends_with(ARMOUR_FOOTER) {
        return Ok(Trust::Key(format!("{text}\n")));
    }
    Err(Invalid::new("this is neither a public key nor a URL", ADVICE))
}
