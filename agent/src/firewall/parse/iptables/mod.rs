//! Tables from the text that `iptables-save` prints and `iptables-restore` reads.

use anyhow::{Result, bail};
use joinwright_model::net::Family;
use joinwright_model::systemd::words as split_words;

use super::ipset::Ipsets;
use super::values;
use crate::firewall::rules::kube_proxy::leads_to_a_pod;
use crate::firewall::rules::ranges::Ranges;
use crate::firewall::rules::ruleset::{
    Action, Backend, Base, Fate, Hook, Key, Origin, Rule, Side, Step, Table, Test, Value,
};

/// Targets after which a packet goes on, as it was in all that we judge.
const HARMLESS: &[&str] = &[
    "AUDIT",
    "CHECKSUM",
    "CLASSIFY",
    "CONNSECMARK",
    "CT",
    "DSCP",
    "ECN",
    "HL",
    "IDLETIMER",
    "LED",
    "LOG",
    "NFLOG",
    "RATEEST",
    "SECMARK",
    "SET",
    "TCPMSS",
    "TCPOPTSTRIP",
    "TEE",
    "TOS",
    "TRACE",
    "TTL",
    "ULOG",
];
/// Matches that mean nothing without their options.
const PLAIN_MATCHES: &[&str] = &[
    "addrtype",
    "comment",
    "connmark",
    "conntrack",
    "iprange",
    "mark",
    "multiport",
    "nfacct",
    "physdev",
    "pkttype",
    "policy",
    "rpfilter",
    "set",
    "state",
    "tcp",
    "udp",
];
const WHOLE_MARK: u128 = 0xffff_ffff;

/// `! --name value ...`
pub struct Setting<'a> {
    pub negated: bool,
    pub name: &'a str,
    pub values: Vec<&'a str>,
    /// It follows the target, and so is the target's.
    is_of_target: bool,
}

pub fn settings(words: &[String]) -> Vec<Setting<'_>> {
    let (mut found, mut negated, mut is_of_target) = (Vec::<Setting<'_>>::new(), false, false);
    for word in words.iter().map(String::as_str) {
        // Users' text may look like an option.
        let awaits_text =
            |it: &&mut Setting<'_>| it.values.is_empty() && (it.name == "--comment" || it.name.ends_with("-prefix"));
        match found.last_mut().filter(awaits_text) {
            Some(setting) => setting.values.push(word),
            None if word == "!" => negated = true,
            None if word.starts_with('-') => {
                let name = short_name(word);
                is_of_target &= name.starts_with("--");
                found.push(Setting {
                    negated: std::mem::take(&mut negated),
                    name,
                    values: Vec::new(),
                    is_of_target,
                });
                is_of_target |= name == "-j";
            }
            None => found
                .last_mut()
                .into_iter()
                .for_each(|setting| setting.values.push(word)),
        }
    }
    found
}

fn short_name(option: &str) -> &str {
    match option {
        "--protocol" => "-p",
        "--source" | "--src" | "--src-range" => "-s",
        "--destination" | "--dst" | "--dst-range" => "-d",
        "--in-interface" => "-i",
        "--out-interface" => "-o",
        "--match" => "-m",
        "--jump" => "-j",
        "--goto" => "-g",
        "--fragment" => "-f",
        "--source-port" | "--source-ports" | "--sports" => "--sport",
        "--destination-port" | "--destination-ports" | "--dports" => "--dport",
        "--state" => "--ctstate",
        other => other,
    }
}

/// `VALUE[/MASK]`
fn mark(text: &str) -> Option<(u128, Option<u128>)> {
    match text.split_once('/') {
        Some((value, mask)) => Some((values::plain_number(value)?, Some(values::plain_number(mask)?))),
        None => Some((values::plain_number(text)?, None)),
    }
}

fn states(list: &str) -> Option<Test> {
    let state = |name: &str| match name {
        "DNAT" => Some(Test::All(vec![Test::is_tracked(), Key::IsTranslated.is(true)])),
        "SNAT" => Some(Test::Unknown),
        _ => Some(Key::State.is(values::number(name, values::STATES)?)),
    };
    list.split(',').map(state).collect::<Option<_>>().map(Test::Any)
}

/// `module` is the last `-m`. `None` is a test that we cannot judge.
fn test(setting: &Setting<'_>, module: &str, all: &[Setting<'_>], sets: &Ipsets) -> Option<Test> {
    let value = setting.values.first().copied().unwrap_or_default();
    let list = |item: &dyn Fn(&str) -> Option<(u128, u128)>| value.split(',').map(item).collect::<Option<Ranges>>();
    let (ports, addresses) = (
        || list(&|it| values::ports(it, ':')),
        || list(&|it| Some(values::addresses(it)?.1)),
    );
    let types = || list(&|it| values::number(it, values::ADDRESS_TYPES).map(|kind| (kind, kind)));
    let flags = |mask, set| {
        Some(
            Value::Of(Key::TcpFlags)
                .masked(values::bits(mask, values::TCP_FLAGS)?)
                .is(values::bits(set, values::TCP_FLAGS)?),
        )
    };
    let if_tracked = |test: Test| Some(Test::All(vec![Test::is_tracked(), test.negated(setting.negated)]));
    let test = match setting.name {
        "-p" if ["all", "0"].contains(&value) => Test::Always(true),
        "-p" => Key::Protocol.is(values::number(value, values::PROTOCOLS)?),
        "-s" => Key::Source.within(addresses()?),
        "-d" => Key::Destination.within(addresses()?),
        "-i" => Test::interface(Side::In, value, '+'),
        "-o" => Test::interface(Side::Out, value, '+'),
        "--sport" => Key::SourcePort.within(ports()?),
        "--dport" => Key::DestinationPort.within(ports()?),
        "--ports" => Test::Any(vec![
            Key::SourcePort.within(ports()?),
            Key::DestinationPort.within(ports()?),
        ]),
        "--syn" => flags("FIN,SYN,RST,ACK", "SYN")?,
        "--tcp-flags" => flags(value, setting.values.get(1)?)?,
        "--ctstate" => states(value)?,
        "--ctdir" => return if_tracked(Key::IsReply.is(value == "REPLY")),
        "--ctorigsrc" => return if_tracked(Key::Client.within(addresses()?)),
        "--ctorigdst" => return if_tracked(Key::Server.within(addresses()?)),
        "--ctorigdstport" => return if_tracked(Key::ServerPort.within(ports()?)),
        "--mark" => {
            let (wanted, mask) = mark(value)?;
            let is_wanted = |key| Value::Of(key).masked(mask.unwrap_or(WHOLE_MARK)).is(wanted);
            if module == "connmark" {
                return if_tracked(is_wanted(Key::ConnectionMark));
            }
            is_wanted(Key::Mark)
        }
        "--src-type" => Key::SourceType.within(types()?),
        "--dst-type" => Key::DestinationType.within(types()?),
        "--pkt-type" => Test::Always(["unicast", "host"].contains(&value)),
        "--match-set" => sets.test(value, setting.values.get(1)?),
        "--pol" => Test::Always(value == "none"),
        // No flow is a fragment, has an extension header, or stays on one bridge.
        "-f" | "--physdev-is-bridged" => Test::Always(false),
        "-m" if ["rt", "frag", "hbh", "dst"].contains(&value) => Test::Always(false),
        // Every flow arrives on the interface that leads back to its source.
        "-m" if value == "rpfilter" => Test::Always(all.iter().all(|other| other.name != "--invert")),
        "-m" if PLAIN_MATCHES.contains(&value) => Test::Always(true),
        "--comment" | "--nfacct-name" | "--dir" | "--limit-iface-in" | "--limit-iface-out" => Test::Always(true),
        _ if module == "rpfilter" => Test::Always(true),
        _ => return None,
    };
    Some(test.negated(setting.negated))
}

/// MARK and CONNMARK.
fn mark_target(own: Key, options: &[&Setting<'_>]) -> Step {
    let option = |name: &str| {
        options
            .iter()
            .find(|it| it.name == name)
            .map(|it| it.values.first().copied().unwrap_or_default())
    };
    let mask = |name: &str| {
        option(name)
            .or(option("--mask"))
            .and_then(values::plain_number)
            .unwrap_or(WHOLE_MARK)
    };
    let change = |key, cleared: u128, flipped| Value::bits(|a, b| a ^ b, Value::Of(key).masked(!cleared), flipped);
    let value = if option("--restore-mark").is_some() {
        return Step::SetMark(change(
            Key::Mark,
            mask("--nfmask"),
            Value::Of(Key::ConnectionMark).masked(mask("--ctmask")),
        ));
    } else if option("--save-mark").is_some() {
        change(own, mask("--ctmask"), Value::Of(Key::Mark).masked(mask("--nfmask")))
    } else if let Some((value, mask)) = option("--set-xmark").and_then(mark) {
        change(own, mask.unwrap_or(WHOLE_MARK), Value::Number(value))
    } else if let Some((value, mask)) = option("--set-mark").and_then(mark) {
        change(own, mask.unwrap_or(WHOLE_MARK) | value, Value::Number(value))
    } else {
        Value::Unknown
    };
    if own == Key::Mark {
        Step::SetMark(value)
    } else {
        Step::SetConnectionMark(value)
    }
}

fn target(table: &Table, jump: &Setting<'_>, options: &[&Setting<'_>]) -> Vec<Step> {
    let name = jump.values.first().copied().unwrap_or_default();
    let action = match (name, table.position(name)) {
        _ if leads_to_a_pod(&table.name, name) => Action::End(Fate::Diverted),
        (_, Some(chain)) if jump.name == "-g" => Action::Goto(chain),
        (_, Some(chain)) => Action::Jump(chain),
        ("ACCEPT" | "MASQUERADE" | "SNAT", _) => Action::Accept,
        ("DROP", _) => Action::End(Fate::Dropped),
        ("REJECT", _) => Action::End(Fate::Rejected),
        ("RETURN", _) => Action::Return,
        ("MARK", _) => return vec![mark_target(Key::Mark, options)],
        ("CONNMARK", _) => {
            return vec![
                Step::Test(Test::is_tracked()),
                mark_target(Key::ConnectionMark, options),
            ];
        }
        _ if name == "NOTRACK" || options.iter().any(|it| it.name == "--notrack") => return vec![Step::Untrack],
        _ if HARMLESS.contains(&name) => return Vec::new(),
        _ => Action::End(Fate::Diverted),
    };
    vec![Step::Do(action)]
}

fn rule(table: &Table, line: &str, words: &[String], sets: &Ipsets) -> Rule {
    let (all, mut module) = (settings(words), "");
    let mut rule = Rule {
        text: line.to_owned(),
        ..Rule::default()
    };
    let is_jump = |setting: &&Setting<'_>| ["-j", "-g"].contains(&setting.name);
    for setting in all.iter().filter(|setting| !is_jump(setting) && setting.name != "-c") {
        match setting.name {
            "-m" => module = setting.values.first().copied().unwrap_or_default(),
            "--comment" => rule.comment = setting.values.first().map(|text| (*text).to_owned()),
            _ => {}
        }
        // In a typed file a match may follow the target, so what we know as a match is one there too.
        match test(setting, module, &all, sets).or((!setting.is_of_target).then_some(Test::Unknown)) {
            Some(Test::Always(true)) | None => {}
            Some(test) => rule.steps.push(Step::Test(test)),
        }
    }
    let options: Vec<_> = all.iter().filter(|setting| setting.is_of_target).collect();
    rule.steps.extend(
        all.iter()
            .find(is_jump)
            .into_iter()
            .flat_map(|jump| target(table, jump, &options)),
    );
    rule
}

fn declare(table: &mut Table, chain: &str) -> usize {
    let position = table.declare(chain);
    if let Some(hook) = Hook::named(chain).filter(|_| chain == chain.to_uppercase() && !chain.ends_with("GRESS")) {
        let priority = match (table.name.as_str(), hook) {
            ("raw", _) => -300,
            ("mangle", _) => -150,
            ("nat", Hook::Prerouting | Hook::Output) => -100,
            ("nat", _) => 100,
            ("security", _) => 50,
            _ => 0,
        };
        let base = Base {
            hook,
            priority,
            is_nat: table.name == "nat",
            drops: false,
            devices: Vec::new(),
        };
        table.chains[position].base.get_or_insert(base);
    }
    position
}

fn command(table: &mut Table, line: &str, sets: &Ipsets) -> Option<()> {
    if line
        .strip_prefix("-A ")
        .or(line.strip_prefix(':'))
        .is_some_and(|chain| leads_to_a_pod(&table.name, chain))
    {
        table.unread += usize::from(line.starts_with('-'));
        return Some(());
    }
    let mut words = split_words(line);
    if let Some(name) = words.first()?.strip_prefix(':') {
        words.splice(..1, ["-P".to_owned(), name.to_owned()]);
    }
    let words = if words[0].starts_with('[') {
        &words[1..]
    } else {
        &words[..]
    };
    match words.first()?.as_str() {
        "-F" | "--flush" if words.len() == 1 => {
            table.chains.iter_mut().for_each(|chain| chain.rules.clear());
            return Some(());
        }
        // Only an unused chain can be deleted.
        "-X" | "--delete-chain" | "-Z" | "--zero" => return Some(()),
        _ => {}
    }
    let [verb, chain, rest @ ..] = words else { return None };
    let position = declare(table, chain);
    let (place, rest) = match verb.as_str() {
        "-A" | "--append" => (usize::MAX, rest),
        "-I" | "--insert" => match rest.first()?.parse::<usize>() {
            Ok(number) => (number.saturating_sub(1), &rest[1..]),
            Err(_) => (0, rest),
        },
        "-P" | "--policy" | "-N" | "--new-chain" => {
            let policy = rest.first().filter(|policy| *policy != "-");
            if let Some((base, policy)) = table.chains[position].base.as_mut().zip(policy) {
                base.drops = policy == "DROP";
            }
            return Some(());
        }
        "-F" | "--flush" => {
            table.chains[position].rules.clear();
            return Some(());
        }
        _ => return None,
    };
    let rule = rule(table, line, rest, sets);
    let rules = &mut table.chains[position].rules;
    rules.insert(place.min(rules.len()), rule);
    Some(())
}

/// A table that comes up twice is added to, as with `iptables-restore --noflush`.
pub fn tables(text: &str, backend: Backend, origin: &Origin, family: Family, sets: &Ipsets) -> Result<Vec<Table>> {
    let (mut tables, mut current) = (Vec::<Table>::new(), None);
    for line in text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        if let Some(name) = line.strip_prefix('*') {
            current = tables.iter().position(|table| table.name == name).or_else(|| {
                tables.push(Table::new(
                    backend,
                    origin.clone(),
                    if family == Family::V4 { "ip" } else { "ip6" },
                    name,
                ));
                Some(tables.len() - 1)
            });
        } else if line != "COMMIT" && current.and_then(|at| command(&mut tables[at], line, sets)).is_none() {
            bail!(
                "cannot follow the line `{}`",
                line.chars().take(200).collect::<String>()
            );
        }
    }
    Ok(tables)
}
