//! Parses iptables' marks: their values, and the targets MARK and CONNMARK that set them.

use super::options::{RuleOption, find_option};
use crate::firewall::parse::values::parse_number;
use crate::firewall::rules::condition::{Expression, PacketField};
use crate::firewall::rules::ruleset::Statement;

/// The mask that covers all of a mark's 32 bits.
const FULL_MASK: u128 = 0xffff_ffff;

/// A mark as iptables writes it: `VALUE[/MASK]`.
pub struct MaskedMark {
    pub value: u128,
    pub mask: u128,
}

impl MaskedMark {
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once('/') {
            Some((value, mask)) => Some(Self {
                value: parse_number(value)?,
                mask: parse_number(mask)?,
            }),
            None => Some(Self {
                value: parse_number(text)?,
                mask: FULL_MASK,
            }),
        }
    }
}

/// Parses the `options` of a target that sets `field`: MARK for the packet's mark, or CONNMARK for the connection's.
pub fn parse_mark_target(field: PacketField, options: &[RuleOption<'_>]) -> Statement {
    if find_option(options, "--restore-mark").is_some() {
        let restored = Expression::Field(PacketField::ConnectionMark).masked(find_mask(options, "--ctmask"));
        return Statement::SetMark(clear_and_flip(
            PacketField::Mark,
            find_mask(options, "--nfmask"),
            restored,
        ));
    }

    let new_mark = if find_option(options, "--save-mark").is_some() {
        let saved = Expression::Field(PacketField::Mark).masked(find_mask(options, "--nfmask"));
        clear_and_flip(field, find_mask(options, "--ctmask"), saved)
    } else if let Some(mark) = find_mark(options, "--set-xmark") {
        clear_and_flip(field, mark.mask, Expression::Number(mark.value))
    } else if let Some(mark) = find_mark(options, "--set-mark") {
        clear_and_flip(field, mark.mask | mark.value, Expression::Number(mark.value))
    } else {
        Expression::Unknown
    };
    if field == PacketField::Mark {
        Statement::SetMark(new_mark)
    } else {
        Statement::SetConnectionMark(new_mark)
    }
}

/// The expression `(field & !cleared) ^ flipped`, which is how the kernel computes every new mark.
fn clear_and_flip(field: PacketField, cleared: u128, flipped: Expression) -> Expression {
    let kept = Expression::Field(field).masked(!cleared);
    Expression::bitwise(|left, right| left ^ right, kept, flipped)
}

fn find_mark(options: &[RuleOption<'_>], name: &str) -> Option<MaskedMark> {
    MaskedMark::parse(find_option(options, name)?.value())
}

/// The mask that the option `name` gives. Without that option, `--mask` applies. The default is the full mask.
fn find_mask(options: &[RuleOption<'_>], name: &str) -> u128 {
    let option = find_option(options, name).or(find_option(options, "--mask"));
    option
        .and_then(|option| parse_number(option.value()))
        .unwrap_or(FULL_MASK)
}
