//! A host's pattern, such as `w[01:20].example:2222`.

use crate::limits::MOST_NODES;

fn range(text: &str) -> Option<Vec<String>> {
    let (first, last, step) = match text.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse().ok().filter(|step| *step > 0)?),
        _ => return None,
    };
    let letters = ('a'..='z').chain('A'..='Z').map(String::from);
    if let (Some(from), Some(to)) = (
        letters.clone().position(|it| it == first),
        letters.clone().position(|it| it == last),
    ) {
        return (from <= to).then(|| letters.take(to + 1).skip(from).step_by(step).collect());
    }
    let width = if first.len() > 1 && first.starts_with('0') {
        first.len()
    } else {
        0
    };
    let (from, to): (u64, u64) = (
        if first.is_empty() { 0 } else { first.parse().ok()? },
        last.parse().ok()?,
    );
    let numbers = (from..=to).step_by(step).take(MOST_NODES + 1);
    (width == 0 || (width == last.len() && width < 64))
        .then(|| numbers.map(|number| format!("{number:0width$}")).collect())
}

/// The hosts' names, and their port.
pub fn expand(pattern: &str) -> Result<(Vec<String>, Option<&str>), String> {
    let is_ipv6 = |text: &str| text.parse::<std::net::Ipv6Addr>().is_ok();
    let (hosts, port) = match pattern.rsplit_once(':') {
        Some((hosts, port)) if port.parse::<u16>().is_ok() && !is_ipv6(pattern) => (hosts, Some(port)),
        _ => (pattern, None),
    };
    if port.is_some() && hosts.contains("[:") && !is_ipv6(hosts.trim_matches(['[', ']'])) {
        return Err("after a range without a start, Ansible takes the port for part of the name".to_owned());
    }
    if is_ipv6(hosts.trim_matches(['[', ']'])) {
        return Ok((vec![hosts.trim_matches(['[', ']']).to_owned()], port));
    }
    if hosts.len() > 253 || hosts.is_empty() || hosts.ends_with(':') || hosts.contains(['=', ' ']) {
        return Err("this is not a host's name".to_owned());
    }
    let mut parts = hosts.split('[');
    let mut names = vec![parts.next().unwrap_or_default().to_owned()];
    for part in parts {
        let found = part
            .split_once(']')
            .and_then(|(inner, rest)| Some((range(inner)?, rest)));
        let (items, rest) = found.ok_or("a range is written as [1:9], [01:20:2] or [a:f]")?;
        if names.len() * items.len() > MOST_NODES {
            return Err(format!("this range passes the limit of {MOST_NODES} hosts"));
        }
        names = names
            .iter()
            .flat_map(|start| items.iter().map(move |item| format!("{start}{item}{rest}")))
            .collect();
    }
    Ok((names, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_zeros_and_a_port_is_no_part_of_a_name() {
        let shown = |pattern| expand(pattern).map(|(names, port)| format!("{} {port:?}", names.join(",")));
        assert_eq!(
            shown("w[08:12:2]-[a:b]:22").unwrap(),
            "w08-a,w08-b,w10-a,w10-b,w12-a,w12-b Some(\"22\")"
        );
        assert_eq!(
            [shown("fd00::1").unwrap(), shown("[fd00::1]:22").unwrap()],
            ["fd00::1 None", "fd00::1 Some(\"22\")"]
        );
        for bad in [
            "w[01:9]",
            "w[b:a]",
            "w[1:2:0]",
            "w[1",
            "w[0:999][0:999]",
            "w[0:99999999999]",
            "w:",
            "w[:3]:22",
        ] {
            assert!(expand(bad).is_err(), "{bad}");
        }
    }
}
