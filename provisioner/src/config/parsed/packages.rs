//! The `packages` section of the cluster file.

use joinwright_model::InvalidValue;
use joinwright_model::packages::{RepositoryTrust, SuiteOrComponent, VersionPrefix};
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
        "containerd" containerd: Field<VersionPrefix>,
    }

    /// The long form of an item of `packages.repositories`.
    Repository {
        /// The URL of an apt repository.
        "deb" deb: Field<Url>,
        /// The URL of a dnf repository.
        "rpm" rpm: Field<Url>,
        /// With deb: the suite. Default: no suite, for a flat repository.
        "suite" suite: Field<SuiteOrComponent>,
        /// With a suite: its components. Default: main.
        "components" components: Field<List<SuiteOrComponent>>,
        /// The signing key: a public key in ASCII armour, its https or file URL, or none for an unsigned repository.
        /// Default: the keys that the host already trusts.
        "key" key: Field<RepositoryTrust>,
    }
}

/// The item `pkgs.k8s.io`, which stands for the official Kubernetes repositories.
#[derive(Debug)]
pub struct UpstreamRepository;

// Each line is `Type: parse_function => JSON Schema;`.
impl_scalars! {
    UpstreamRepository: parse_upstream_repository => {"const": UPSTREAM_HOST};
    VersionPrefix: str::parse => {"type": ["string", "number"]};
    SuiteOrComponent: str::parse => {"type": ["string", "number"]};
    RepositoryTrust: parse_signing_key => {"type": "string"};
}

fn parse_upstream_repository(text: &str) -> Result<UpstreamRepository, InvalidValue> {
    if !text.eq_ignore_ascii_case(UPSTREAM_HOST) {
        return Err(InvalidValue::new(
            "this is not a repository",
            format!("Write {{deb: URL}}, {{rpm: URL}} or {UPSTREAM_HOST}."),
        ));
    }
    Ok(UpstreamRepository)
}

fn parse_signing_key(text: &str) -> Result<RepositoryTrust, InvalidValue> {
    const ARMOUR_HEADER: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----\n";
    const ARMOUR_FOOTER: &str = "-----END PGP PUBLIC KEY BLOCK-----";
    const ADVICE: &str = "Give the public key itself after `key: |`, or an https URL.";

    let text = text.trim();
    if let Ok(url) = text.parse::<Url>() {
        if url.scheme() == "http" {
            return Err(InvalidValue::new(
                "a key downloaded over http cannot be trusted",
                ADVICE,
            ));
        }
        return Ok(RepositoryTrust::KeyAt(url));
    }
    if text.eq_ignore_ascii_case("none") {
        return Ok(RepositoryTrust::Unsigned);
    }
    if text.starts_with(ARMOUR_HEADER) && text.ends_with(ARMOUR_FOOTER) {
        return Ok(RepositoryTrust::Key(format!("{text}\n")));
    }
    Err(InvalidValue::new("this is neither a public key nor a URL", ADVICE))
}
