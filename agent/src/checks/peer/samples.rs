//! A visit for the tests of the checks.

use joinwright_model::net::Family;
use joinwright_model::ports::Traffic;

use crate::checks::fixture::{links, worker};
use crate::facts::Facts;
use crate::facts::peers::{Meeting, Meetings};
use crate::peer::protocol::{Probe, Sent};
use crate::peer::visit::{Greeting, Path, State, Visit};

/// w1, without a firewall, after a sound visit to cp1 has been changed.
pub fn after_visit(change: impl FnOnce(&mut Visit)) -> Facts {
    let probe = Probe {
        traffic: Traffic::Udp(8472),
        family: Family::V4,
    };
    let sent = Sent {
        probe,
        source: None,
        reach: None,
        path_mtu: 1500,
        largest: 1500,
    };
    let mut visit = Visit {
        greeting: Greeting {
            welcome: Default::default(),
            key: String::new(),
            clock_lead: time::Duration::ZERO,
        },
        paths: vec![Path {
            is_outward: true,
            sent,
            state: State::Open,
        }],
        carries_full_tcp: Ok(true),
        blocks: Ok(Vec::new()),
    };
    change(&mut visit);
    let others = vec![Meeting {
        peer: worker().plan().unwrap().peers[0].clone(),
        visit: Ok(visit),
    }];
    given!(worker(); meetings = Meetings { others, own: None }, rules_now = Default::default(), links = links(&["eth0 192.0.2.21/24"], &[]))
}
