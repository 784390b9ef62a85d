#!/bin/bash
# in.sh lan|n1|n2|... CMD...: run CMD in that part of the lab, for example `in.sh lan kubectl get nodes`.
# Whatever CMD leaves running is in the lab's PID namespace, so it ends with the lab.
set -euo pipefail
. "$(dirname "$0")/env.sh"
(($# > 1)) || die "usage: in.sh lan|n1|n2|... CMD..."
read -r pid 2>/dev/null <"$CGROUP/$1/handle/cgroup.procs" || die "lab $MESHPATH_LAB has no running part named $1"
# shellcheck source=/dev/null
. "$STATE/settings"
exec nsenter --target "$pid" --mount --net --pid --uts --ipc --wdns="$PWD" \
  env -i TERM="${TERM:-dumb}" "${ENVIRONMENT[@]}" "${@:2}"
