//! How etcd's JSON gateway encodes numbers, ids, keys and values.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer};

use super::id::Id;

/// Deserialises a 64-bit number. It is a decimal string in the gateway's replies, and a JSON number in the replies
/// from etcd's peer port.
pub fn deserialize_u64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    value
        .as_u64()
        .or_else(|| value.as_str()?.parse().ok())
        .ok_or_else(|| serde::de::Error::custom("not a number"))
}

/// Deserialises an id that is written in decimal, as in etcd's own JSON.
pub fn deserialize_decimal_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Id, D::Error> {
    deserialize_u64(deserializer).map(Id)
}

/// Encodes a key or a value for a request.
pub fn to_base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}
