//! The text templates, built into the program, and the quoting that their formats need.

use anyhow::{Context as _, Result};
use joinwright_model::systemd::{environment_value, unit_word};
use tera::{Context, Kwargs, State, Tera};

pub const NOTICE: &str = "Rendered by joinwright. Change the cluster file, not this one.";

macro_rules! built_in {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("../../../templates/", $name)))),+]
    };
}

pub struct Templates(Tera);

impl Templates {
    pub fn new() -> Result<Self> {
        let mut tera = Tera::default();
        tera.register_filter("env", |text: &str, _: Kwargs, _: &State| environment_value(text));
        tera.register_filter("unit_word", |text: &str, _: Kwargs, _: &State| unit_word(text));
        tera.register_filter("shell", |text: &str, _: Kwargs, _: &State| {
            format!("'{}'", text.replace('\'', r"'\''"))
        });
        let files = built_in![
            "calico.env",
            "etcd.conf",
            "etcd.service",
            "first-boot.sh.tera",
            "hostname",
            "hosts.toml",
            "proxy.conf",
            "proxy.env",
            "vendor-data.mime",
            "hosts",
            "modules.conf",
            "snapshot.service",
            "snapshot.timer",
            "sysctl.conf"
        ];
        tera.add_raw_templates(files)?;
        Ok(Self(tera))
    }

    pub fn render(&self, name: &str, values: &serde_json::Value) -> Result<String> {
        let mut context = Context::from_serialize(values)?;
        context.insert("notice", NOTICE);
        self.0
            .render(name, &context)
            .with_context(|| format!("cannot render {name}"))
    }
}
