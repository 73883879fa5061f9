//! Rules for the firewall's settings.

use std::collections::BTreeSet;

use joinwright_model::names::{Role, Roles};
use joinwright_model::plan::{self, ExtraPort};
use joinwright_model::ports::{ETCD_CLIENT, ETCD_PEER, FirewallMode, TCP, Traffic};

use crate::config::parsed;
use crate::limits::MOST_EXTRA_PORTS;
use crate::yaml::{At, Either, Problems};

#[derive(Debug)]
pub struct Firewall {
    mode: FirewallMode,
    /// Each with the roles that have it; none stands for all.
    extra_ports: Vec<(ExtraPort, Vec<Role>)>,
}

impl Firewall {
    /// The same, in whatever order the ports were typed.
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&self.extra_ports.iter().collect::<BTreeSet<_>>())
    }

    pub fn of(&self, roles: &Roles) -> plan::Firewall {
        let own = self
            .extra_ports
            .iter()
            .filter(|(_, on)| on.is_empty() || on.iter().any(|role| roles.has(*role)));
        let own: BTreeSet<_> = own.map(|(port, _)| port.clone()).collect();
        plan::Firewall {
            mode: self.mode,
            extra_ports: own.into_iter().collect(),
        }
    }
}

pub fn includes(traffic: Traffic, tcp_port: u16) -> bool {
    let within = |(first, last)| (first..=last).contains(&tcp_port);
    traffic
        .parts()
        .iter()
        .any(|(protocol, ports)| *protocol == TCP && ports.is_some_and(within))
}

fn extra_port(
    typed: &At<Either<Traffic, parsed::ExtraPort>>,
    problems: &mut Problems,
) -> Option<(ExtraPort, Vec<Role>)> {
    let (traffic, from, roles) = match &typed.value {
        Either::Short(traffic) => (*traffic, BTreeSet::new(), Vec::new()),
        Either::Long(long) => {
            let roles = long.roles.items().iter().map(|role| role.value).collect();
            (
                *long.port.get()?,
                long.from.items().iter().map(|caller| caller.value.0).collect(),
                roles,
            )
        }
    };
    let to_subnets = from.is_empty() || from.iter().any(|net| net.prefix_len() < net.max_prefix_len());
    if to_subnets && [ETCD_CLIENT, ETCD_PEER].iter().any(|port| includes(traffic, *port)) {
        problems.error(
            &typed.place,
            "etcd's ports open to single addresses only",
            "List them under `from`.",
        );
    }
    Some((
        ExtraPort {
            traffic,
            from: from.into_iter().collect(),
        },
        roles,
    ))
}

pub fn validate(typed: Option<&parsed::Firewall>, problems: &mut Problems) -> Firewall {
    let extras = typed.map_or(&[][..], |typed| typed.extra_ports.items());
    let callers = |extra: &At<Either<Traffic, parsed::ExtraPort>>| match &extra.value {
        Either::Short(_) => 1,
        Either::Long(long) => long.from.items().len().max(1),
    };
    if let Some(last) = extras
        .last()
        .filter(|_| extras.iter().map(callers).sum::<usize>() > MOST_EXTRA_PORTS)
    {
        let message = format!("the ports and their callers pass the limit of {MOST_EXTRA_PORTS}");
        problems.error(&last.place, message, "Use ranges and subnets.");
    }
    Firewall {
        mode: typed
            .and_then(|typed| typed.mode.get().copied())
            .unwrap_or(plan::Firewall::default().mode),
        extra_ports: extras.iter().filter_map(|extra| extra_port(extra, problems)).collect(),
    }
}
