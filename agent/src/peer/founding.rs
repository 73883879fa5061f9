//! Whether a cluster may be founded, from what each node says of itself.

use joinwright_model::join;

use super::protocol::{Part, Standing};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Etcd,
    Kubernetes,
}

pub struct PeerStateReply {
    pub node: String,
    /// A control plane or an etcd member; or a worker that shows signs of a cluster, and does not say.
    pub must_answer: bool,
    pub standing: Result<Standing, String>,
}

impl PeerStateReply {
    /// What it knows of an earlier cluster.
    pub fn veto(&self, subject: Subject) -> Option<String> {
        let (node, standing) = (&self.node, self.standing.as_ref().ok()?);
        match standing {
            Standing {
                kubernetes: Part::Held, ..
            } => Some(format!("{node} has joined it")),
            Standing {
                kubernetes: Part::Founding,
                ..
            } => Some(format!("{node} has begun to found it")),
            Standing { etcd: Part::Held, .. } if subject == Subject::Etcd => {
                Some(format!("{node} holds its etcd data"))
            }
            _ => standing.hearsay.clone(),
        }
    }
}

/// Why `subject` must not be founded now. No flag overrides a veto.
pub fn objection(subject: Subject, words: &[PeerStateReply], ignores_silence: bool) -> Option<String> {
    let vetoes: Vec<_> = words.iter().filter_map(|word| word.veto(subject)).take(3).collect();
    if !vetoes.is_empty() {
        return Some(format!(
            "the cluster exists, and does not answer here: {}",
            vetoes.join("; ")
        ));
    }
    let silent = words.iter().filter(|word| word.must_answer && !ignores_silence);
    let silent: Vec<_> = silent
        .filter_map(|it| Some(format!("{}: {}", it.node, it.standing.as_ref().err()?)))
        .collect();
    if !silent.is_empty() {
        return Some(format!(
            "it cannot tell whether a cluster exists until every control plane and etcd member has said so; if you are sure \
             that none does, pass --found\n  - {}",
            join(silent, "\n  - ")
        ));
    }
    let is_forming = |word: &&PeerStateReply| {
        word.standing
            .as_ref()
            .is_ok_and(|standing| standing.etcd == Part::Founding)
    };
    let forming = words
        .iter()
        .find(is_forming)
        .filter(|_| subject == Subject::Kubernetes)?;
    Some(format!("etcd on {} has yet to find its quorum", forming.node))
}

#[cfg(test)]
mod tests {
    use super::*;
    use Part::{Empty, Founding, Held};

    fn word(must_answer: bool, parts: Option<(Part, Part)>) -> PeerStateReply {
        let standing = parts.map(|(kubernetes, etcd)| Standing {
            kubernetes,
            etcd,
            hearsay: None,
            all_workers_answered: false,
            remembered_veto: None,
        });
        PeerStateReply {
            node: "n".into(),
            must_answer,
            standing: standing.ok_or("down".into()),
        }
    }

    /// Whether etcd and Kubernetes may be founded, and whether they may with --found.
    fn may(other: PeerStateReply) -> [bool; 4] {
        let words = [word(true, Some((Empty, Empty))), other];
        [
            (Subject::Etcd, false),
            (Subject::Kubernetes, false),
            (Subject::Etcd, true),
            (Subject::Kubernetes, true),
        ]
        .map(|(subject, flag)| objection(subject, &words, flag).is_none())
    }

    #[test]
    fn only_a_servers_silence_holds_it_up_and_the_flag_overrides_nothing_else() {
        assert_eq!(may(word(false, None)), [true; 4]);
        assert_eq!(may(word(true, None)), [false, false, true, true]);
        assert_eq!(may(word(false, Some((Held, Empty)))), [false; 4]);
        assert_eq!(may(word(true, Some((Founding, Founding)))), [false; 4]);
        assert_eq!(may(word(true, Some((Empty, Founding)))), [true, false, true, false]);
        assert_eq!(may(word(true, Some((Empty, Held)))), [false, true, false, true]);
        let hearsay = Some("w1 has joined it".to_owned());
        assert_eq!(
            may(PeerStateReply {
                standing: Ok(Standing {
                    kubernetes: Empty,
                    etcd: Empty,
                    hearsay,
                    all_workers_answered: false,
                    remembered_veto: None
                }),
                ..word(true, None)
            }),
            [false; 4]
        );
    }
}
