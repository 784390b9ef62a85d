# shellcheck shell=bash disable=SC2034
# Where one named lab lives, and how it is addressed. Sourced by every script.
LAB=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
CHECKOUT=${LAB%/e2e/lab}
export MESHPATH_CACHE=${MESHPATH_CACHE:-$HOME/.cache/meshpath} MESHPATH_LAB=${MESHPATH_LAB:-dev}
STATE=$MESHPATH_CACHE/labs/$MESHPATH_LAB
CGROUP_ROOT=$(awk '$3 == "cgroup2" { print $2; exit }' /proc/mounts)
CGROUP=$CGROUP_ROOT/meshpath-lab-$MESHPATH_LAB

# The LAN's router is .1, and node N is .1N. Node N's pods are $PODS4.N.0/24 and $PODS6:N::/64.
# The pods' IPv6 range is a global one because tailscaled offers no unique-local address as an endpoint.
LAN4=10.77.0 LAN6=fd77:
PODS4=10.42 PODS6=2001:db8:42
POD_RANGES=$PODS4.0.0/16,$PODS6::/56
SERVICE_RANGES=10.43.0.0/16,2001:db8:43::/112

die() { echo "error: $*" >&2; exit 1; }
say() { printf '[%3ds] %s\n' "$SECONDS" "$*"; }

# The name becomes part of paths that down.sh removes.
[[ $MESHPATH_LAB =~ ^[a-z0-9][a-z0-9-]*$ ]] || die "MESHPATH_LAB may hold only lower-case letters, digits and dashes"

# retry SECONDS CMD...: poll until CMD succeeds.
retry() {
  local end=$((SECONDS + $1)) output
  shift
  until output=$("$@" 2>&1); do
    ((SECONDS < end)) || die "timed out on: $*"$'\n'"$output"$'\n'"The logs are in $STATE/log"
    sleep 0.3
  done
}

# daemon NAME CMD...: start CMD in the background, with a log of its own.
daemon() { "${@:2}" </dev/null >>"$STATE/log/$1.log" 2>&1 & }
