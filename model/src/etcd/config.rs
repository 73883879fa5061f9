//! From flags, variables and a config file to the settings that count, by etcd's own precedence.

use std::collections::{BTreeMap, BTreeSet};

use crate::report::Status;
use crate::systemd::{Setting, UNKNOWN, words};
use crate::text_file::{Located, Place, TextFile};
use crate::versions::{NEWEST_ETCD_MINOR, etcd_flags, is_etcd_switch};

/// Something that stops etcd (`Fail`), or that does not do what it seems to (`Warn`).
///
/// It never quotes the value of a setting that may be secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remark {
    pub topic: Topic,
    pub status: Status,
    pub summary: String,
    pub places: Vec<Place>,
    pub advice: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    InitialCluster,
    Urls,
    Tls,
    Repeats,
    Other,
}

impl Remark {
    pub fn about(self, topic: Topic) -> Self {
        Self { topic, ..self }
    }

    pub fn new(status: Status, summary: impl ToString, places: &[&Place], advice: impl ToString) -> Self {
        let places = places.iter().copied().cloned().collect();
        Self {
            topic: Topic::Other,
            status,
            summary: summary.to_string(),
            places,
            advice: advice.to_string(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Config {
    /// By flag name.
    values: BTreeMap<String, Located>,
    flags: BTreeSet<String>,
    pub(super) is_from_file: bool,
    /// A file that was not read may set more, so an unset flag need not have etcd's default.
    pub is_partial: bool,
    /// What came up while reading. `audit` adds what the values themselves show.
    pub remarks: Vec<Remark>,
    /// Slips that change nothing, and so are no matter for a running node.
    pub slips: Vec<Remark>,
}

/// The words after the program; `None` if the command does not run etcd itself.
fn arguments(command: &[Located]) -> Option<Vec<Located>> {
    fn program(word: &Located) -> &str {
        word.text
            .trim_start_matches(['-', '+', '!', ':'])
            .rsplit('/')
            .next()
            .unwrap_or_default()
    }
    let mut command = command.to_vec();
    if let [shell, option, script, ..] = command.as_slice()
        && ["sh", "bash"].contains(&program(shell))
        && option.text.ends_with('c')
    {
        command = words(&script.text)
            .into_iter()
            .map(|text| Located {
                text,
                place: script.place.clone(),
            })
            .collect();
        // Only a shell knows what these become.
        let is_open = |word: &Located| word.text.contains(['$', '`', ';', '|', '&', '>']);
        if command.iter().skip_while(|word| program(word) != "etcd").any(is_open) {
            return None;
        }
    }
    let is_preamble = |word: &Located| {
        ["exec", "env"].contains(&program(word)) || (word.text.contains('=') && !word.text.starts_with("ETCD_"))
    };
    let mut rest = command.into_iter().skip_while(is_preamble);
    (program(&rest.next()?) == "etcd").then(|| rest.collect())
}

pub const HEARTBEAT_MS: u64 = 100;
pub const ELECTION_TIMEOUT_MS: u64 = 1000;

pub fn variable_of(flag: &str) -> String {
    format!("ETCD_{}", flag.to_ascii_uppercase().replace('-', "_"))
}

/// Without a version, a flag of any release is known.
pub fn known_flags(minor: Option<u32>) -> Vec<&'static str> {
    let minor = minor.map(|minor| minor.min(NEWEST_ETCD_MINOR));
    etcd_flags()
        .filter(|(_, minors)| minor.is_none_or(|minor| minors.contains(&minor)))
        .map(|row| row.0)
        .collect()
}

fn advice_for(flag: &str, known: &[&str]) -> String {
    crate::suggest(crate::closest(flag, known), "Remove it.")
}

impl Config {
    /// `None` if the command is a wrapper, whose settings cannot be known. See `with_file` too.
    pub fn read(command: &[Located], variables: &[Setting], minor: Option<u32>) -> Option<Self> {
        let mut config = Self::default();
        config.take_flags(arguments(command)?, minor);
        config.flags = config.values.keys().cloned().collect();
        config.take_variables(variables, minor);
        Some(config)
    }

    fn remark(&mut self, status: Status, summary: impl ToString, places: &[&Place], advice: impl ToString) {
        self.remarks.push(Remark::new(status, summary, places, advice));
    }

    fn take_flags(&mut self, arguments: Vec<Located>, minor: Option<u32>) {
        let (known, mut arguments) = (known_flags(minor), arguments.into_iter());
        while let Some(Located { text, place }) = arguments.next() {
            if text.split('=').next().is_some_and(|name| name.contains(UNKNOWN)) {
                continue;
            }
            let Some(flag) = text.strip_prefix("--").or(text.strip_prefix('-')) else {
                let advice = "Remove the stray word. A switch takes its value only after `=`.";
                self.remark(
                    Status::Fail,
                    "etcd refuses a word that is not a flag",
                    &[&place],
                    advice,
                );
                continue;
            };
            let (name, value) = match flag.split_once('=') {
                Some((name, value)) => (name, Some(value.to_owned())),
                None if flag.is_empty() => continue,
                None if is_etcd_switch(flag) => (flag, Some("true".to_owned())),
                None => (flag, arguments.next().map(|word| word.text)),
            };
            match value {
                // A release that we do not know may have it.
                _ if !known.contains(&name) && minor <= Some(NEWEST_ETCD_MINOR) => {
                    let status = if minor.is_some() { Status::Fail } else { Status::Warn };
                    self.remark(
                        status,
                        format!("etcd has no flag --{name}"),
                        &[&place],
                        advice_for(name, &known),
                    );
                }
                None => self.remark(Status::Fail, format!("--{name} lacks its value"), &[&place], "Add it."),
                Some(text) if text.contains(UNKNOWN) => {}
                Some(text) => {
                    let value = Located {
                        text,
                        place: place.clone(),
                    };
                    if let Some(first) = self.values.insert(name.to_owned(), value.clone()) {
                        let summary = format!("--{name} is given twice, and the last counts");
                        let remark = Remark::new(Status::Warn, summary, &[&first.place, &place], "Keep one.");
                        let list = if first.text == value.text {
                            &mut self.slips
                        } else {
                            &mut self.remarks
                        };
                        list.push(remark.about(Topic::Repeats));
                    }
                }
            }
        }
    }

    fn take_variables(&mut self, variables: &[Setting], minor: Option<u32>) {
        let known = known_flags(minor);
        let last: BTreeMap<_, _> = variables
            .iter()
            .map(|variable| (variable.key.as_str(), variable))
            .collect();
        let has_file =
            self.get("config-file").is_some() || last.get("ETCD_CONFIG_FILE").is_some_and(|it| !it.value.is_empty());
        for (key, Setting { value, place, .. }) in last {
            let Some(name) = key.strip_prefix("ETCD_") else {
                continue;
            };
            let flag = name.to_ascii_lowercase().replace('_', "-");
            if !known.contains(&flag.as_str()) || name != name.to_ascii_uppercase() {
                if minor <= Some(NEWEST_ETCD_MINOR) && name != "UNSUPPORTED_ARCH" && !value.is_empty() {
                    self.remark(
                        Status::Warn,
                        format!("etcd ignores {key}"),
                        &[place],
                        advice_for(&flag, &known),
                    );
                }
            } else if let Some(given) = self.values.get(&flag) {
                let summary = format!("etcd exits because {key} is also given as --{flag}");
                let remark = Remark::new(Status::Fail, summary, &[place, &given.place], "Keep one of the two.");
                self.remarks.extend((!has_file).then_some(remark.about(Topic::Repeats)));
            } else if !value.is_empty() {
                self.values.insert(
                    flag,
                    Located {
                        text: value.clone(),
                        place: place.clone(),
                    },
                );
            }
        }
    }

    /// With the file that `config-file` names, which then holds every setting.
    pub fn with_file(mut self, file: &TextFile) -> Result<Self, String> {
        let mut ignored: Vec<_> = self
            .values
            .iter()
            .filter(|(flag, _)| *flag != "config-file")
            .map(|it| it.1.place.clone())
            .collect();
        ignored.sort();
        ignored.dedup();
        if !ignored.is_empty() {
            let summary = format!("etcd reads {} alone, and ignores its flags and variables", file.path);
            self.remark(
                Status::Warn,
                summary,
                &ignored.iter().collect::<Vec<_>>(),
                "Move those settings into the file.",
            );
        }
        self.values = super::file::read(file, &mut self.remarks)?;
        Ok(Self {
            is_from_file: true,
            is_partial: false,
            ..self
        })
    }

    pub fn is_from_file(&self) -> bool {
        self.is_from_file
    }

    /// Whether a variable for this setting would count.
    pub fn takes_variable(&self, flag: &str) -> bool {
        !self.is_from_file && !self.flags.contains(flag)
    }

    pub fn settings(&self) -> impl Iterator<Item = (&str, &Located)> {
        self.values.iter().map(|(flag, value)| (flag.as_str(), value))
    }

    pub fn get(&self, flag: &str) -> Option<&Located> {
        self.values.get(flag).filter(|value| !value.text.is_empty())
    }

    pub fn text(&self, flag: &str) -> Option<&str> {
        self.get(flag).map(|value| value.text.as_str())
    }

    pub fn list(&self, flag: &str) -> Vec<&str> {
        self.text(flag)
            .map_or(Vec::new(), |text| text.split(',').map(str::trim).collect())
    }

    pub fn name(&self) -> &str {
        self.text("name").unwrap_or("default")
    }

    /// It may be relative to etcd's working directory.
    pub fn data_dir(&self) -> String {
        self.text("data-dir")
            .map_or_else(|| format!("{}.etcd", self.name()), str::to_owned)
    }

    /// In milliseconds, as `election_timeout` is.
    pub fn heartbeat(&self) -> Option<u64> {
        self.text("heartbeat-interval")
            .map_or(Some(HEARTBEAT_MS), |text| text.parse().ok())
    }

    pub(crate) fn election_timeout(&self) -> Option<u64> {
        self.text("election-timeout")
            .map_or(Some(ELECTION_TIMEOUT_MS), |text| text.parse().ok())
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::systemd::{command, environment_file, settings};

    pub fn read(line: &str, variables: &str) -> Option<Config> {
        let variables = environment_file(&TextFile::new("env", variables));
        let unit = settings(&TextFile::new("unit", format!("[Service]\nExecStart={line}")));
        Config::read(&command(&unit, &variables), &variables, Some(5))
    }

    pub fn shown(remarks: &[Remark]) -> Vec<String> {
        remarks
            .iter()
            .map(|it| format!("{} {} @ {}", it.status, it.summary, crate::join(&it.places, " ")))
            .collect()
    }

    #[test]
    fn a_setting_in_two_places_is_fatal_even_behind_a_shell() {
        let rhel = r#"/bin/bash -c "GOMAXPROCS=$(nproc) /usr/bin/etcd --name=\"${ETCD_NAME}\"""#;
        let config = read(rhel, "\nETCD_NAME=m0\nETCD_DATA_DIR=/d").unwrap();
        assert_eq!(
            shown(&config.remarks),
            ["fail etcd exits because ETCD_NAME is also given as --name @ env:2 unit:2"]
        );
        assert_eq!(config.get("data-dir").unwrap().place.to_string(), "env:3");
    }

    #[test]
    fn flags_are_split_as_go_does() {
        let config = read("etcd -name m0 --client-cert-auth --data-dir=/d", "ETCD_WAL_DIR=").unwrap();
        assert_eq!(
            (config.name(), config.data_dir().as_str(), config.text("wal-dir")),
            ("m0", "/d", None)
        );
        assert_eq!(config.remarks, []);
        let config = read("etcd --auto-tls hush --debug --name a --name b", "ETCD_NAMES=hush").unwrap();
        let expected = [
            "fail etcd refuses a word that is not a flag @ unit:2",
            "fail etcd has no flag --debug @ unit:2",
            "warn --name is given twice, and the last counts @ unit:2 unit:2",
            "warn etcd ignores ETCD_NAMES @ env:1",
        ];
        assert_eq!(shown(&config.remarks), expected);
    }

    #[test]
    fn a_config_file_holds_every_setting() {
        let config = read("etcd --name a", "ETCD_NAME=b\nETCD_CONFIG_FILE=/c").unwrap();
        let file = TextFile::new("/c", "name: c\nwal-dir:\npeer-transport-security:\n  cert-file: /p");
        let config = config.with_file(&file).unwrap();
        assert_eq!((config.data_dir().as_str(), config.text("wal-dir")), ("c.etcd", None));
        assert_eq!(config.get("peer-cert-file").unwrap().place.line, 4);
        assert_eq!(
            shown(&config.remarks),
            ["warn etcd reads /c alone, and ignores its flags and variables @ unit:2"]
        );
    }

    #[test]
    fn a_wrapper_is_not_guessed_at() {
        for line in [
            "/usr/local/bin/run-etcd",
            "docker run etcd --name a",
            "sh -c 'etcd --name $(hostname)'",
            "",
        ] {
            assert!(read(line, "").is_none(), "{line}");
        }
    }
}
