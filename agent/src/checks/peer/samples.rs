//! A fake result of probing a peer, for the unit tests of the peer checks.

use joinwright_model::net::Family;
use joinwright_model::ports::Traffic;

use crate::checks::fixture::{links, worker};
use crate::facts::Facts;
use crate::facts::peers::{Meeting, Meetings};
use crate::peer::protocol::{Probe, Sent};
use crate::peer::visit::{Greeting, Path, State, Visit};

/// The facts of w1, which has no firewall, after it has probed cp1. The result has no problem until `change` edits it.
pub fn facts_after_probe(change: impl FnOnce(&mut Visit)) -> Facts {
    let mut result = successful_result();
    change(&mut result);

    let cp1 = Meeting {
        peer: worker().peers()[0].clone(),
        visit: Ok(result),
    };
    let probes = Meetings {
        others: vec![cp1],
        own: None,
    };
    let interfaces = links(&["eth0 192.0.2.21/24"], &[]);
    given!(worker(); meetings = probes, rules_now = Default::default(), links = interfaces)
}

/// A result with one open path: Flannel's VXLAN port, from w1 to cp1.
fn successful_result() -> Visit {
    let sent = Sent {
        probe: Probe {
            traffic: Traffic::Udp(8472),
            family: Family::V4,
        },
        source: None,
        reach: None,
        path_mtu: 1500,
        largest: 1500,
    };
    Visit {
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
    }
}
