use crate::checks::prelude::*;
use crate::facts::identity::CLOUD_USER_DATA;

pub const CHECK: Check = Check {
    id: "identity.renaming",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "Nothing will rename the host at the next boot",
    why: "cloud-init sets the host name from its metadata when it boots, unless told to preserve it, and \
          `systemd.hostname=` on the kernel command line overrides /etc/hostname.",
    fix: "Put `preserve_hostname: true` in a file in /etc/cloud/cloud.cfg.d, as `apply` does. A setting in the \
           instance's user-data or on the kernel command line has to be changed there.",
    preconditions: &[],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let expected = &facts.expected;
    let name = if expected.has_bundle() {
        &expected.name
    } else {
        &facts.host_name()?.live
    };
    let forced = facts
        .command_line()?
        .iter()
        .filter_map(|word| word.strip_prefix("systemd.hostname="))
        .next_back();
    let forced = forced
        .filter(|forced| !forced.eq_ignore_ascii_case(name))
        .map(|forced| {
            Verdict::fail(
                format!("the host will be called {forced} after a reboot"),
                "Take that out of the boot loader's settings.",
            )
            .because(format!("the kernel command line has systemd.hostname={forced}"))
        });
    let by_cloud_init = facts
        .cloud_init()?
        .as_ref()
        .filter(|cloud| cloud.may_rename(name))
        .map(|cloud| {
            let advice = match &cloud.preserve_setting {
                Some(place) if place.path == CLOUD_USER_DATA => {
                    "Set `preserve_hostname: true` in the instance's user-data.".into()
                }
                _ => expected.or_apply("Put `preserve_hostname: true` in a file in /etc/cloud/cloud.cfg.d"),
            };
            let setting = cloud
                .preserve_setting
                .as_ref()
                .map(|place| format!("{place} sets preserve_hostname to false"));
            Verdict::warn("cloud-init may rename the host at the next boot", advice)
                .because(setting.unwrap_or("preserve_hostname is not set, and is false by default".into()))
                .citing(
                    cloud
                        .previous_name
                        .as_ref()
                        .map(|previous| format!("it last named the host {previous}")),
                )
        });
    Ok(Verdict::pass("nothing is set to rename the host").unless(forced.into_iter().chain(by_cloud_init)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::identity::CloudInit;

    fn with(configs: &[(&str, &str)], previous: &str) -> Fact<Verdict> {
        let configs: Vec<_> = configs.iter().map(|(path, text)| TextFile::new(*path, *text)).collect();
        let cloud = CloudInit {
            previous_name: Some(previous.into()),
            ..CloudInit::from_configs(&configs)
        };
        judge(&given!(worker(); command_line = vec![], cloud_init = Some(cloud)))
    }

    #[test]
    fn the_last_setting_of_cloud_init_counts() {
        let (stock, pin) = (
            ("cloud.cfg", "# c\npreserve_hostname: false"),
            ("pin.cfg", "preserve_hostname: yes"),
        );
        says(
            with(&[stock], "template"),
            Warn,
            "cloud.cfg:2 sets preserve_hostname to false",
        );
        says(with(&[stock], "w1"), Pass, "");
        says(with(&[stock, pin], "template"), Pass, "");
        says(
            with(&[pin, (CLOUD_USER_DATA, stock.1)], "template"),
            Warn,
            "in the instance's user-data",
        );
    }

    #[test]
    fn the_command_line_overrides_the_file() {
        let facts = given!(worker(); command_line = vec!["systemd.hostname=pxe".into()], cloud_init = None);
        says(judge(&facts), Fail, "called pxe after a reboot");
    }
}
