#!/bin/bash
# End a lab. Its mounts and namespaces go with its processes, so only cgroups and files need removing.
# MESHPATH_KEEP=1 keeps its logs.
set -euo pipefail
. "$(dirname "$0")/env.sh"
if [ -d "$CGROUP" ]; then
  echo 1 >"$CGROUP/cgroup.kill" # exactly the processes that up.sh started
  retry 60 grep -q 'populated 0' "$CGROUP/cgroup.events"
  find "$CGROUP" -depth -type d -exec rmdir {} +
fi
[ -n "${MESHPATH_KEEP:-}" ] || rm -rf --one-file-system "$STATE"
say "lab $MESHPATH_LAB is down"
