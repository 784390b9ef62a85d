#!/bin/bash
# hold.sh [OPTION...]: run up.sh, print "exit STATUS", and keep the lab until standard input closes.
# The kernel closes a pipe however its owner dies, so a test that is killed still leaves no lab behind.
set -uo pipefail
cd "$(dirname "$0")" || exit
set -m
{ ./up.sh "$@" 2>&1; echo "exit $?"; } </dev/null &
starter=$!
set +m
exec >/dev/null 2>&1
cat
kill -KILL -- "-$starter"
wait
exec ./down.sh
