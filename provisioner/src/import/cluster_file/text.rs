//! Writes the settings out, and holds the text to `validate`.

use std::collections::BTreeSet;

use joinwright_model::report::Status::{Fail, Warn};

use super::{MARK, Setting, Settings};
use crate::config::Cluster;
use crate::import::findings::{Findings, INVALID, KUBEADM};
use crate::import::state::candidates::Key;
use crate::yaml::Problem;
use crate::yaml::write::flow;

#[rustfmt::skip]
const ORDER: [&str; 12] = [
    "apiVersion", "name", "version", "endpoint", "kubernetes", "network", "mode", "address", "roles", "etcd", "nodes", "kubeadm",
];
/// The cluster runs without these, so one that is refused is left out.
const OPTIONAL: [&str; 8] = [
    "kubeadm",
    "settings",
    "labels",
    "taints",
    "ssh",
    "encapsulation",
    "extraSANs",
    "imageRepository",
];

/// Whose setting a line holds: the cluster's at 0, and then each node's. A line that opens a map has that map's key.
type Origin = (usize, Key);

#[derive(Default)]
struct Text {
    text: String,
    origins: Vec<Origin>,
}

impl Text {
    fn settings(&mut self, owner: usize, settings: &Settings, wanted: impl Fn(&Key) -> bool) {
        let rank = |part: &String| {
            (
                ORDER.iter().position(|it| it == part).unwrap_or(ORDER.len()),
                part.clone(),
            )
        };
        let mut sorted: Vec<_> = settings.0.iter().filter(|(key, _)| wanted(key)).collect();
        sorted.sort_by_cached_key(|(key, _)| key.iter().map(rank).collect::<Vec<_>>());
        let mut open: &[String] = &[];
        for (key, Setting { value, comment, .. }) in sorted {
            let shared = key
                .iter()
                .zip(open)
                .take_while(|(a, b)| a == b)
                .count()
                .min(key.len() - 1);
            for (depth, part) in key.iter().enumerate().skip(shared) {
                let start = match owner {
                    0 => "",
                    _ if open.is_empty() && depth == 0 => "  - ",
                    _ => "    ",
                };
                self.text += &format!("{start}{}{}:", "  ".repeat(depth), flow(&part.as_str().into()));
                if depth + 1 == key.len() {
                    self.text += &format!(" {}", if value == MARK { MARK.to_owned() } else { flow(value) });
                    self.text.extend(comment.iter().map(|comment| format!("  # {comment}")));
                }
                self.text.push('\n');
                self.origins.push((owner, key[..=depth].to_vec()));
            }
            open = key;
        }
    }

    fn of(all: &[Settings]) -> Self {
        let mut text = Self::default();
        text.settings(0, &all[0], |key| key[0] != "kubeadm");
        if all.len() > 1 {
            text.text += "nodes:\n";
            text.origins.push((0, vec!["nodes".to_owned()]));
        }
        all.iter()
            .enumerate()
            .skip(1)
            .for_each(|(owner, node)| text.settings(owner, node, |_| true));
        text.settings(0, &all[0], |key| key[0] == "kubeadm");
        text
    }

    fn origin(&self, problem: &Problem) -> Option<&Origin> {
        self.origins.get(problem.place.line.checked_sub(1)?)
    }
}

/// Leaves out what is optional and refused. Returns whether there was any.
fn drop_refused(all: &mut [Settings], text: &Text, errors: &[Problem], findings: &mut Findings) -> bool {
    let mut has_dropped = false;
    for problem in errors {
        let Some((owner, key)) = text.origin(problem) else {
            continue;
        };
        if !key.iter().any(|part| OPTIONAL.contains(&part.as_str())) {
            continue;
        }
        let refused: BTreeSet<_> = all[*owner]
            .0
            .range(key.clone()..)
            .map(|it| it.0)
            .take_while(|it| it.starts_with(key))
            .cloned()
            .collect();
        for (own, place) in refused
            .into_iter()
            .filter_map(|own| all[*owner].0.remove(&own)?.place.map(|place| (own, place)))
        {
            let what = format!("{}, because {}. {}", own.join("."), problem.message, problem.advice);
            if key[0] == "kubeadm"
                && ["unknown key", "no longer has"]
                    .iter()
                    .any(|it| problem.message.contains(it))
            {
                findings.add(KUBEADM, Warn, &place, what);
            } else {
                findings.left_out(&place, what);
            }
            has_dropped = true;
        }
    }
    has_dropped
}

pub fn validated(cluster: Settings, nodes: Vec<Settings>, findings: &mut Findings) -> String {
    let mut all: Vec<_> = [cluster].into_iter().chain(nodes).collect();
    // A refusal can hide the next.
    let mut rounds = 0..8;
    let (text, problems) = loop {
        let text = Text::of(&all);
        let (_, problems) = Cluster::read(text.text.as_bytes());
        if rounds.next().is_none() || !drop_refused(&mut all, &text, &problems.errors, findings) {
            break (text, problems);
        }
    };
    for (status, problem) in problems
        .errors
        .iter()
        .map(|it| (Fail, it))
        .chain(problems.warnings.iter().map(|it| (Warn, it)))
    {
        let setting = text.origin(problem).and_then(|(owner, key)| all[*owner].0.get(key));
        if setting.is_none_or(|it| it.value != MARK) {
            let place = setting
                .and_then(|it| it.place.as_ref())
                .map_or(format!("line {}", problem.place.line), ToString::to_string);
            findings.add(
                INVALID,
                status,
                place,
                format!("for {}, {}. {}", problem.place.key, problem.message, problem.advice),
            );
        }
    }
    text.text
}
