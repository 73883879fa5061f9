//! How each host runs etcd, the API server and Calico: from units, static pods and their settings' files.

pub mod lookup;
pub mod units;

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::etcd::Config;
use joinwright_model::paths::ETCD_USER;
use joinwright_model::report::Status::{Fail, Unknown, Warn};
use joinwright_model::static_pod::StaticPod;
use joinwright_model::systemd::{self, Setting, UNKNOWN, environment_file, flag};
use joinwright_model::text_file::{Located, Place};
use joinwright_model::versions::Version;

use super::etcd::{Client, Member, Runner, USUAL_MINOR};
use super::findings::{ADOPTION, COUPLING, UNREAD};
use super::input::kind::Kind;
use super::kubernetes::kubeadm::{api_port, subnets};
use super::state::hosts::CONTROL_PLANE;
use super::yaml_item;
use super::yaml_item::Item;
use super::{Knowledge, Source};
use lookup::{Lookup, folder_of};
use units::{Service, with_quotes_closed};

fn client(name: &'static str, list: &str, place: &Place) -> Client {
    Client {
        name,
        urls: list.split(',').map(|it| it.trim().to_owned()).collect(),
        place: place.clone(),
    }
}

fn read_api_server(source: &Source, command: &[Located], place: &Place, known: &mut Knowledge) {
    let flag = |command, name| flag::<Located>(command, name).filter(|(value, _)| !value.contains(UNKNOWN));
    flag(command, "secure-port").inspect(|(port, word)| api_port(port, &word.place, known));
    let address = flag(command, "advertise-address");
    if let Some(index) = known.hosts.of(source, &Vec::from_iter(address.map(|it| it.0)), place) {
        known.hosts.say(index, CONTROL_PLANE, true, place);
        address.inspect(|(address, word)| known.hosts.place_at(index, &[address], &word.place));
    }
    if let Some((list, word)) = flag(command, "service-cluster-ip-range") {
        subnets(&mut known.cluster, "network.serviceSubnet", list, &word.place);
    }
    known
        .clients
        .extend(flag(command, "etcd-servers").map(|(list, word)| client("the API server", list, &word.place)));
    for (name, key) in [
        ("etcd-cafile", "etcd.caFile"),
        ("etcd-certfile", "etcd.certFile"),
        ("etcd-keyfile", "etcd.keyFile"),
    ] {
        flag(command, name).inspect(|(path, word)| known.cluster.hint(key, *path, &word.place));
    }
    let is_read = |word: &&Located| {
        ["--etcd-", "--advertise-address", "--service-cluster-ip-range"]
            .iter()
            .any(|it| word.text.starts_with(it))
    };
    if let Some(word) = command
        .iter()
        .find(|word| word.text.starts_with("--") && !is_read(word))
    {
        known.cluster.hint("api-server-flags", true, &word.place);
    }
}

pub fn read_pod(source: &Source, document: &Item, known: &mut Knowledge) {
    let runs = |program: &str| {
        let pod = StaticPod::read(&source.file, program).ok()?;
        (pod.command.first()?.text.rsplit('/').next() == Some(program)).then_some(pod)
    };
    let release = |pod: &StaticPod| pod.image.rsplit('/').next().and_then(Version::find_in);
    if let Some(pod) = runs("etcd") {
        let config = Config::read(
            &pod.command,
            &pod.variables,
            Some(release(&pod).map_or(USUAL_MINOR, |it| it.minor)),
        );
        let data_dir = config.as_ref().and_then(|config| pod.on_host(&config.data_dir()));
        let member = |config| Member {
            config,
            source: source.clone(),
            runner: Runner::Pod { data_dir },
        };
        known.members.extend(config.map(member));
    } else if let Some(pod) = runs("kube-apiserver") {
        read_api_server(source, &pod.command, &document.place, known);
        release(&pod).inspect(|it| {
            known
                .cluster
                .say("kubernetes.version", it.to_string(), &source.file.place_of("image:"))
        });
    } else if let Some(pod) = runs("kube-controller-manager") {
        flag(&pod.command, "cluster-cidr")
            .inspect(|(list, word)| subnets(&mut known.cluster, "network.podSubnet", list, &word.place));
    } else if runs("kube-scheduler").is_none() {
        known
            .findings
            .passed_over(source, "this pod is no part of a control plane");
    }
}

struct Reader<'a, 'b> {
    lookup: Lookup<'a>,
    /// The paths of the files that were read.
    used: BTreeSet<String>,
    known: &'b mut Knowledge,
}

fn plain_etcd(source: &Source, flags: &[&str]) -> Vec<Located> {
    ["etcd"]
        .iter()
        .chain(flags)
        .map(|text| Located {
            text: (*text).to_owned(),
            place: source.file.place(0),
        })
        .collect()
}

impl Reader<'_, '_> {
    /// `None` if the command does not run etcd itself.
    fn member(&mut self, source: &Source, command: &[Located], variables: &[Setting], runner: Runner) -> Option<()> {
        let mut config = Config::read(command, variables, Some(USUAL_MINOR))?;
        config.is_partial = match &runner {
            Runner::Unit { absent, .. } => !absent.is_empty(),
            _ => config.get("name").is_none(),
        };
        let config = match config.get("config-file").cloned() {
            Some(named) => self.with_config_file(source, config, &named),
            None => Some(config),
        };
        self.known.members.extend(config.map(|config| Member {
            config,
            source: source.clone(),
            runner,
        }));
        Some(())
    }

    /// `None` after a finding that says why the file cannot be read.
    fn with_config_file(&mut self, source: &Source, config: Config, named: &Located) -> Option<Config> {
        let findings = &mut self.known.findings;
        let Some(Source { file, .. }) = self.lookup.find(source, &named.text).pop() else {
            findings.add(
                UNREAD,
                Unknown,
                &named.place,
                self.lookup.why_absent(source, &named.text),
            );
            return None;
        };
        self.used.insert(file.path.clone());
        let report = |why: &String| {
            // This parser names the cause of a syntax error.
            if !yaml_item::parse(file, findings).is_empty() {
                findings.syntax(&file.place(0), why);
            }
        };
        config.with_file(file).inspect_err(report).ok()
    }

    fn service(
        &mut self,
        Service {
            source,
            settings,
            variables,
            command,
            absent,
            working_directory,
        }: &Service<'_>,
    ) {
        let place = systemd::last(settings, "Service", "ExecStart").map_or(source.file.place(0), |it| it.place.clone());
        if command
            .iter()
            .any(|word| word.text.rsplit('/').next() == Some("kube-apiserver"))
        {
            read_api_server(source, command, &place, self.known);
            let ties = settings
                .iter()
                .filter(|it| ["Requires", "BindsTo", "Requisite", "PartOf"].contains(&it.key.as_str()));
            for tie in ties.filter(|it| it.value.split(' ').any(|unit| unit.starts_with("etcd"))) {
                self.known
                    .findings
                    .add(COUPLING, Fail, &tie.place, format!("{}={}", tie.key, tie.value));
            }
            return;
        }
        let runner = Runner::Unit {
            working_directory: working_directory.clone(),
            absent: absent.clone(),
        };
        let is_etcds = source.file.path.contains("etcd.service");
        // A package's unit, on a host that never set it up, is no member.
        let is_set_up = command.len() > 1
            || variables
                .iter()
                .any(|it| it.key.starts_with("ETCD_") && !["ETCD_NAME", "ETCD_DATA_DIR"].contains(&&*it.key));
        let user = systemd::last(settings, "Service", "User");
        // Without a command, only drop-ins were given.
        let is_another_user = user.map_or(!command.is_empty(), |it| it.value != ETCD_USER);
        if is_set_up && is_etcds && is_another_user {
            let what = format!("it does not run as the user {ETCD_USER}, to which its data must belong");
            self.known
                .findings
                .add(ADOPTION, Warn, user.map_or(&place, |it| &it.place), what);
        }
        if is_set_up && self.member(source, command, variables, runner.clone()).is_none() && is_etcds {
            let what = if command.is_empty() {
                "no file has etcd's ExecStart=, so only its variables were read"
            } else {
                "etcd is started through another program, so only its variables were read"
            };
            self.known.findings.add(UNREAD, Unknown, &place, what);
            self.member(source, &plain_etcd(source, &[]), variables, runner);
        }
    }

    fn cni(&mut self, source: &Source) {
        let (file, known) = (&source.file, &mut *self.known);
        if let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(&file.text) {
            let what = if error.is_eof() {
                "it ends before its closing brace".to_owned()
            } else {
                format!("this is not valid JSON: {error}")
            };
            known
                .findings
                .syntax(&file.place(error.line().min(file.text.lines().count())), what);
        }
        // By its marks, which a broken file has too.
        let after = |key: &str| {
            file.text
                .split(&format!("\"{key}\""))
                .skip(1)
                .filter_map(|rest| rest.split('"').nth(1))
                .collect::<Vec<_>>()
        };
        let lists = after("etcd_endpoints").into_iter().filter(|list| !list.is_empty());
        let clients: Vec<_> = lists
            .map(|list| client("Calico's CNI plugin", list, &file.place_of("etcd_endpoints")))
            .collect();
        let plugin = after("type").into_iter().find_map(|kind| match kind {
            "calico" if !clients.is_empty() => Some("calico-etcd"),
            "cilium-cni" => Some("cilium"),
            "calico" | "flannel" => Some(kind),
            _ => None,
        });
        plugin.inspect(|plugin| {
            known
                .cluster
                .say("network.cni.name", *plugin, &file.place_of("\"type\""))
        });
        known.clients.extend(clients);
    }

    /// A file that no unit reads stands for a member by itself.
    fn alone(&mut self, kind: Kind, source: &Source) {
        let mut variables = || environment_file(&with_quotes_closed(&source.file, &mut self.known.findings));
        match kind {
            Kind::Cni => self.cni(source),
            Kind::CalicoEnvironment => {
                let variables = variables();
                let list = systemd::last(&variables, "", "ETCD_ENDPOINTS").filter(|it| !it.value.is_empty());
                self.known
                    .clients
                    .extend(list.map(|it| client("Calico", &it.value, &it.place)));
            }
            _ if self.used.contains(&source.file.path) => {}
            Kind::EtcdEnvironment => {
                let variables = variables();
                self.member(source, &plain_etcd(source, &[]), &variables, Runner::Unknown);
            }
            Kind::EtcdYaml => {
                let path = source
                    .on_host
                    .as_deref()
                    .map_or(source.file.name().to_owned(), glob::Pattern::escape);
                self.member(
                    source,
                    &plain_etcd(source, &["--config-file", &path]),
                    &[],
                    Runner::Unknown,
                );
            }
            Kind::Environment if source.file.text.contains("--etcd-servers") => {
                let words = |it: Setting| {
                    systemd::words(&it.value).into_iter().map(move |text| Located {
                        text,
                        place: it.place.clone(),
                    })
                };
                let command: Vec<_> = variables().into_iter().flat_map(words).collect();
                self.used.insert(source.file.path.clone());
                read_api_server(source, &command, &source.file.place_of("--etcd-servers"), self.known);
            }
            _ => {}
        }
    }
}

/// Returns the paths of the files that it has used.
pub fn read(sorted: &[(Kind, &Source)], known: &mut Knowledge) -> BTreeSet<String> {
    let mut by_folder: BTreeMap<&str, Vec<(Kind, &Source)>> = BTreeMap::new();
    for &(kind, source) in sorted {
        by_folder.entry(folder_of(source)).or_default().push((kind, source));
    }
    let mut reader = Reader {
        lookup: Lookup::new(sorted),
        used: BTreeSet::new(),
        known,
    };
    // All units come first, since one may read a file in another folder.
    for files in by_folder.values() {
        let of = |wanted| files.iter().filter(move |(kind, _)| *kind == wanted).map(|it| it.1);
        let host_name = of(Kind::HostName).next().map_or("<hostname>", |it| it.file.text.trim());
        let units: Vec<_> = of(Kind::Unit).collect();
        let services = units::services(
            &units,
            &reader.lookup,
            host_name,
            &mut reader.used,
            &mut reader.known.findings,
        );
        services.iter().for_each(|service| reader.service(service));
    }
    // An environment file may name a YAML file.
    let mut files = sorted.to_vec();
    files.sort_by_key(|(kind, _)| *kind == Kind::EtcdYaml);
    files.iter().for_each(|(kind, source)| reader.alone(*kind, source));
    reader.used
}
