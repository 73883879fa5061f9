# shellcheck shell=bash
# Sourced by the scripts that install or build something. It is kept outside the checkout, so that a new clone starts warm.
JOINWRIGHT_CACHE=$(readlink -m "${JOINWRIGHT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/joinwright}")
export JOINWRIGHT_CACHE
