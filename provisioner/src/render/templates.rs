//! Renders the text templates in `templates/`, which are built into the program.

use anyhow::{Context as _, Result};
use joinwright_model::systemd::{quote_environment_value, quote_unit_word};
use tera::{Context, Kwargs, State, Tera};

/// The comment at the top of a generated file. It also marks a file in the output folder as safe to replace.
pub const GENERATED_FILE_NOTICE: &str = "Rendered by joinwright. Change the cluster file, not this one.";

/// Expands to an array with the name and the text of each template.
macro_rules! include_templates {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("../../../templates/", $name)))),+]
    };
}

/// The parsed templates.
pub struct Templates(Tera);

impl Templates {
    /// Parses the templates, and registers the filters that quote a value for each file format.
    pub fn new() -> Result<Self> {
        let mut tera = Tera::default();
        tera.register_filter("env", |text: &str, _: Kwargs, _: &State| quote_environment_value(text));
        tera.register_filter("unit_word", |text: &str, _: Kwargs, _: &State| quote_unit_word(text));
        tera.register_filter("shell", |text: &str, _: Kwargs, _: &State| shell_quote(text));

        let templates = include_templates![
            "calico.env",
            "etcd.conf",
            "etcd.service",
            "first-boot.sh.tera",
            "hostname",
            "hosts",
            "hosts.toml",
            "modules.conf",
            "proxy.conf",
            "proxy.env",
            "renewal.service",
            "renewal.timer",
            "snapshot.service",
            "snapshot.timer",
            "sysctl.conf",
            "vendor-data.mime"
        ];
        tera.add_raw_templates(templates)?;
        Ok(Self(tera))
    }

    /// Renders a template. It can use each field of `values` as a variable, and
    /// [`GENERATED_FILE_NOTICE`] as `notice`.
    pub fn render(&self, name: &str, values: &serde_json::Value) -> Result<String> {
        let mut context = Context::from_serialize(values)?;
        context.insert("notice", GENERATED_FILE_NOTICE);
        self.0
            .render(name, &context)
            .with_context(|| format!("cannot render {name}"))
    }
}

fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
