#!/bin/bash
# tailscaled.sh start|stop|restart [iptables|nftables] [PORT]: run the daemon of the node that this is called on,
# as in `in.sh n1 tailscaled.sh restart nftables`.
set -euo pipefail
# shellcheck source=env.sh
. "$(dirname "$(realpath "$0")")/env.sh"
[ "$HOME" = "$STATE" ] || die "this runs only inside a node: use in.sh"
firewall=${2:-iptables} port=${3:-41641}

start() {
  daemon "$(hostname)-tailscaled" setsid env TS_DEBUG_FIREWALL_MODE="$firewall" TS_LOGS_DIR=/var/log \
    tailscaled --no-logs-no-support --statedir /var/lib/tailscale --port "$port"
  echo $! >/run/tailscaled.pid
  retry 60 test -S /run/tailscale/tailscaled.sock
  retry 90 tailscale up --login-server "http://$LAN4.1:8080" --accept-dns=false --timeout 20s
}

stop() {
  local pid
  pid=$(</run/tailscaled.pid)
  kill "$pid"
  retry 60 test ! -e "/proc/$pid/exe"
}

case ${1:-} in
  start) start ;;
  stop) stop ;;
  restart) stop; start ;;
  *) die "usage: tailscaled.sh start|stop|restart [iptables|nftables] [PORT]" ;;
esac
