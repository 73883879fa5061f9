//! The value that a forwarding or bridge sysctl has once a loader has run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use joinwright_model::net::Family;
use joinwright_model::text_file::{Place, TextFile};

use super::pattern::fits;

/// Keys are paths below /proc/sys. This one and the next are two names for one value.
pub const IP_FORWARD: &str = "net/ipv4/ip_forward";
const IPV4_ALL: &str = "net/ipv4/conf/all/forwarding";
const IPV6_ALL: &str = "net/ipv6/conf/all/forwarding";

/// The keys that must be on, the global one first. New interfaces, such as a pod's, copy `default`.
/// An interface's own IPv6 value decides how it treats routers, not whether it forwards.
pub fn forwarding_keys(family: Family, interface: Option<&str>) -> Vec<String> {
    match family {
        Family::V4 => {
            let scopes = ["default"].into_iter().chain(interface);
            [IP_FORWARD.to_owned()]
                .into_iter()
                .chain(scopes.map(|name| format!("net/ipv4/conf/{name}/forwarding")))
                .collect()
        }
        Family::V6 => vec![IPV6_ALL.to_owned(), "net/ipv6/conf/default/forwarding".to_owned()],
    }
}

fn swap_separators(key: &str) -> String {
    key.chars()
        .map(|c| {
            if c == '.' {
                '/'
            } else if c == '/' {
                '.'
            } else {
                c
            }
        })
        .collect()
}

/// If a dot comes before any slash, the two trade places: `net.ipv4.conf.eth0/100.forwarding` is for `eth0.100`.
pub fn path_of(key: &str) -> String {
    let key = if key.chars().find(|c| matches!(c, '.' | '/')) == Some('.') {
        swap_separators(key)
    } else {
        key.into()
    };
    key.split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect::<Vec<_>>()
        .join("/")
}

pub fn dotted(path: &str) -> String {
    swap_separators(path)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    pub key: String,
    /// `None` only keeps the key from patterns.
    pub value: Option<String>,
    pub place: Place,
    /// The link through which the file is read.
    pub via: Option<String>,
    /// The setting as it is written there.
    pub text: String,
}

impl fmt::Display for Line {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let via = self
            .via
            .as_ref()
            .map(|link| format!(" (linked as {link})"))
            .unwrap_or_default();
        write!(formatter, "{}{via} sets {}", self.place, self.text)
    }
}

impl Line {
    pub fn parse(text: &str, place: Place) -> Option<Self> {
        let bare = text.strip_prefix('-').unwrap_or(text);
        let (key, value) = match bare.split_once('=') {
            Some((key, value)) => (key.trim_ascii(), Some(value.trim_ascii())),
            None => (text.strip_prefix('-')?.trim_ascii(), None),
        };
        let text = format!("{key} = {}", value.unwrap_or_default());
        Some(Self {
            key: path_of(key),
            value: value.map(str::to_owned),
            place,
            via: None,
            text,
        })
    }

    fn number(&self) -> Option<i32> {
        self.value.as_deref().and_then(number)
    }

    fn is_pattern(&self) -> bool {
        self.key.contains(['*', '?', '['])
    }

    /// Whether it sets one kind of value, so that taking it out touches nothing else.
    pub fn sets_one_thing(&self) -> bool {
        let last = self.key.rsplit('/').next().unwrap_or_default();
        let family = self.key.split('/').nth(1).unwrap_or_default();
        !last.contains(['*', '?', '[', '{']) && !family.contains(['*', '?', '[', '{'])
    }
}

/// A file that a loader reads.
#[derive(Debug, Clone, Default)]
pub struct Source {
    pub file: TextFile,
    pub via: Option<String>,
}

impl Source {
    pub fn name(&self) -> &str {
        self.via
            .as_deref()
            .unwrap_or(&self.file.path)
            .rsplit('/')
            .next()
            .unwrap_or_default()
    }

    fn lines(&self) -> impl Iterator<Item = Line> {
        let lines = self
            .file
            .statements()
            .filter_map(|(place, text)| Line::parse(text, place));
        lines.map(|line| Line {
            via: self.via.clone(),
            ..line
        })
    }
}

/// Everything that sets sysctls, in the order in which it runs.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    pub command_line: Vec<Line>,
    /// sysctl.d, merged and in order.
    pub folders: Vec<Source>,
    pub loader_is_masked: bool,
    /// /etc/sysctl.conf, which only `sysctl --system` reads of its own accord.
    pub sysctl_conf: Option<Source>,
    /// ufw's sysctl.conf, where ufw is on.
    pub ufw: Option<Source>,
    pub networkd: Vec<Line>,
    /// Lines to take as commented out.
    pub without: BTreeSet<Place>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Value {
    pub on: bool,
    /// `None` is the kernel's default.
    pub by: Option<Line>,
}

/// The kernel's values, by key.
#[derive(Debug, Clone)]
pub struct Values(BTreeMap<String, Value>);

/// As the kernel reads an integer. What follows white space is ignored; anything else is refused.
fn number(value: &str) -> Option<i32> {
    let word = value.split([' ', '\t']).next()?;
    let digits = word.strip_prefix('-').unwrap_or(word);
    let (digits, radix) = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(hex) => (hex, 16),
        None => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    i32::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with(['+', '-']))
}

impl Values {
    fn defaults(interface: Option<&str>) -> Self {
        let forwarding = Family::ALL
            .iter()
            .flat_map(|family| forwarding_keys(*family, interface))
            .map(|key| (key, false));
        let bridge = Family::ALL
            .iter()
            .map(|family| (path_of(joinwright_model::kernel::bridge_sysctl(*family)), true));
        Self(
            forwarding
                .chain(bridge)
                .map(|(key, on)| (key, Value { on, by: None }))
                .collect(),
        )
    }

    pub fn get(&self, key: &str) -> Value {
        self.0.get(key).cloned().unwrap_or(Value { on: false, by: None })
    }

    fn write(&mut self, key: &str, line: &Line) {
        let key = if key == IPV4_ALL { IP_FORWARD } else { key };
        let (Some(new), Some(old)) = (line.number(), self.0.get(key)) else {
            return;
        };
        // The global IPv4 value spreads to every interface when it changes; the IPv6 one whenever it is written.
        let spreads_to = match key {
            IP_FORWARD if old.by.as_ref().and_then(Line::number).unwrap_or(0) != new => Some("net/ipv4/"),
            IPV6_ALL => Some("net/ipv6/"),
            _ => None,
        };
        for (other, value) in &mut self.0 {
            if other == key || spreads_to.is_some_and(|prefix| other.starts_with(prefix)) {
                *value = Value {
                    on: new != 0,
                    by: Some(line.clone()),
                };
            }
        }
    }

    /// A pattern leaves out every key that some line names outright.
    fn load(&mut self, lines: &[Line], below: &str) {
        self.load_naming(lines, below, |_| true);
    }

    /// procps compares keys as they are typed, so one with a spare slash names nothing.
    fn load_as_procps(&mut self, lines: &[Line]) {
        self.load_naming(lines, "", |line| {
            line.text
                .split(" = ")
                .next()
                .is_some_and(|typed| typed.len() == line.key.len())
        });
    }

    fn load_naming(&mut self, lines: &[Line], below: &str, names: fn(&&Line) -> bool) {
        let keys: Vec<_> = self
            .0
            .keys()
            .cloned()
            .chain([IPV4_ALL.to_owned()])
            .filter(|key| key.starts_with(below))
            .collect();
        let named: BTreeSet<_> = lines.iter().filter(names).map(|line| &line.key).collect();
        for line in lines {
            let hits = |key: &&String| match line.is_pattern() {
                true => !named.contains(key) && fits(&line.key, key),
                false => **key == line.key,
            };
            keys.iter().filter(hits).for_each(|key| self.write(key, line));
        }
    }
}

impl Sources {
    fn lines<'a>(&self, sources: impl IntoIterator<Item = &'a Source>) -> Vec<Line> {
        sources
            .into_iter()
            .flat_map(Source::lines)
            .filter(|line| !self.without.contains(&line.place))
            .collect()
    }

    /// systemd-sysctl writes each key once: where its value last changed, not where it was last repeated.
    fn systemd_lines(&self) -> Vec<Line> {
        let mut lines: Vec<Line> = Vec::new();
        for line in self.lines(&self.folders) {
            match lines.iter().position(|earlier| earlier.key == line.key) {
                Some(at) if lines[at].value == line.value => lines[at] = line,
                earlier => {
                    earlier.map(|at| lines.remove(at));
                    lines.push(line);
                }
            }
        }
        lines
    }

    pub fn at_boot(&self, interface: Option<&str>) -> Values {
        let (mut values, lines) = (Values::defaults(interface), self.systemd_lines());
        values.load(&self.command_line, "");
        if !self.loader_is_masked {
            values.load(&lines, "");
        }
        // udev runs the loader again for each interface as it appears.
        if let Some(interface) = interface {
            values.load(&lines, &format!("net/ipv4/conf/{interface}/"));
        }
        values.load_as_procps(&self.lines(&self.ufw));
        values.load(&self.networkd, "");
        values
    }

    /// After `sysctl --system` on the booted host.
    pub fn after_reload(&self, interface: Option<&str>) -> Values {
        let mut values = self.at_boot(interface);
        values.load_as_procps(&self.lines(self.folders.iter().chain(&self.sysctl_conf)));
        values
    }

    /// A line whose value the kernel refuses, and which has taken the place of one for a key that is off at boot.
    pub fn displacing(&self, keys: &[String], interface: Option<&str>) -> Option<Line> {
        let boot = self.at_boot(interface);
        let is_refused = |line: &Line| line.number().is_none();
        self.systemd_lines()
            .into_iter()
            .find(|line| keys.contains(&line.key) && !boot.get(&line.key).on && is_refused(line))
    }

    /// A line that would turn `key` on, in a file that the boot does not read.
    pub fn unread_at_boot(&self, key: &str) -> Option<Line> {
        let lines = self.lines(&self.sysctl_conf);
        let mut values = Values::defaults(None);
        values.load(&lines, "");
        Some(values.get(key)).filter(|value| value.on)?.by
    }

    pub fn put(&mut self, file: TextFile) {
        self.folders.retain(|source| source.name() != file.name());
        self.folders.push(Source { file, via: None });
        self.folders.sort_by(|a, b| a.name().cmp(b.name()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sources(files: &[&str]) -> Sources {
        let source = |(text, name): (&&str, char)| Source {
            file: TextFile::new(name, *text),
            via: None,
        };
        Sources {
            folders: files.iter().zip('a'..).map(source).collect(),
            ..Sources::default()
        }
    }

    fn boot(files: &[&str], key: &str) -> (bool, String) {
        let value = sources(files).at_boot(Some("eth0.7")).get(key);
        (
            value.on,
            value.by.map(|line| line.place.to_string()).unwrap_or_default(),
        )
    }

    #[test]
    fn every_spelling_of_off_overrides() {
        for off in [
            "net.ipv4.ip_forward=0",
            " -net/ipv4/ip_forward\t= 0x0 # why\r",
            "/net//ipv4/./ip_forward = 00",
            "net.ipv4.conf.all.forwarding = 0",
            "net.ipv4.conf.*.forwarding = 0",
            "net.ipv4.conf.{all,lo}.forward* = -0",
        ] {
            assert_eq!(
                boot(&["net.ipv4.ip_forward = 1", off], IP_FORWARD),
                (false, "b:1".into()),
                "{off}"
            );
        }
    }

    #[test]
    fn a_value_that_the_kernel_refuses_replaces_a_good_one() {
        for bad in ["true", "\"1\"", "1#on", "", "+1", "08"] {
            let bad = format!("net.ipv4.ip_forward = {bad}");
            assert_eq!(
                boot(&["net.ipv4.ip_forward = 1", &bad], IP_FORWARD),
                (false, String::new()),
                "{bad}"
            );
        }
    }

    #[test]
    fn repeating_a_value_does_not_move_it_past_an_alias() {
        let files = [
            "net.ipv4.ip_forward = 1",
            "net.ipv4.conf.all.forwarding = 0",
            "net.ipv4.ip_forward = 1",
        ];
        assert_eq!(boot(&files, IP_FORWARD), (false, "b:1".into()));
        assert!(sources(&files).after_reload(None).get(IP_FORWARD).on);
    }

    #[test]
    fn an_interfaces_own_line_wins_wherever_it_stands() {
        let files = ["net.ipv4.conf.eth0/7.forwarding = 0", "net.ipv4.ip_forward = 1"];
        assert_eq!(boot(&files, "net/ipv4/conf/eth0.7/forwarding"), (false, "a:1".into()));
    }

    #[test]
    fn a_pattern_spares_an_excluded_key() {
        let files = [
            "net.ipv6.conf.all.forwarding = 1\n-net.ipv6.conf.default.forwarding",
            "net.ipv6.conf.*.forwarding=0",
        ];
        assert_eq!(boot(&files, "net/ipv6/conf/default/forwarding"), (true, "a:1".into()));
    }
}
