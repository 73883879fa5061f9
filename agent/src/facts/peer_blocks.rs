//! Works out which required traffic between this host and a peer is blocked by this host's firewall.
//!
//! Agents report that to each other, so that a failed probe can be traced to a rule on either host.

use std::net::IpAddr;

use joinwright_model::names::Roles;
use joinwright_model::plan::Peer;
use joinwright_model::ports::Traffic;

use super::firewall::needs::FlowBuilder;
use super::{Fact, Facts};
use crate::firewall::evaluate::need::Need;
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::ruleset::{Ruleset, TCP};
use crate::peer::protocol::{Block, Probe};

impl Facts {
    /// Returns the required traffic to and from `peer` that this host's firewall blocks.
    //@rename firewall_blocks_for_peer
    pub fn blocks_towards(&self, peer: &Peer) -> Fact<Vec<Block>> {
        let addresses: Vec<_> = peer.addresses.iter().collect();
        self.blocks(&peer.roles, &addresses)
    }

    /// Returns the required traffic that this host's firewall blocks, to and from a host with these roles and
    /// addresses.
    //@rename firewall_blocks_for
    pub fn blocks(&self, roles: &Roles, addresses: &[IpAddr]) -> Fact<Vec<Block>> {
        let rules = self.rules_now()?;
        let mut builder = FlowBuilder::new(&self.expected, self.links()?);
        for direction in [Direction::In, Direction::Out] {
            builder.between(direction, roles, addresses);
        }

        let mut blocks = Vec::new();
        for required in builder.finish() {
            if let Some(block) = self.find_block(&required, rules)? {
                blocks.push(block);
            }
        }
        Ok(blocks)
    }

    fn find_block(&self, required: &Need, rules: &Ruleset) -> Fact<Option<Block>> {
        let opening = &required.opening;
        let is_inbound = opening.way == Direction::In;
        let probe = Probe {
            traffic: Traffic::of(opening.protocol.unwrap_or_default(), opening.ports),
            family: opening.family,
        };

        if let Some(obstacle) = self.obstacles(required, rules)?.first() {
            return Ok(Some(Block {
                probe,
                is_inbound,
                is_sure: obstacle.stop.doubt.is_none(),
                is_until_joined: false,
                rule: rules.describe(&obstacle.stop),
            }));
        }

        // Calico drops its tunnel's packets unless they come from a node that has joined.
        if is_inbound && opening.protocol != Some(TCP) && has_calico_chains(rules) {
            return Ok(Some(Block {
                probe,
                is_inbound,
                is_sure: false,
                is_until_joined: true,
                rule: "dropped by Calico, unless it runs on the sender too".to_owned(),
            }));
        }
        Ok(None)
    }
}

fn has_calico_chains(rules: &Ruleset) -> bool {
    rules.tables.iter().any(|table| table.position("cali-INPUT").is_some())
}
