#!/bin/bash
# guest.sh SCRIPT [PROGRAM...]: run SCRIPT under `sh -eu` in a QEMU guest with no network card, with the named PROGRAMs
# on its PATH. Prints its output and exits with its status, or with 125 if the guest never finished.
# With GUEST_TAP, it has a card on that tap device. It is for what a namespace cannot show: machine-wide sysctls, and modules that this kernel may lack.
set -euo pipefail
. "$(dirname "$0")/env.sh"
. "$LAB/pins.sh"
(($#)) || die "usage: guest.sh SCRIPT [PROGRAM...]"
need_tools "$GUEST"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$work/root/usr/local/bin"
cat "$1" >"$work/root/script"
for name in "${@:2}"; do
  program=$(PATH=$CHECKOUT/target/bin:$TAILNET_TOOLS:$CLIENT_TOOLS:$PATH:/usr/sbin type -P "$name") ||
    die "$name is missing: run make tools image"
  cp "$program" "$work/root/usr/local/bin/"
  { ldd "$program" 2>/dev/null || :; } | { grep -o '/[^ ]*' || :; } | xargs -r cp --parents -L -t "$work/root"
done
{ cat "$GUEST/initramfs"; (cd "$work/root" && find . | cpio --quiet -o -H newc); } >"$work/initramfs"

network=(-nic none)
[ -z "${GUEST_TAP:-}" ] || network=(-nic "tap,ifname=$GUEST_TAP,script=no,downscript=no,model=virtio-net-pci")
timeout --foreground 900 qemu-system-x86_64 -accel tcg -cpu max -m 768 -nodefaults "${network[@]}" -display none -no-reboot \
  -kernel "$GUEST/vmlinuz" -initrd "$work/initramfs" -append 'console=ttyS0 quiet panic=-1 no_timer_check' \
  -serial "file:$work/console" -serial "file:$work/output" -serial "file:$work/status" </dev/null || :

cat "$work/output"
status=$(tr -dc 0-9 <"$work/status")
[ -n "$status" ] || { echo "the guest did not finish. Its console:" >&2; cat "$work/console" >&2; exit 125; }
exit "$status"
