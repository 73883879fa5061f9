//! Reads the basic shapes of nft's JSON: tagged objects, lists, constants and ranges.

use std::net::IpAddr;

use serde_json::Value as Json;

use crate::firewall::parse::values::{NamedNumbers, parse_address_span, parse_number_or_name};
use crate::firewall::rules::ranges::{self, Span};

/// Splits an object such as `{"match": {...}}` into its one key, which says what it is, and its body.
pub fn tag_and_body(json: &Json) -> Option<(&str, &Json)> {
    let (tag, body) = json.as_object()?.iter().next()?;
    Some((tag, body))
}

/// The items of a list. nft leaves out the brackets of a list with one item.
pub fn list_items(json: &Json) -> &[Json] {
    match json {
        Json::Array(items) => items,
        Json::Null => &[],
        single => std::slice::from_ref(single),
    }
}

/// Whether a list of flags has `flag`.
pub fn has_flag(flags: &Json, flag: &str) -> bool {
    list_items(flags).iter().any(|item| item == flag)
}

/// The string that `json` is. It is empty if `json` is missing or of another type.
pub fn text(json: &Json) -> &str {
    json.as_str().unwrap_or_default()
}

/// The value of a set's element, without the timeout or comment that may wrap it.
pub fn element_value(element: &Json) -> &Json {
    match element.get("elem") {
        Some(wrapper) => &wrapper["val"],
        None => element,
    }
}

/// Parses a constant into a number. The constant can be a number, one of `names`, an address, or a set of flags.
pub fn parse_constant(json: &Json, names: NamedNumbers) -> Option<u128> {
    match json {
        Json::Number(number) => number.as_u64().map(u128::from),
        // This is how nft prints `exists` and `missing`.
        Json::Bool(exists) => Some((*exists).into()),
        Json::String(word) => {
            if let Some(number) = parse_number_or_name(word, names) {
                return Some(number);
            }
            let address: IpAddr = word.parse().ok()?;
            Some(ranges::address_to_number(address))
        }
        Json::Array(flags) => {
            let mut bits = 0;
            for flag in flags {
                bits |= parse_constant(flag, names)?;
            }
            Some(bits)
        }
        // Flags can also be printed as `{"|": [...]}`.
        _ => parse_constant(json.get("|")?, names),
    }
}

/// Parses a range, a subnet, the wildcard `*`, or a single constant.
pub fn parse_span(json: &Json, names: NamedNumbers) -> Option<Span> {
    match tag_and_body(json) {
        Some(("range", ends)) => Some((parse_constant(&ends[0], names)?, parse_constant(&ends[1], names)?)),
        Some(("prefix", subnet)) => parse_address_span(&format!("{}/{}", text(&subnet["addr"]), subnet["len"])),
        _ if json == "*" => Some((0, u128::MAX)),
        _ => parse_constant(json, names).map(|number| (number, number)),
    }
}
