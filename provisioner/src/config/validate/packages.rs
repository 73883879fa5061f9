//! `packages`.

use joinwright_model::Invalid;
use joinwright_model::packages::{Format, Packages, Release, Repository, Trust, Word};
use joinwright_model::url::Url;
use joinwright_model::versions::{Kubeadm, Version};

use super::nodes::refuse_repeats;
use crate::config::{Cluster, Etcd};
use crate::yaml::{At, Either, Field, List, Problems, section, text_values};

const UPSTREAM: &str = "pkgs.k8s.io";

section! {
    Typed {
        /// Added to the host's own: each a map, or pkgs.k8s.io. Default: pkgs.k8s.io.
        "repositories" repositories: Field<List<Either<Upstream, TypedRepository>>>,
        /// The release of containerd, such as 1.7 or 1.7.24. Default: the one that the host has or is offered.
        "containerd" containerd: Field<Release>,
    }

    TypedRepository {
        /// Its URL, for apt.
        "deb" deb: Field<Url>,
        /// Its URL, for dnf.
        "rpm" rpm: Field<Url>,
        /// With deb: the suite. Default: none, for a flat repository.
        "suite" suite: Field<Word>,
        /// With a suite: its components. Default: main.
        "components" components: Field<List<Word>>,
        /// What signs it: a public key in ASCII armour, its https or file URL, or none. Default: the host's keys.
        "key" key: Field<Trust>,
    }
}

#[derive(Debug)]
pub struct Upstream;

text_values! {
    Upstream: upstream => {"const": UPSTREAM};
    Release: str::parse => {"type": ["string", "number"]};
    Word: str::parse => {"type": ["string", "number"]};
    Trust: trust => {"type": "string"};
}

fn upstream(text: &str) -> Result<Upstream, Invalid> {
    let invalid = || {
        Invalid::new(
            "this is not a repository",
            format!("Write {{deb: URL}}, {{rpm: URL}} or {UPSTREAM}."),
        )
    };
    text.eq_ignore_ascii_case(UPSTREAM)
        .then_some(Upstream)
        .ok_or_else(invalid)
}

fn trust(text: &str) -> Result<Trust, Invalid> {
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} PGP PUBLIC KEY BLOCK-----"));
    let (text, advice) = (
        text.trim(),
        "Give the public key itself after `key: |`, or an https URL.",
    );
    match text.parse::<Url>() {
        Ok(url) if url.scheme() == "http" => Err(Invalid::new("a key that comes over http proves nothing", advice)),
        Ok(url) => Ok(Trust::KeyAt(url)),
        _ if text.eq_ignore_ascii_case("none") => Ok(Trust::Unsigned),
        _ if text.starts_with(&format!("{begin}\n")) && text.ends_with(&end) => Ok(Trust::Key(format!("{text}\n"))),
        _ => Err(Invalid::new("this is neither a public key nor a URL", advice)),
    }
}

fn of_upstream(kubernetes: Version) -> Vec<Repository> {
    let repository = |(format, key): (Format, &str)| {
        let url = format!(
            "https://{UPSTREAM}/core:/stable:/v{}.{}/{format}/",
            kubernetes.major, kubernetes.minor
        );
        let trust = Trust::KeyAt(format!("{url}{key}").parse().ok()?);
        Some(Repository {
            format,
            url: url.parse().ok()?,
            suite: Vec::new(),
            trust,
        })
    };
    [(Format::Deb, "Release.key"), (Format::Rpm, "repodata/repomd.xml.key")]
        .into_iter()
        .filter_map(repository)
        .collect()
}

impl Cluster {
    pub fn etcd_package_note(&self) -> Option<String> {
        let upstream = of_upstream(self.version);
        let is_upstream = self
            .packages
            .as_ref()?
            .repositories
            .iter()
            .all(|it| upstream.contains(it));
        (is_upstream && !self.is_adopted && matches!(self.etcd, Etcd::Systemd { .. })).then(|| {
            format!(
                "{UPSTREAM} has no etcd, and a distribution's is often older than the {} that kubeadm needs. Unless the \
                 hosts have one, name a repository that has it in `packages.repositories`.",
                Kubeadm::of(self.version).oldest_etcd
            )
        })
    }
}

fn repository(typed: &TypedRepository, item: &At<impl Sized>, problems: &mut Problems) -> Option<Repository> {
    if typed.deb.is_absent() == typed.rpm.is_absent() {
        problems.error(&item.place, "a repository needs one URL", "Give either `deb` or `rpm`.");
        return None;
    }
    let (format, url) = if typed.rpm.is_absent() {
        (Format::Deb, &typed.deb)
    } else {
        (Format::Rpm, &typed.rpm)
    };
    let named = typed.suite.get().filter(|suite| !suite.as_str().ends_with('/'));
    if let Some(place) = typed
        .suite
        .place()
        .or(typed.components.place())
        .filter(|_| format == Format::Rpm)
    {
        problems.error(place, "only apt has suites and components", "Remove it.");
    } else if let Some(place) = typed.components.place().filter(|_| named.is_none()) {
        problems.error(
            place,
            "a flat repository has no components",
            "Remove them, or name the `suite`.",
        );
    }
    if let Some(key) = typed.key.at().filter(|key| key.value == Trust::Unsigned) {
        problems.warn(
            &key.place,
            "whoever can answer for this URL can run programs as root",
            "Sign the repository.",
        );
    }
    let mut suite: Vec<_> = typed.suite.get().into_iter().cloned().collect();
    suite.extend(typed.components.items().iter().map(|word| word.value.clone()));
    suite.extend("main".parse().ok().filter(|_| named.is_some() && suite.len() == 1));
    Some(Repository {
        format,
        url: url.get()?.clone(),
        suite,
        trust: typed.key.get().cloned().unwrap_or(Trust::HostKeys),
    })
}

pub fn validate(
    typed: Option<&Either<bool, Typed>>,
    kubernetes: Option<Version>,
    problems: &mut Problems,
) -> Option<Packages> {
    let upstream = kubernetes.map(of_upstream).unwrap_or_default();
    let typed = match typed {
        Some(Either::Short(false)) => return None,
        Some(Either::Long(typed)) => typed,
        _ => &Typed::default(),
    };
    let mut listed = Vec::new();
    for item in typed.repositories.items() {
        match &item.value {
            Either::Short(Upstream) => listed.extend(upstream.iter().map(|it| (it.clone(), &item.place))),
            Either::Long(long) => listed.extend(repository(long, item, problems).map(|it| (it, &item.place))),
        }
    }
    let same = listed.iter().map(|(it, place)| {
        (
            (it.format, it.url.as_str().trim_end_matches('/'), it.suite.first()),
            *place,
        )
    });
    refuse_repeats(same, "repository", "Keep one.", problems);
    let repositories = if typed.repositories.is_absent() {
        upstream
    } else {
        listed.into_iter().map(|(it, _)| it).collect()
    };
    Some(Packages {
        repositories,
        containerd: typed.containerd.get().cloned(),
    })
}
