#!/bin/bash
# guest-run.sh NAMESPACE CMD...: from the LAN, run CMD in a network namespace of the guest, or with `-` in its first.
set -euo pipefail
[ "$(hostname)" = lan ] || { echo "this runs only inside a lab: use in.sh" >&2; exit 1; }
enter=
[ "$1" = - ] || enter="ip netns exec $1"
exec 3<>/dev/tcp/10.77.0.20/23
base64 -w0 >&3 <<END
echo $(base64 -w0) | base64 -d | HOSTNAME=$1 $enter $(printf '%q ' "${@:2}") >/tmp/\$\$.out 2>&1
echo \$?; cat /tmp/\$\$.out; rm /tmp/\$\$.*
END
echo >&3
read -r status <&3
cat <&3
exit "$status"
