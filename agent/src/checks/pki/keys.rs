use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "pki.keys",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "Each key belongs to its certificate",
    why: "A server whose certificate was replaced without its key runs on until its next restart, and then does not start.",
    fix: "Restore the pair. For the bundle's files, run `apply`.",
    preconditions: &[],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    super::each(facts, "each key that is here matches", |entry, certificate| {
        let (path, key_path) = (&entry.purpose.path, entry.purpose.key_path.as_ref()?);
        let summary = match &entry.key.as_ref()?.public {
            Ok(public) if *public == certificate.public_key => return None,
            Ok(_) => format!("{key_path} is not the key of {path}"),
            Err(why) => format!("{key_path} is unusable: {why}"),
        };
        Some(Verdict::fail(summary, CHECK.fix))
    })
}

#[cfg(test)]
mod tests {
    use super::super::samples::{entries, with_leaf};
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn another_key_is_noticed() {
        says(judge(&with_leaf(|_| ())), Pass, "");
        says(
            judge(&with_leaf(|leaf| leaf.key = entries().remove(1).key)),
            Fail,
            "leaf.key is not the key of leaf.crt",
        );
    }
}
