//! Answers of etcd, for tests.

use super::metrics::Metrics;
use super::roster::ClusterStatus;
use super::view::{Answer, View};
use super::{Id, Member};
use crate::host::network::https::RequestError;
use crate::host::network::probe::Reach;

/// A started member at 192.0.2.`last`, whose id is that number.
pub fn member(name: &str, last: u8) -> Member {
    let url = |port| vec![format!("https://192.0.2.{last}:{port}")];
    Member {
        id: Id(last.into()),
        name: name.into(),
        peer_urls: url(2380),
        client_urls: url(2379),
        is_learner: false,
    }
}

/// cp1 at .11, and so on.
pub fn voters(number: u8) -> Vec<Member> {
    (1..=number)
        .map(|index| member(&format!("cp{index}"), 10 + index))
        .collect()
}

pub fn unstarted_learner(last: u8) -> Member {
    Member {
        client_urls: Vec::new(),
        is_learner: true,
        ..member("", last)
    }
}

/// In a quorum that .11 leads.
pub fn up(last: u8, members: &[Member]) -> Answer {
    let view = View {
        cluster: Some(Id(0xc1)),
        member: Id(last.into()),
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
        view: Ok(view),
        ..refused(last)
    }
}

pub fn leaderless(last: u8, members: &[Member]) -> Answer {
    changed(up(last, members), |view| {
        (view.has_leader, view.leader, view.read_trouble) =
            (false, None, Some(RequestError::Other("no leader".into())));
    })
}

pub fn refused(last: u8) -> Answer {
    Answer {
        url: format!("https://192.0.2.{last}:2379").parse().unwrap(),
        view: Err(RequestError::Connection(Reach::Refused)),
    }
}

pub fn changed(mut answer: Answer, change: impl FnOnce(&mut View)) -> Answer {
    change(answer.view.as_mut().unwrap());
    answer
}

pub fn measured(answer: Answer, change: impl FnOnce(&mut Metrics)) -> Answer {
    changed(answer, |view| change(view.metrics.as_mut().unwrap()))
}

/// Every member is asked, and these answer.
pub fn answers(members: &[Member], live: &[u8]) -> Vec<Answer> {
    let answer = |last| {
        if live.contains(&last) {
            up(last, members)
        } else {
            refused(last)
        }
    };
    members.iter().map(|member| answer(member.id.0 as u8)).collect()
}

pub fn roster(members: &[Member], live: &[u8]) -> ClusterStatus {
    ClusterStatus::of(&answers(members, live)).unwrap()
}
