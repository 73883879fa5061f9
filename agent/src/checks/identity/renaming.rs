//! Checks that neither the kernel command line nor cloud-init will change the host name at the next boot.

use crate::checks::prelude::*;
use crate::facts::cloud_init::CLOUD_USER_DATA;

pub const CHECK: Check = Check {
    id: "identity.renaming",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "Nothing will rename the host at the next boot",
    why: "At boot, cloud-init sets the host name from its metadata, unless it is configured to preserve the name. \
          `systemd.hostname=` on the kernel command line overrides /etc/hostname.",
    fix: "Put `preserve_hostname: true` in a file in /etc/cloud/cloud.cfg.d, or run `joinwright-agent apply BUNDLE`, \
          which does that. If the finding names the instance's user-data or the kernel command line, change the \
          setting there instead.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    // The name that the host must keep.
    let name = if facts.expected.has_bundle() {
        &facts.expected.name
    } else {
        &facts.host_name()?.live
    };

    let mut problems = Vec::new();
    problems.extend(check_command_line(facts, name)?);
    problems.extend(check_cloud_init(facts, name)?);
    Ok(Verdict::pass("nothing is configured to rename the host").or_worst_of(problems))
}

fn check_command_line(facts: &Facts, name: &str) -> FactResult<Option<Verdict>> {
    // If the parameter is repeated, the last one counts.
    let mut parameters = facts.kernel_command_line()?.iter().rev();
    let Some(boot_name) = parameters.find_map(|parameter| parameter.strip_prefix("systemd.hostname=")) else {
        return Ok(None);
    };
    if boot_name.eq_ignore_ascii_case(name) {
        return Ok(None);
    }

    let summary = format!("the host will be called {boot_name} after a reboot");
    let advice = "Remove systemd.hostname= from the boot loader's settings.";
    let evidence = format!("the kernel command line has systemd.hostname={boot_name}");
    Ok(Some(Verdict::fail(summary, advice).with_evidence(evidence)))
}

fn check_cloud_init(facts: &Facts, name: &str) -> FactResult<Option<Verdict>> {
    let Some(cloud_init) = facts.cloud_init()? else {
        return Ok(None);
    };
    if !cloud_init.may_rename(name) {
        return Ok(None);
    }

    // The user-data overrides the files in /etc/cloud.
    let setting = cloud_init.preserve_hostname_line.as_ref();
    let advice = if setting.is_some_and(|line| line.path == CLOUD_USER_DATA) {
        "Set `preserve_hostname: true` in the instance's user-data.".to_owned()
    } else {
        let manual_fix = "Put `preserve_hostname: true` in a file in /etc/cloud/cloud.cfg.d";
        facts.expected.advise_manual_fix_or_apply(manual_fix)
    };

    let mut evidence = vec![match setting {
        Some(line) => format!("{line} sets preserve_hostname to false"),
        None => "preserve_hostname is not set, and is false by default".to_owned(),
    }];
    if let Some(previous_name) = &cloud_init.previous_name {
        evidence.push(format!("cloud-init last named the host {previous_name}"));
    }
    let verdict = Verdict::warn("cloud-init may rename the host at the next boot", advice);
    Ok(Some(verdict.with_evidence_lines(evidence)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::cloud_init::CloudInit;

    /// Runs the check on the worker w1, which cloud-init last named `previous_name`. Each of `configs` is a path and
    /// the file's text.
    fn check_with(configs: &[(&str, &str)], previous_name: &str) -> FactResult<Verdict> {
        let configs: Vec<_> = configs.iter().map(|(path, text)| TextFile::new(*path, *text)).collect();
        let settings = CloudInit {
            previous_name: Some(previous_name.into()),
            ..CloudInit::from_configs(&configs)
        };
        evaluate(&given!(worker(); kernel_command_line = vec![], cloud_init = Some(settings)))
    }

    #[test]
    fn the_last_setting_of_cloud_init_counts() {
        let cloud_cfg = ("cloud.cfg", "# c\npreserve_hostname: false");
        let drop_in = ("pin.cfg", "preserve_hostname: yes");
        let user_data = (CLOUD_USER_DATA, "# c\npreserve_hostname: false");
        assert_verdict(
            check_with(&[cloud_cfg], "template"),
            Warn,
            "cloud.cfg:2 sets preserve_hostname to false",
        );
        assert_verdict(check_with(&[cloud_cfg], "w1"), Pass, "");
        assert_verdict(check_with(&[cloud_cfg, drop_in], "template"), Pass, "");
        assert_verdict(
            check_with(&[drop_in, user_data], "template"),
            Warn,
            "in the instance's user-data",
        );
    }

    #[test]
    fn another_name_on_the_kernel_command_line_fails() {
        let facts = given!(worker(); kernel_command_line = vec!["systemd.hostname=pxe".into()], cloud_init = None);
        assert_verdict(evaluate(&facts), Fail, "called pxe after a reboot");
    }
}
