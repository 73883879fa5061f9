//! Where a rule must go to get past an obstacle: as late as it can, so that the owner's bans come first.

use ipnet::IpNet;
use joinwright_model::cni::CniName;
use joinwright_model::net::HasFamily;
use joinwright_model::ports::{ETCD_CLIENT, ETCD_PEER, Group};

use crate::facts::{Fact, Facts};
use crate::firewall::parse::{nft_file, ufw};
use crate::firewall::rules::ban::{ban_on_pods, count_callers, is_zone_target};
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::naming::Manager;
use crate::firewall::rules::opening::{Opening, Part};
use crate::firewall::rules::ours;
use crate::firewall::rules::outcome::Stop;
use crate::firewall::rules::packets::Spot;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{Action, Backend, Chain, Key, Origin, Rule, Ruleset, TCP, Table};
use crate::firewall::rules::site::{Placed, Position, Site};
use crate::firewall::system::nft_includes::with_includes;
use crate::host::files;
use crate::host::systemd::Unit;

/// How to get past an obstacle.
#[derive(Clone)]
pub enum Choice {
    /// A rule at `site`. In the obstacle's table, that is `index` of `chain`.
    Rule { site: Site, chain: usize, index: usize },
    /// What makes the pods' subnet a source of firewalld's zone `trusted`.
    TrustPods(Vec<Placed>),
}

/// Trusting the pods would open etcd to them.
pub fn etcd_exceptions(facts: &Facts, pods: IpNet) -> Option<Opening> {
    let layout = facts.expected.layout();
    (Group::EtcdMembers.includes(&facts.expected.roles, &layout) && layout.cni.name != CniName::CalicoEtcd).then(|| {
        Opening {
            way: Direction::In,
            family: pods.family(),
            protocol: Some(TCP),
            ports: Some((ETCD_CLIENT, ETCD_PEER)),
            clients: Some(pods),
            servers: None,
            part: Part::Exception,
        }
    })
}

/// For a site whose position is the first or the last.
fn at_either_end(table: &Table, site: Site, opening: &Opening) -> Option<Choice> {
    let chain = ours::chain_for(
        table,
        &Placed {
            site: site.clone(),
            opening: opening.clone(),
        },
    )?;
    let index = if *site.position() == Position::Last {
        table.chains[chain].rules.len()
    } else {
        0
    };
    Some(Choice::Rule { site, chain, index })
}

fn trust_pods(facts: &Facts, table: &Table, pods: IpNet, opening: &Opening) -> Option<Choice> {
    // A source can be in one zone only, and whoever put it in another meant it.
    let dispatching = table
        .chains
        .iter()
        .filter(|chain| chain.base.is_some() || chain.name.contains("_ZONES") || chain.name.ends_with("_POLICIES"));
    let mut dispatch = dispatching.flat_map(|chain| &chain.rules).filter(|rule| !rule.is_ours);
    let addresses = Ranges::of_nets([pods]);
    if dispatch.any(|rule| rule.listed(Key::Source).overlaps(&addresses)) || ban_on_pods(table, pods).is_some() {
        return None;
    }
    let place = |permanent, opening| Placed {
        site: Site::Firewalld {
            zone: "trusted".to_owned(),
            permanent,
            position: Position::Unchecked,
        },
        opening,
    };
    let permanent = table.origin != Origin::Kernel;
    let openings = etcd_exceptions(facts, pods).into_iter().chain([opening.clone()]);
    let mut placed: Vec<_> = openings.map(|opening| place(permanent, opening)).collect();
    // Once firewalld starts, the runtime source will be ours too.
    if permanent
        && facts
            .units()
            .is_ok_and(|units| !units.is("firewalld.service", Unit::is_active))
    {
        placed.push(place(false, opening.clone()));
    }
    Some(Choice::TrustPods(placed))
}

fn in_firewalld(facts: &Facts, table: &Table, zone: &str, stop: &Stop, opening: &Opening) -> Option<Choice> {
    let source = opening
        .clients
        .filter(|_| opening.for_firewalld(&Position::Last).is_some())?;
    if opening.way != Direction::In {
        return trust_pods(facts, table, source, opening);
    }
    let position = if is_zone_target(table, stop.spot.chain, stop.zone) {
        Position::Last
    } else {
        Position::First
    };
    let site = Site::Firewalld {
        zone: zone.to_owned(),
        permanent: table.origin != Origin::Kernel,
        position,
    };
    at_either_end(table, site, opening)
}

fn in_ufw(table: &Table, stop: &Stop, opening: &Opening) -> Fact<Option<Choice>> {
    let chain = &table.chains[stop.spot.chain].name;
    let user_rules = files::required(&ufw::path("user", opening.family))?.text;
    let comes_before_user_rules = chain.contains("-before-") || chain.ends_with("-not-local");
    let position = if comes_before_user_rules || chain.contains("-user-") {
        Position::First
    } else {
        Position::Last
    };
    if opening.for_ufw().is_some() && !comes_before_user_rules && !opening.has_namesake_in_ufw(&user_rules) {
        return Ok(at_either_end(table, Site::Ufw { position }, opening));
    }
    let part = if position == Position::Last { "after" } else { "before" };
    let site = Site::Iptables {
        backend: table.backend,
        family: opening.family,
        table: table.name.clone(),
        chain: format!(
            "{}-{part}-{}",
            ufw::stem(opening.family),
            table.chains[stop.base].name.to_lowercase()
        ),
        file: Some(ufw::path(part, opening.family)).filter(|_| table.origin != Origin::Kernel),
        position,
    };
    Ok(at_either_end(table, site, opening))
}

/// The rule at `closing`, or the first of those just before it that log what it drops. `None` is the chain's policy.
fn first_closing_rule(chain: &Chain, closing: Option<usize>) -> Option<usize> {
    let earlier = chain.rules[..closing.unwrap_or(chain.rules.len())].iter().enumerate();
    let logging = earlier
        .rev()
        .filter(|(_, rule)| !rule.is_ours)
        .take_while(|(_, rule)| rule.does_nothing());
    logging.last().map(|(index, _)| index).or(closing)
}

/// The line of an nftables file at which a rule starts, if it can be told from the chain's other lines.
fn line_in_nft_file(path: &str, table: &Table, chain: &Chain, index: usize) -> Option<String> {
    let file = files::required(path).ok()?;
    let lines = nft_file::rules_of(
        file.text.as_bytes(),
        &format!("{} {} {}", table.family, table.name, chain.name),
    )?;
    let count_before = |end: usize| chain.rules[..end].iter().filter(|rule| !rule.is_ours).count();
    let (earlier, rest) = lines.split_at_checked(count_before(index))?;
    let line = rest
        .first()
        .filter(|line| lines.len() == count_before(chain.rules.len()) && !earlier.contains(line))?;
    Some(String::from_utf8_lossy(line).into_owned())
}

fn file_of(table: &Table) -> Option<String> {
    if let Origin::File(path) = &table.origin {
        Some(path.clone())
    } else {
        None
    }
}

/// The text by which a rule can be found again when ours is put before it, and the file that has it.
fn text_to_find(table: &Table, chain: &Chain, index: usize) -> Option<(String, Option<String>)> {
    let rule = &chain.rules[index];
    let earlier = &chain.rules[..index];
    match (&table.origin, table.backend) {
        (Origin::File(main), Backend::Nftables) => with_includes(main)
            .into_iter()
            .find_map(|path| Some((line_in_nft_file(&path, table, chain, index)?, Some(path)))),
        (_, Backend::Nftables) => {
            let text = rule.stable_text();
            earlier
                .iter()
                .all(|it| it.stable_text() != text)
                .then_some((text, None))
        }
        _ => {
            let is_appended = rule
                .text
                .split_whitespace()
                .take(2)
                .any(|word| ["-A", "--append"].contains(&word));
            (is_appended && earlier.iter().all(|it| it.text != rule.text)).then(|| (rule.text.clone(), file_of(table)))
        }
    }
}

fn is_plain_word(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
}

/// The rules on the packets' way that ours could precede, from the base chain on.
fn candidates(table: &Table, stop: &Stop) -> Vec<Spot> {
    let mut path = stop.via.clone();
    if stop.spot.rule.is_some() || path.is_empty() {
        path.push(stop.spot);
    }
    // An accept in a shared chain would let in what other rules send there.
    let can_hold_ours = |spot: &&Spot| {
        let name = &table.chains[spot.chain].name;
        let is_dockers = name.starts_with("DOCKER") && name != "DOCKER-USER";
        count_callers(table, spot.chain) == 1 && is_plain_word(name) && !is_dockers
    };
    path.truncate(1 + path[1..].iter().take_while(can_hold_ours).count());
    // Another chain is worth entering only if it has a rule that could be a ban.
    let may_ban = |rule: &Rule| !rule.does_nothing() && rule.plain_action() != Some(Action::Accept);
    let follows_a_ban = |spot: &Spot| {
        let earlier = &table.chains[spot.chain].rules[..spot.rule.unwrap_or(0)];
        earlier.iter().any(|rule| rule.is_ours || may_ban(rule))
    };
    path.truncate(1 + path.iter().rposition(follows_a_ban).unwrap_or(0));
    path
}

/// In a table that no firewall manager runs: just before the rule that closes the port, in that rule's own chain.
fn in_plain_table(table: &Table, stop: &Stop, opening: &Opening) -> Choice {
    let before = |spot: &Spot| {
        let chain = &table.chains[spot.chain];
        let mut indexes = first_closing_rule(chain, spot.rule).into_iter().chain(spot.rule);
        let (index, (text, file)) = indexes.find_map(|index| Some((index, text_to_find(table, chain, index)?)))?;
        Some((spot.chain, index, Position::Before(text), file))
    };
    let spots = candidates(table, stop);
    let (chain, index, position, file) = spots
        .iter()
        .rev()
        .find_map(before)
        .unwrap_or_else(|| match spots[0].rule {
            Some(_) => (stop.base, 0, Position::First, file_of(table)),
            None => (
                stop.base,
                table.chains[stop.base].rules.len(),
                Position::Last,
                file_of(table),
            ),
        });
    let table_name = table.name.clone();
    let name = table.chains[chain].name.clone();
    let site = match table.backend {
        Backend::Nftables => Site::Nftables {
            family: table.family.clone(),
            table: table_name,
            chain: name,
            file,
            position,
        },
        backend => Site::Iptables {
            backend,
            family: opening.family,
            table: table_name,
            chain: name,
            file,
            position,
        },
    };
    Choice::Rule { site, chain, index }
}

/// `None` if it is not ours to open.
pub fn choose(facts: &Facts, rules: &Ruleset, stop: &Stop, opening: &Opening) -> Fact<Option<Choice>> {
    let table = &rules.tables[stop.spot.table];
    let base = &table.chains[stop.base];
    // Whatever we put among a program's own rules would be gone at its next pass.
    let is_a_programs = ["KUBE-", "cali-", "CILIUM_"]
        .iter()
        .any(|start| table.chains[stop.spot.chain].name.starts_with(start))
        || table.is_owned
        || ["kube-proxy", "calico"].contains(&table.name.as_str())
        || matches!(table.origin, Origin::UfwFiles | Origin::FirewalldFiles);
    Ok(match rules.manager(stop) {
        Manager::Firewalld { zone: Some(zone) } => in_firewalld(facts, table, zone, stop, opening),
        Manager::Ufw => in_ufw(table, stop, opening)?,
        Manager::Firewalld { zone: None } => None,
        // An accept in a NAT chain would skip the translations after it.
        Manager::Nobody if is_a_programs || base.base.as_ref().is_some_and(|base| base.is_nat) => None,
        Manager::Nobody if !is_plain_word(&table.name) || !is_plain_word(&base.name) => None,
        Manager::Nobody => Some(in_plain_table(table, stop, opening)),
    })
}
