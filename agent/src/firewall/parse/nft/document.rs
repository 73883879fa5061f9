//! Splits the JSON that nft prints into its rules and its other objects, using little memory for a large ruleset.

use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::json::tag_and_body;
use crate::firewall::rules::kube_proxy::is_kube_proxy_service_chain;

/// What `nft --json list` printed, without kube-proxy's chains for single Services and pods.
pub struct NftDocument<'a> {
    /// The tables, chains, sets and everything else that is not a rule.
    objects: Vec<Json>,
    pub rules: Vec<NftRule<'a>>,
}

/// A rule as nft prints it.
#[derive(Deserialize)]
pub struct NftRule<'a> {
    pub family: String,
    pub table: String,
    pub chain: String,
    pub handle: Option<u64>,
    pub comment: Option<String>,
    /// The rule's statements. They stay text until they are needed, because parsed JSON takes twenty times the memory.
    #[serde(borrow)]
    expr: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct TopLevel<'a> {
    #[serde(borrow)]
    nftables: Vec<&'a RawValue>,
}

/// The few fields of an object that show whether it is a rule or a chain, and which chain that concerns.
#[derive(Deserialize)]
struct PartialObject<'a> {
    #[serde(borrow)]
    rule: Option<NftRule<'a>>,
    chain: Option<ChainName>,
}

#[derive(Deserialize)]
struct ChainName {
    table: String,
    name: String,
}

impl<'a> NftDocument<'a> {
    pub fn parse(json: &'a str) -> serde_json::Result<Self> {
        let top_level: TopLevel<'_> = serde_json::from_str(json)?;
        let mut objects = Vec::new();
        let mut rules = Vec::new();
        for raw_object in top_level.nftables {
            let object: PartialObject<'_> = serde_json::from_str(raw_object.get())?;
            if object.belongs_to_service_chain() {
                continue;
            }
            match object.rule {
                Some(rule) => rules.push(rule),
                None => objects.push(serde_json::from_str(raw_object.get())?),
            }
        }
        Ok(Self { objects, rules })
    }

    /// Each object is `{TAG: BODY}`. Returns the bodies of those with one of these tags, such as `chain`, in the order
    /// in which nft printed them.
    pub fn objects_tagged(&self, tags: &[&str]) -> impl Iterator<Item = &Json> {
        let objects = self.objects.iter().filter_map(tag_and_body);
        objects.filter(|(tag, _)| tags.contains(tag)).map(|(_, body)| body)
    }
}

impl PartialObject<'_> {
    fn belongs_to_service_chain(&self) -> bool {
        if let Some(rule) = &self.rule {
            return is_kube_proxy_service_chain(&rule.table, &rule.chain);
        }
        self.chain
            .as_ref()
            .is_some_and(|chain| is_kube_proxy_service_chain(&chain.table, &chain.name))
    }
}

impl NftRule<'_> {
    /// Whether the rule may refer to a named set. It only searches the text, so that most rules are parsed only once.
    pub fn may_use_named_set(&self) -> bool {
        self.expr.is_some_and(|expr| expr.get().contains("\"@"))
    }

    /// Parses the rule's statements as JSON.
    pub fn statements(&self) -> serde_json::Result<Vec<Json>> {
        match self.expr {
            Some(expr) => serde_json::from_str(expr.get()),
            None => Ok(Vec::new()),
        }
    }
}
