//! Turns the differences between the running node and its bundle into steps. It changes nothing.

use anyhow::Result;
use joinwright_common::x509::{Certificate, ValidityStatus, format_timestamp};
use joinwright_model::names::Role;
use joinwright_model::plan::Plan;
use joinwright_model::{join, pluralise};
use time::OffsetDateTime;

use super::action::Action;
use super::context::Converge;
use super::{health, refusals};
use crate::bootstrap::{self, addons, service};
use crate::etcd::local;
use crate::facts::drift::config_maps::configured_version;
use crate::facts::drift::static_pods::certificates_read_at_start;
use crate::facts::drift::versions::{OTHER_VERSION, Program};
use crate::facts::{FactResult, Facts};
use crate::kube::api::KUBE_PROXY_CONFIG;
use crate::kube::drain::is_cordoned_by_converge;
use crate::kube::kubeadm::{Component, KUBELET_CONFIG};
use crate::kube::kubeconfig::Kubeconfig;

pub struct Step {
    pub action: Action,
    /// What it does, in one line.
    pub description: String,
    /// The differences that it removes.
    pub reasons: Vec<String>,
    /// Whether what it changes is down already. It then does not wait for the rest of the cluster, which may be down
    /// too.
    pub is_repair: bool,
}

#[derive(Default)]
pub struct ConvergePlan {
    pub steps: Vec<Step>,
    /// Why some of the node's state could not be compared.
    pub unknown: Vec<String>,
    /// The differences that no step removes, each with what to do.
    pub left_to_user: Vec<String>,
    pub notes: Vec<String>,
    /// The changes to the bundle's files, with secrets hidden.
    pub diff: String,
}

impl ConvergePlan {
    pub fn has(&self, action: Action) -> bool {
        self.steps.iter().any(|step| step.action == action)
    }

    /// Returns each step, with its reasons on the lines below it.
    pub fn describe_steps(&self) -> Vec<String> {
        let describe = |step: &Step| {
            let reasons: String = step.reasons.iter().map(|reason| format!("\n    - {reason}")).collect();
            format!("{}{reasons}", step.description)
        };
        self.steps.iter().map(describe).collect()
    }
}

/// Plans the steps. Fails if the bundle has a change that this node cannot take.
///
/// `done` are the steps that this run has carried out. `carried_over` are steps of an earlier plan of this run, which
/// installing the bundle has made undetectable.
pub fn build(run: &Converge, facts: &Facts, done: &[Action], carried_over: &[Action]) -> Result<ConvergePlan> {
    let mut planner = Planner {
        run,
        facts,
        node: run.plan(),
        plan: ConvergePlan::default(),
    };
    if !done.contains(&Action::InstallBundle) {
        planner.plan_bundle()?;
    }
    for action in carried_over {
        planner.add(*action, ["its settings have changed"]);
    }
    planner.compare("drift.versions", Planner::plan_upgrades);
    planner.compare("drift.services", Planner::plan_services);
    planner.compare("pki.validity", Planner::plan_renewals);
    if planner.node.node.roles.has(Role::ControlPlane) {
        planner.compare("drift.settings", Planner::plan_config_maps);
        planner.compare("drift.control-plane", Planner::plan_control_plane);
        planner.compare("drift.addons", Planner::plan_addons);
    }
    if planner.node.node.roles.runs_kubelet() {
        planner.compare("drift.kubelet", Planner::plan_kubelet);
        planner.compare("drift.node", Planner::plan_node);
    }
    for action in run.unfinished.actions() {
        planner.add(action, ["an earlier run did not finish this"]);
    }

    let is_upgrade_resumed = run.unfinished.backup(Action::UpgradeControlPlane).is_some();
    if planner.plan.has(Action::UpgradeControlPlane) && !is_upgrade_resumed && !done.contains(&Action::PrepareUpgrade) {
        planner.add(
            Action::PrepareUpgrade,
            ["a missing image or a removed flag has to be found before anything restarts"],
        );
    }

    let mut plan = planner.finish();
    refusals::check(run, facts, &mut plan)?;
    Ok(plan)
}

struct Planner<'a> {
    run: &'a Converge,
    facts: &'a Facts,
    node: &'a Plan,
    plan: ConvergePlan,
}

impl Planner<'_> {
    /// Adds a step, or more reasons for one. Without a reason, it adds nothing.
    fn add(&mut self, action: Action, reasons: impl IntoIterator<Item = impl ToString>) {
        let mut reasons: Vec<_> = reasons.into_iter().map(|reason| reason.to_string()).collect();
        match self.plan.steps.iter_mut().find(|step| step.action == action) {
            Some(step) => {
                reasons.retain(|reason| !step.reasons.contains(reason));
                step.reasons.append(&mut reasons);
            }
            None if reasons.is_empty() => {}
            None => self.plan.steps.push(Step {
                action,
                description: action.describe(self.node),
                reasons,
                is_repair: false,
            }),
        }
    }

    /// Plans what the check `check_id` would report, unless the cluster file waives it.
    fn compare(&mut self, check_id: &str, plan_steps: fn(&mut Self) -> FactResult<()>) {
        if self.facts.expected.waiver(check_id).is_some() {
            self.plan.notes.push(format!(
                "The cluster file waives {check_id}, so what that check compares is left as it is."
            ));
        } else if let Err(error) = plan_steps(self)
            && !self.plan.unknown.contains(&error.reason)
        {
            self.plan.unknown.push(error.reason);
        }
    }

    fn plan_bundle(&mut self) -> Result<()> {
        let ((changes, change_set), _) = self.run.with_bootstrap(|run| bootstrap::plan_installing_bundle(run))?;
        self.add(Action::InstallBundle, changes);
        if change_set.leaves_containerd_restart {
            self.add(Action::RestartContainerd, ["the bundle changes its settings"]);
        }
        self.plan.diff = change_set.diff();
        self.plan.notes.extend(change_set.notes);
        let (service_changes, _) = self.run.with_bootstrap(|run| service::plan_changes(run))?;
        self.add(
            Action::UpdateAgent,
            service_changes.iter().map(service::ServiceChange::describe),
        );
        Ok(())
    }

    fn plan_upgrades(&mut self) -> FactResult<()> {
        let version_drift = self.facts.version_drift()?;
        let only_kubeadm_is_newer = version_drift
            .iter()
            .all(|drift| !drift.is_newer || drift.program == Program::Kubeadm);
        for drift in version_drift {
            let action = match drift.program {
                // An upgrade that was given up has left it.
                Program::Kubeadm if only_kubeadm_is_newer => Action::InstallKubeadm,
                _ if drift.is_newer => {
                    self.plan.left_to_user.push(format!(
                        "{drift}. Nothing is downgraded, so raise the version in the cluster file"
                    ));
                    continue;
                }
                Program::StaticPod(_) => Action::UpgradeControlPlane,
                Program::Kubelet => Action::UpgradeKubelet,
                Program::Kubeadm => Action::InstallKubeadm,
                Program::Etcd => Action::UpgradeEtcd,
            };
            self.add(action, [drift]);
        }
        let version = self.node.kubernetes.version;
        if self.node.node.roles.has(Role::ControlPlane)
            && let Ok(config_maps) = self.facts.config_map_drift()
            && let Some(configured) = config_maps.first().and_then(|drift| configured_version(&drift.live))
            && configured < version
        {
            self.add(
                Action::UpgradeControlPlane,
                [format!("the cluster's ClusterConfiguration has {configured}")],
            );
        }
        if self.plan.has(Action::UpgradeKubelet) && self.facts.needs_drain_for_upgrade()? {
            self.add(
                Action::UpgradeKubelet,
                ["a new minor version needs the node to be drained first"],
            );
            if self
                .facts
                .own_node_object()
                .is_ok_and(|node| node["spec"]["unschedulable"] != true)
            {
                self.add(Action::Uncordon, ["the drain cordons it"]);
            }
        }
        let needs_kubeadm = self.plan.has(Action::UpgradeControlPlane) || self.plan.has(Action::UpgradeKubelet);
        if needs_kubeadm
            && !self.plan.has(Action::InstallKubeadm)
            && self
                .facts
                .kubeadm_version()?
                .is_none_or(|installed| installed < version)
        {
            self.add(
                Action::InstallKubeadm,
                ["an upgrade needs the kubeadm of its own version"],
            );
        }
        Ok(())
    }

    fn plan_services(&mut self) -> FactResult<()> {
        let drift = self.facts.service_drift()?;
        if !self.plan.has(Action::UpgradeEtcd) {
            self.add(Action::RestartEtcd, &drift.etcd);
        }
        self.add(Action::RestartContainerd, &drift.containerd);
        self.add(Action::RestartKubeProxy, &drift.kube_proxy);
        if self.node.node.roles.has(Role::Etcd) && self.facts.running_etcd_version().is_none() {
            self.plan.unknown.push("this host's etcd member does not answer".into());
        }
        Ok(())
    }

    fn plan_renewals(&mut self) -> FactResult<()> {
        let now = OffsetDateTime::now_utc();
        for (row, certificate) in self.facts.kubeadm_certificates()? {
            if !is_due(certificate, now) {
                continue;
            }
            let verb = if certificate.is_valid_at(now) {
                "expires"
            } else {
                "expired"
            };
            self.add(
                Action::RenewCertificates,
                [format!(
                    "{} {verb} at {}",
                    row.path,
                    format_timestamp(certificate.not_after)
                )],
            );
            for component in Component::KUBERNETES {
                if certificates_read_at_start(&component.read_manifest()?)
                    .iter()
                    .any(|path| path == row.path)
                {
                    self.add(
                        Action::ReplacePod(component),
                        [format!("it has to read the renewed {}", row.path)],
                    );
                }
            }
        }
        if self.node.node.roles.has(Role::ControlPlane) {
            for component in Component::KUBERNETES {
                self.add(
                    Action::ReplacePod(component),
                    self.facts.describe_unread_certificates(component)?,
                );
            }
        }

        // Until then, the kubelet renews it by itself.
        if let Some(kubeconfig) = Kubeconfig::read_for_kubelet()?
            && let certificate = Certificate::from_pem(&kubeconfig.client_certificate_and_key()?)?
            && certificate.validity_at(now) == ValidityStatus::Expired
        {
            self.add(
                Action::RenewKubeletCertificate,
                [format!("it expired at {}", format_timestamp(certificate.not_after))],
            );
        }
        Ok(())
    }

    fn plan_config_maps(&mut self) -> FactResult<()> {
        if self.plan.has(Action::UpgradeControlPlane) {
            return Ok(());
        }
        for drift in self.facts.config_map_drift()? {
            let is_kube_proxy = drift.stored.kind == KUBE_PROXY_CONFIG.kind;
            self.add(
                if is_kube_proxy {
                    Action::ChangeKubeProxy
                } else {
                    Action::UploadSettings
                },
                drift.differences(),
            );
        }
        Ok(())
    }

    fn plan_control_plane(&mut self) -> FactResult<()> {
        for drift in self.facts.certificate_drift()? {
            self.add(Action::ReissueCertificates, &drift.differences);
        }
        if self.facts.is_control_plane_at_other_version()? {
            if !self.plan.has(Action::UpgradeControlPlane) && !self.plan.has(Action::InstallKubeadm) {
                self.plan.unknown.push(OTHER_VERSION.into());
            }
            return Ok(());
        }
        for pod in self.facts.static_pod_drift()? {
            self.add(Action::ReplacePod(pod.component), &pod.differences);
            if !pod.is_running {
                self.plan
                    .unknown
                    .push(format!("{} is not running", pod.component.name()));
            }
        }
        Ok(())
    }

    fn plan_addons(&mut self) -> FactResult<()> {
        if !self.node.addons.is_empty() {
            // Without the record, every manifest would look missing.
            self.facts.applied_addons()?;
            let (missing, _) = self.run.with_bootstrap(|run| Ok(addons::list_missing(run)))?;
            self.add(Action::ApplyAddons, missing);
        }
        Ok(())
    }

    fn plan_kubelet(&mut self) -> FactResult<()> {
        if self.plan.has(Action::UpgradeKubelet) || self.facts.kubeadm_settings()?.is_none() {
            return Ok(());
        }
        let drift = self.facts.kubelet_drift()?;
        if drift.config_path == KUBELET_CONFIG {
            self.add(Action::RestartKubelet, &drift.differences);
        } else if !drift.differences.is_empty() {
            let differences = join(&drift.differences, "; ");
            self.plan.left_to_user.push(format!(
                "{differences}. kubeadm does not write that config, so edit it yourself"
            ));
        }
        for overridden in &drift.overridden {
            self.plan
                .left_to_user
                .push(format!("{overridden}. Remove the flag or the drop-in that sets it"));
        }
        if !self
            .facts
            .units()?
            .is_in_state("kubelet.service", |unit| unit.is_active())
        {
            self.plan.unknown.push("the kubelet is not running".into());
        }
        Ok(())
    }

    fn plan_node(&mut self) -> FactResult<()> {
        let wanted = self.facts.wanted_node_settings()?;
        let differences = self.facts.compare_node(&wanted)?;
        if self.facts.node_state()?.is_none() {
            self.plan
                .unknown
                .push("no control plane's agent of this release answers".into());
        } else if differences.is_empty() && self.facts.owned_node_keys()? != Some(&wanted.keys()) {
            let count = format!(
                "{} and {}",
                pluralise(wanted.labels.len(), "label"),
                pluralise(wanted.taints.len(), "taint")
            );
            self.add(
                Action::SetLabelsAndTaints,
                [format!(
                    "the cluster's record does not list the Node's {count} from the cluster file"
                )],
            );
        }
        self.add(Action::SetLabelsAndTaints, differences);
        if is_cordoned_by_converge(self.facts.own_node_object()?) {
            self.add(Action::Uncordon, ["`converge` has cordoned it"]);
        }
        Ok(())
    }

    /// Marks the repairs, and puts the steps in order.
    fn finish(mut self) -> ConvergePlan {
        for step in &mut self.plan.steps {
            step.is_repair = is_repair(
                self.facts,
                step.action,
                self.run.unfinished.backup(step.action).is_some(),
            );
        }
        let has_repair = self.plan.steps.iter().any(|step| step.is_repair);
        for step in &mut self.plan.steps {
            step.is_repair |= has_repair && step.action == Action::InstallBundle;
        }
        // An interrupted step is settled before another can change the same files.
        let unfinished = &self.run.unfinished;
        self.plan.steps.sort_by_key(|step| {
            let may_wait = step.action > Action::RenewCertificates;
            let is_resumed = match step.action {
                Action::UpgradeKubelet => false,
                // The version may have been corrected since.
                Action::InstallKubeadm => unfinished
                    .actions()
                    .any(|begun| [step.action, Action::UpgradeControlPlane].contains(&begun)),
                action => unfinished.backup(action).is_some(),
            };
            (may_wait, may_wait && !is_resumed, step.action)
        });
        self.plan
    }
}

pub fn is_due(certificate: &Certificate, now: OffsetDateTime) -> bool {
    matches!(
        certificate.validity_at(now),
        ValidityStatus::Expiring | ValidityStatus::Expired
    )
}

fn is_repair(facts: &Facts, action: Action, is_resumed: bool) -> bool {
    let has_expired = |certificate: &Certificate| certificate.not_after < OffsetDateTime::now_utc();
    match action {
        Action::InstallBundle => {
            let files = facts.certificates().into_iter().flatten();
            files
                .filter_map(|file| file.chain.as_ref().ok()?.first())
                .any(has_expired)
        }
        Action::RenewCertificates => facts
            .kubeadm_certificates()
            .into_iter()
            .flatten()
            .any(|(_, certificate)| has_expired(certificate)),
        // kubeadm cannot begin an upgrade on a control plane that is down.
        Action::UpgradeControlPlane if !is_resumed => false,
        Action::ReplacePod(component) => health::is_pod_down(component),
        Action::ReissueCertificates | Action::UpgradeControlPlane => health::is_pod_down(Component::ApiServer),
        Action::RestartEtcd | Action::UpgradeEtcd => {
            local::find_unit().is_ok_and(|unit| unit.is_some_and(|unit| !unit.is_active()))
        }
        Action::RestartKubelet => matches!(facts.kubelet_failure(), Ok(Some(_))),
        _ => false,
    }
}
