//! Decides whether a new cluster may be initialised, from what the other nodes report about themselves.
//!
//! A reinstalled host must never create a second cluster beside the existing one. So every control plane and etcd
//! member has to reply that it is empty, and a report of an existing cluster from any node is a veto.

use joinwright_model::join;

use super::protocol::{Part, Standing};

const MAX_VETOES_SHOWN: usize = 3;

/// What is about to be initialised.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
//@rename InitTarget
pub enum Subject {
    /// A new etcd cluster, whose members run under systemd.
    Etcd,
    /// A new Kubernetes cluster, with `kubeadm init`.
    Kubernetes,
}

/// The result of asking one node whether it belongs to a cluster.
pub struct PeerStateReply {
    /// The node's name.
    pub node: String,
    /// Whether initialising has to wait for this node's answer. That is so for a control plane, for an etcd member, and
    /// for a worker that shows signs of belonging to a cluster although its agent does not say.
    pub must_answer: bool,
    /// The node's answer, or why there is none.
    //@rename membership
    pub standing: Result<Standing, String>,
}

impl PeerStateReply {
    /// Returns the node's report of an existing cluster, if it has one that forbids initialising `target`.
    pub fn veto(&self, target: Subject) -> Option<String> {
        let membership = self.standing.as_ref().ok()?;
        find_veto(&self.node, membership, target)
    }

    fn is_initialising_etcd(&self) -> bool {
        self.standing
            .as_ref()
            .is_ok_and(|membership| membership.etcd == Part::Founding)
    }
}

/// Returns what in the state of `node` forbids initialising `target`. In the text, "it" is the existing cluster.
pub fn find_veto(node: &str, membership: &Standing, target: Subject) -> Option<String> {
    match membership.kubernetes {
        Part::Held => return Some(format!("{node} has joined it")),
        Part::Founding => return Some(format!("{node} has begun to initialise it")),
        Part::Empty => {}
    }
    // A running etcd is no veto against Kubernetes, because `kubeadm init` needs one.
    if target == Subject::Etcd && membership.etcd == Part::Held {
        return Some(format!("{node} holds its etcd data"));
    }
    membership.hearsay.clone()
}

/// Returns why `target` must not be initialised now, or `None` if it may be.
///
/// `ignore_unanswered` is the flag `--found`. It overrides only missing answers, and never a veto.
//@rename reason_not_to_init
pub fn objection(target: Subject, replies: &[PeerStateReply], ignore_unanswered: bool) -> Option<String> {
    let vetoes: Vec<_> = replies
        .iter()
        .filter_map(|reply| reply.veto(target))
        .take(MAX_VETOES_SHOWN)
        .collect();
    if !vetoes.is_empty() {
        return Some(format!(
            "the cluster already exists, but this host cannot reach it: {}",
            vetoes.join("; ")
        ));
    }

    let missing_answers = describe_missing_answers(replies);
    if !ignore_unanswered && !missing_answers.is_empty() {
        return Some(format!(
            "this host cannot tell whether a cluster exists until every control plane and etcd member has answered. If \
             you are sure that no cluster exists, pass --found\n  - {}",
            join(missing_answers, "\n  - ")
        ));
    }

    if target == Subject::Kubernetes
        && let Some(reply) = replies.iter().find(|reply| reply.is_initialising_etcd())
    {
        return Some(format!("etcd on {} has not reached a quorum yet", reply.node));
    }
    None
}

/// Returns "NODE: ERROR" for each node that must answer and has not.
fn describe_missing_answers(replies: &[PeerStateReply]) -> Vec<String> {
    let mut descriptions = Vec::new();
    for reply in replies {
        if reply.must_answer
            && let Err(error) = &reply.standing
        {
            descriptions.push(format!("{}: {error}", reply.node));
        }
    }
    descriptions
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What may be initialised.
    #[derive(Debug, PartialEq)]
    enum Allowed {
        Both,
        OnlyEtcd,
        OnlyKubernetes,
        Neither,
    }

    fn membership(kubernetes: Part, etcd: Part) -> Result<Standing, String> {
        Ok(Standing {
            kubernetes,
            etcd,
            hearsay: None,
            all_workers_answered: false,
            remembered_veto: None,
        })
    }

    fn no_answer() -> Result<Standing, String> {
        Err("down".to_owned())
    }

    fn control_plane(answer: Result<Standing, String>) -> PeerStateReply {
        PeerStateReply {
            node: "n".into(),
            must_answer: true,
            standing: answer,
        }
    }

    fn worker(answer: Result<Standing, String>) -> PeerStateReply {
        PeerStateReply {
            must_answer: false,
            ..control_plane(answer)
        }
    }

    /// Decides with the replies of an empty control plane and of `other`, without `--found` and then with it.
    fn decide(other: PeerStateReply) -> [Allowed; 2] {
        let replies = [control_plane(membership(Part::Empty, Part::Empty)), other];
        [false, true].map(|ignore_unanswered| {
            let may_init = |target| objection(target, &replies, ignore_unanswered).is_none();
            match (may_init(Subject::Etcd), may_init(Subject::Kubernetes)) {
                (true, true) => Allowed::Both,
                (true, false) => Allowed::OnlyEtcd,
                (false, true) => Allowed::OnlyKubernetes,
                (false, false) => Allowed::Neither,
            }
        })
    }

    #[test]
    fn a_worker_need_not_answer() {
        assert_eq!(decide(worker(no_answer())), [Allowed::Both, Allowed::Both]);
    }

    #[test]
    fn a_control_plane_must_answer_unless_the_flag_is_given() {
        assert_eq!(decide(control_plane(no_answer())), [Allowed::Neither, Allowed::Both]);
    }

    #[test]
    fn a_node_that_has_joined_or_begun_kubeadm_init_vetoes_despite_the_flag() {
        let joined = worker(membership(Part::Held, Part::Empty));
        assert_eq!(decide(joined), [Allowed::Neither, Allowed::Neither]);

        let initialising = control_plane(membership(Part::Founding, Part::Founding));
        assert_eq!(decide(initialising), [Allowed::Neither, Allowed::Neither]);
    }

    #[test]
    fn kubernetes_waits_for_a_new_etcd_to_reach_a_quorum() {
        let new_etcd = control_plane(membership(Part::Empty, Part::Founding));
        assert_eq!(decide(new_etcd), [Allowed::OnlyEtcd, Allowed::OnlyEtcd]);
    }

    #[test]
    fn an_existing_etcd_vetoes_only_a_new_etcd() {
        let existing_etcd = control_plane(membership(Part::Empty, Part::Held));
        assert_eq!(
            decide(existing_etcd),
            [Allowed::OnlyKubernetes, Allowed::OnlyKubernetes]
        );
    }

    #[test]
    fn a_workers_report_that_a_control_plane_passes_on_is_a_veto() {
        let mut answer = membership(Part::Empty, Part::Empty).unwrap();
        answer.hearsay = Some("w1 has joined it".to_owned());
        assert_eq!(decide(control_plane(Ok(answer))), [Allowed::Neither, Allowed::Neither]);
    }
}
