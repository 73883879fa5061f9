//! Groups the words of an iptables rule into options with their values.

/// One option of a rule: `[!] --name value ...`.
pub struct RuleOption<'a> {
    pub is_negated: bool,
    /// The usual spelling of the option, such as `-p` for `--protocol`.
    pub name: &'a str,
    pub values: Vec<&'a str>,
    /// Whether it is a long option after `-j`, and so belongs to the target.
    pub follows_target: bool,
}

impl<'a> RuleOption<'a> {
    /// The option's first value, which is empty if it has none.
    pub fn value(&self) -> &'a str {
        self.values.first().copied().unwrap_or_default()
    }

    /// Whether it names the rule's target.
    pub fn is_jump_or_goto(&self) -> bool {
        self.name == "-j" || self.name == "-g"
    }

    /// Whether the next word is free text, which may look like an option.
    fn expects_text(&self) -> bool {
        self.values.is_empty() && (self.name == "--comment" || self.name.ends_with("-prefix"))
    }
}

/// Groups `words` into options. Words before the first option are dropped.
pub fn parse_options(words: &[String]) -> Vec<RuleOption<'_>> {
    let mut options = Vec::<RuleOption<'_>>::new();
    let mut is_negated = false;
    let mut follows_target = false;
    for word in words {
        let is_text = options.last().is_some_and(RuleOption::expects_text);
        if !is_text && word == "!" {
            is_negated = true;
        } else if !is_text && word.starts_with('-') {
            let name = canonical_name(word);
            // A short option, such as `-m`, ends the target's options.
            if !name.starts_with("--") {
                follows_target = false;
            }
            options.push(RuleOption {
                is_negated,
                name,
                values: Vec::new(),
                follows_target,
            });
            is_negated = false;
            if name == "-j" {
                follows_target = true;
            }
        } else if let Some(option) = options.last_mut() {
            option.values.push(word);
        }
    }
    options
}

/// The first of `options` that has this name.
pub fn find_option<'o, 'a>(options: &'o [RuleOption<'a>], name: &str) -> Option<&'o RuleOption<'a>> {
    options.iter().find(|option| option.name == name)
}

/// Gives one name to options that mean the same.
fn canonical_name(option: &str) -> &str {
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
