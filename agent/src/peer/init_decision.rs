//! Decides whether a new cluster may be initialised, from what the other nodes report about themselves.
//!
//! A reinstalled host must never create a second cluster beside the existing one. So every control plane and etcd
//! member has to reply that it belongs to no cluster. If any node reports an existing cluster, that is a veto: it
//! forbids initialising.

use joinwright_model::join;

use super::protocol::{Membership, MembershipState};

const MAX_VETOES_SHOWN: usize = 3;
/// The last words of a pool node's veto. They are stored and sent to other agents, so they must not change.
const POOL_VETO_ENDING: &str = " has enrolled in one of its pools";

/// What is about to be initialised.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InitTarget {
    /// A new etcd cluster, whose members run under systemd.
    Etcd,
    /// A new Kubernetes cluster, with `kubeadm init`.
    Kubernetes,
}

/// The result of asking one node whether it belongs to a cluster.
pub struct MembershipReply {
    /// The node's name.
    pub node: String,
    /// Whether initialising has to wait for this node's answer.
    ///
    /// It waits for every control plane and etcd member. It waits for a worker only if that worker shows signs of
    /// belonging to a cluster, such as a running kubelet, while its agent gives no answer.
    pub must_answer: bool,
    /// The node's answer, or why there is none.
    pub membership: Result<MembershipState, String>,
}

impl MembershipState {
    /// Makes an answer that vetoes both a new etcd and a new Kubernetes cluster.
    pub fn from_veto(veto: String) -> Self {
        Self {
            kubernetes: Membership::Empty,
            etcd: Membership::Empty,
            reported_by_worker: Some(veto),
            all_workers_answered: false,
            is_waiting_for_pool_nodes: false,
            remembered_veto: None,
        }
    }
}

impl MembershipReply {
    /// Presents evidence that is no node's own answer as an answer of `source`.
    pub fn from_veto(source: &str, veto: String) -> Self {
        Self {
            node: source.to_owned(),
            must_answer: false,
            membership: Ok(MembershipState::from_veto(veto)),
        }
    }

    /// Returns why this node's answer forbids initialising `target`, or `None` if it does not or there is no answer.
    pub fn veto_against(&self, target: InitTarget) -> Option<String> {
        let membership = self.membership.as_ref().ok()?;
        find_veto(&self.node, membership, target)
    }

    fn is_waiting_for_pool_nodes(&self) -> bool {
        self.membership
            .as_ref()
            .is_ok_and(|membership| membership.is_waiting_for_pool_nodes)
    }

    fn is_initialising_etcd(&self) -> bool {
        self.membership
            .as_ref()
            .is_ok_and(|membership| membership.etcd == Membership::Initialising)
    }
}

/// Returns why the state of `node` forbids initialising `target`, or `None` if it does not.
///
/// The text is meant to follow "the cluster already exists", so its "it" is that cluster.
pub fn find_veto(node: &str, membership: &MembershipState, target: InitTarget) -> Option<String> {
    match membership.kubernetes {
        Membership::Member => return Some(format!("{node} has joined it")),
        Membership::Initialising => return Some(format!("{node} has begun to initialise it")),
        Membership::Empty => {}
    }
    // A running etcd is no veto against Kubernetes, because `kubeadm init` needs it to run.
    if target == InitTarget::Etcd && membership.etcd == Membership::Member {
        return Some(format!("{node} holds its etcd data"));
    }
    // A control plane also passes on a worker's report of an existing cluster.
    membership.reported_by_worker.clone()
}

/// Returns the veto of a pool's node. Such a node shows that a cluster exists, because only a control plane that has
/// joined enrols hosts.
pub fn veto_by_pool_node(name: &str) -> String {
    format!("{name}{POOL_VETO_ENDING}")
}

/// Such a veto holds even if every listed node reports that it is empty, because the pool's node cannot be asked.
pub fn is_veto_by_pool_node(veto: &str) -> bool {
    veto.ends_with(POOL_VETO_ENDING)
}

/// Returns why `target` must not be initialised now, or `None` if it may be.
///
/// `ignore_unanswered` is the flag `--found`, with which the user confirms that no cluster exists yet. It overrides
/// only missing answers, and never a veto.
pub fn reason_not_to_init(target: InitTarget, replies: &[MembershipReply], ignore_unanswered: bool) -> Option<String> {
    let vetoes: Vec<_> = replies
        .iter()
        .filter_map(|reply| reply.veto_against(target))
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

    if let Some(reply) = replies.iter().find(|reply| reply.is_waiting_for_pool_nodes()) {
        return Some(format!(
            "the agent on {} has just started, and waits about a minute in case a pool has nodes of an earlier cluster",
            reply.node
        ));
    }

    if target == InitTarget::Kubernetes
        && let Some(reply) = replies.iter().find(|reply| reply.is_initialising_etcd())
    {
        return Some(format!("etcd on {} has not reached a quorum yet", reply.node));
    }
    None
}

/// Returns "NODE: ERROR" for each node that must answer and has not.
fn describe_missing_answers(replies: &[MembershipReply]) -> Vec<String> {
    let mut descriptions = Vec::new();
    for reply in replies {
        if reply.must_answer
            && let Err(error) = &reply.membership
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

    fn membership(kubernetes: Membership, etcd: Membership) -> Result<MembershipState, String> {
        Ok(MembershipState {
            kubernetes,
            etcd,
            reported_by_worker: None,
            all_workers_answered: false,
            is_waiting_for_pool_nodes: false,
            remembered_veto: None,
        })
    }

    fn no_answer() -> Result<MembershipState, String> {
        Err("down".to_owned())
    }

    fn control_plane(answer: Result<MembershipState, String>) -> MembershipReply {
        MembershipReply {
            node: "n".into(),
            must_answer: true,
            membership: answer,
        }
    }

    fn worker(answer: Result<MembershipState, String>) -> MembershipReply {
        MembershipReply {
            must_answer: false,
            ..control_plane(answer)
        }
    }

    /// Decides with the replies of an empty control plane and of `other`, without `--found` and then with it.
    fn decide(other: MembershipReply) -> [Allowed; 2] {
        let replies = [control_plane(membership(Membership::Empty, Membership::Empty)), other];
        [false, true].map(|ignore_unanswered| {
            let may_init = |target| reason_not_to_init(target, &replies, ignore_unanswered).is_none();
            match (may_init(InitTarget::Etcd), may_init(InitTarget::Kubernetes)) {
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
        let joined = worker(membership(Membership::Member, Membership::Empty));
        assert_eq!(decide(joined), [Allowed::Neither, Allowed::Neither]);

        let initialising = control_plane(membership(Membership::Initialising, Membership::Initialising));
        assert_eq!(decide(initialising), [Allowed::Neither, Allowed::Neither]);
    }

    #[test]
    fn one_control_plane_that_waits_for_pool_nodes_holds_up_the_init_despite_the_flag() {
        let mut answer = membership(Membership::Empty, Membership::Empty).unwrap();
        answer.is_waiting_for_pool_nodes = true;
        assert_eq!(decide(control_plane(Ok(answer))), [Allowed::Neither, Allowed::Neither]);
    }

    #[test]
    fn kubernetes_waits_for_a_new_etcd_to_reach_a_quorum() {
        let new_etcd = control_plane(membership(Membership::Empty, Membership::Initialising));
        assert_eq!(decide(new_etcd), [Allowed::OnlyEtcd, Allowed::OnlyEtcd]);
    }

    #[test]
    fn an_existing_etcd_vetoes_only_a_new_etcd() {
        let existing_etcd = control_plane(membership(Membership::Empty, Membership::Member));
        assert_eq!(
            decide(existing_etcd),
            [Allowed::OnlyKubernetes, Allowed::OnlyKubernetes]
        );
    }

    #[test]
    fn a_workers_report_that_a_control_plane_passes_on_is_a_veto() {
        let mut answer = membership(Membership::Empty, Membership::Empty).unwrap();
        answer.reported_by_worker = Some("w1 has joined it".to_owned());
        assert_eq!(decide(control_plane(Ok(answer))), [Allowed::Neither, Allowed::Neither]);
    }
}
