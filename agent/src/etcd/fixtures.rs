//! Builds etcd members and endpoint replies for tests.
//!
//! One number identifies a member: member 11 has the id 11 and the address 192.0.2.11. The cluster's id is 0xc1.

use super::cluster_status::ClusterStatus;
use super::endpoint_status::{EndpointReply, EndpointStatus};
use super::id::Id;
use super::member::Member;
use super::metrics::Metrics;
use crate::host::network::reachability::Reachability;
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
pub fn healthy_reply(id: u8, members: &[Member]) -> EndpointReply {
    let status = EndpointStatus {
        cluster_id: Some(Id(0xc1)),
        member_id: Id(id.into()),
        has_leader: true,
        leader_id: Some(Id(11)),
        version: "3.5.30".into(),
        term: Some(2),
        alarms: Some(Vec::new()),
        members: Some(members.to_vec()),
        metrics: Some(Metrics::default()),
        ..EndpointStatus::default()
    };
    EndpointReply {
        status: Ok(status),
        ..refused_reply(id)
    }
}

/// The reply of a member that runs and knows no leader.
pub fn leaderless_reply(id: u8, members: &[Member]) -> EndpointReply {
    edit_status(healthy_reply(id, members), |status| {
        status.has_leader = false;
        status.leader_id = None;
        status.read_error = Some(RequestError::Other("no leader".into()));
    })
}

/// The result for a member whose host refuses the connection.
pub fn refused_reply(id: u8) -> EndpointReply {
    EndpointReply {
        url: format!("https://192.0.2.{id}:2379").parse().unwrap(),
        status: Err(RequestError::Connection(Reachability::Refused)),
    }
}

/// Returns `reply` with its status changed by `edit`.
pub fn edit_status(mut reply: EndpointReply, edit: impl FnOnce(&mut EndpointStatus)) -> EndpointReply {
    edit(reply.status.as_mut().unwrap());
    reply
}

/// Returns `reply` with its metrics changed by `edit`.
pub fn edit_metrics(reply: EndpointReply, edit: impl FnOnce(&mut Metrics)) -> EndpointReply {
    edit_status(reply, |status| edit(status.metrics.as_mut().unwrap()))
}

/// One reply for each member. Those in `live_ids` are healthy, and the others refuse the connection.
pub fn replies_with_live_members(members: &[Member], live_ids: &[u8]) -> Vec<EndpointReply> {
    let mut replies = Vec::new();
    for member in members {
        let id = member.id.0 as u8;
        if live_ids.contains(&id) {
            replies.push(healthy_reply(id, members));
        } else {
            replies.push(refused_reply(id));
        }
    }
    replies
}

/// The status of a cluster in which only the members in `live_ids` answer.
pub fn build_cluster_status(members: &[Member], live_ids: &[u8]) -> ClusterStatus {
    ClusterStatus::from_replies(&replies_with_live_members(members, live_ids)).unwrap()
}
