//! The `pki` section of the cluster file.

use std::time::Duration;

use joinwright_model::InvalidValue;

use crate::yaml::{Field, impl_scalars, sections};

sections! {
    /// The `pki` section.
    Pki {
        /// How long etcd's and the agents' certificates are valid. Default: 365d.
        "validity" validity: Field<Validity>,
        /// How long a new CA is valid. Default: 3650d.
        "caValidity" ca_validity: Field<Validity>,
    }
}

/// The lifetime of a certificate, from one hour to 100 years.
#[derive(Debug)]
pub struct Validity(pub Duration);

impl_scalars! {
    Validity: parse_validity => {"type": "string"};
}

fn parse_validity(text: &str) -> Result<Validity, InvalidValue> {
    const MIN_SECONDS: u64 = 3600;
    const DAYS_IN_100_YEARS: u64 = 36_525;
    const MAX_SECONDS: u64 = DAYS_IN_100_YEARS * 24 * 3600;

    let advice = "Write a duration from 1h to 100y, such as 8760h, 365d or 10y. `m` means minutes.";
    match humantime::parse_duration(text) {
        Ok(duration) if (MIN_SECONDS..=MAX_SECONDS).contains(&duration.as_secs()) => Ok(Validity(duration)),
        Ok(_) => Err(InvalidValue::new(
            "this is too short or too long for a certificate",
            advice,
        )),
        Err(_) => Err(InvalidValue::new("this is not a duration", advice)),
    }
}
