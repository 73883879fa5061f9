//! Builds etcd members and endpoint replies for tests.
//!
//! One number identifies a member: member 11 has the id 11 and the address 192.0.2.11. The cluster's id is 0xc1.

use super::id::Id;
use super::member::Member;
use super::metrics::Metrics;
use super::roster::ClusterStatus;
use super::view::{Answer, View};
use crate::host::network::reachability::Reach;
use crate::host::network::request_error::RequestError;

/// A voter that has started.
pub fn member(name: &str, id: u8) -> Member {
    Member {
        id: Id(id.into()),
        name: name.into(),
        peer_urls: vec![format!("https://192.0.2.{id}:2380")],
        client_urls: vec![format!("https://192.0.2.{id}:2379")],
        is_learner: false,
    }
}

/// The voters cp1, cp2 and so on, with the ids 11, 12 and so on.
pub fn voters(count: u8) -> Vec<Member> {
    (1..=count)
        .map(|number| member(&format!("cp{number}"), 10 + number))
        .collect()
}

/// A learner that was added and has never started.
pub fn unstarted_learner(id: u8) -> Member {
    Member {
        client_urls: Vec::new(),
        is_learner: true,
        ..member("", id)
    }
}

/// The reply of a member that is in a quorum whose leader is member 11.
//@rename healthy_reply
pub fn up(id: u8, members: &[Member]) -> Answer {
    let status = View {
        cluster: Some(Id(0xc1)),
        member: Id(id.into()),
        has_leader: true,
        leader: Some(Id(11)),
        version: "3.5.30".into(),
        term: Some(2),
        alarms: Some(Vec::new()),
        members: Some(members.to_vec()),
        metrics: Some(Metrics::default()),
        ..View::default()
    };
    Answer {
        view: Ok(status),
        ..refused(id)
    }
}

/// The reply of a member that runs and knows no leader.
//@rename leaderless_reply
pub fn leaderless(id: u8, members: &[Member]) -> Answer {
    changed(up(id, members), |status| {
        status.has_leader = false;
        status.leader = None;
        status.read_trouble = Some(RequestError::Other("no leader".into()));
    })
}

/// The result for a member whose host refuses the connection.
//@rename refused_reply
pub fn refused(id: u8) -> Answer {
    Answer {
        url: format!("https://192.0.2.{id}:2379").parse().unwrap(),
        view: Err(RequestError::Connection(Reach::Refused)),
    }
}

/// Returns `reply` with its status changed by `edit`.
//@rename edit_status
pub fn changed(mut reply: Answer, edit: impl FnOnce(&mut View)) -> Answer {
    edit(reply.view.as_mut().unwrap());
    reply
}

/// Returns `reply` with its metrics changed by `edit`.
//@rename edit_metrics
pub fn measured(reply: Answer, edit: impl FnOnce(&mut Metrics)) -> Answer {
    changed(reply, |status| edit(status.metrics.as_mut().unwrap()))
}

/// One reply for each member. Those in `live_ids` are healthy, and the others refuse the connection.
//@rename build_replies
pub fn answers(members: &[Member], live_ids: &[u8]) -> Vec<Answer> {
    let mut replies = Vec::new();
    for member in members {
        let id = member.id.0 as u8;
        if live_ids.contains(&id) {
            replies.push(up(id, members));
        } else {
            replies.push(refused(id));
        }
    }
    replies
}

/// The status of a cluster in which only the members in `live_ids` answer.
//@rename build_cluster_status
pub fn roster(members: &[Member], live_ids: &[u8]) -> ClusterStatus {
    ClusterStatus::of(&answers(members, live_ids)).unwrap()
}
