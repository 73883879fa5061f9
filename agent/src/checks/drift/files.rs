use joinwright_model::bundle::Kind;
use joinwright_model::paths::{
    BOOTSTRAP_TOKEN, CALICO_CNI, HOSTNAME, KUBEADM, KUBEADM_REJOIN, KUBEADM_SETTINGS, MODULES, PROXY, PROXY_DROP_IN,
    REGISTRY_MIRRORS, SYSCTL,
};

use crate::checks::prelude::*;
use crate::facts::installed::{Deviation, Difference};

pub const CHECK: Check = Check {
    id: "drift.files",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "The installed files are the bundle's",
    why: "An etcd.conf that differs on one host, or a CA that `kubeadm reset` removed, breaks the cluster in ways that point \
          elsewhere. Files whose effect another check judges only warn here, and a replaced certificate is left to the pki \
          checks.",
    fix: "Run `apply`. To keep a change, make it in the cluster file and render again.",
    preconditions: &[Precondition::Bundle],
    judge,
};

fn problem(facts: &Facts, Difference { file, deviation }: &Difference) -> Option<Verdict> {
    let (path, joined) = (file.path.as_str(), facts.expected.has_joined());
    let is_leaf = matches!(file.kind, Kind::Certificate | Kind::Key);
    let evidence = match deviation {
        // Calico writes its own once it runs.
        _ if joined && path == CALICO_CNI => return None,
        Deviation::Content if is_leaf => return None,
        Deviation::Mode(_) if is_leaf || (file.kind == Kind::Authority && path.ends_with("ca.key")) => return None,
        Deviation::Missing if file.kind == Kind::Block => format!("{path} lacks joinwright's block"),
        Deviation::Missing => format!("{path} is missing"),
        Deviation::Content => format!("{path} differs"),
        Deviation::Mode(mode) => format!("{path} has mode {mode:04o}, not {}", file.mode),
    };
    let judged_elsewhere = file.kind == Kind::Block || [HOSTNAME, SYSCTL, MODULES].contains(&path);
    let used_up = joined && [KUBEADM, KUBEADM_REJOIN, KUBEADM_SETTINGS, BOOTSTRAP_TOKEN].contains(&path);
    let only_for_pulls = [PROXY, PROXY_DROP_IN, REGISTRY_MIRRORS]
        .iter()
        .any(|own| file.path.is_within(own));
    let fails = !only_for_pulls && !judged_elsewhere && !used_up && !matches!(deviation, Deviation::Mode(_));
    Some(Verdict::fail_or_warn(fails, "the host's files are not the bundle's", CHECK.fix).because(evidence))
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let files = facts.expected.bundle().map_or(0, |bundle| bundle.manifest.files.len());
    let problems = facts
        .installed_files()?
        .iter()
        .filter_map(|difference| problem(facts, difference));
    Ok(Verdict::pass(format!("the bundle's {} are installed", count(files, "file"))).unless(problems))
}
