#!/usr/bin/env bash
# Makes 200 calls from a stock client to a stock service on the session bus, and prints the bus's status as JSON.
# The arguments are a command to run halfway, which the service's connection must outlive.
set -euo pipefail

# dbus-test-tool only complains of a call that fails.
call() {
    local complaints
    complaints=$(dbus-test-tool spam --session --dest=org.busway.Echo --count=100 2>&1 || echo "status $?")
    [[ -z $complaints ]] || { echo "$complaints" >&2 && exit 1; }
}

dbus-test-tool echo --session --name=org.busway.Echo >&2 &
trap 'kill $!' EXIT
gdbus wait --session --timeout=30 org.busway.Echo
call
"$@" >&2
call
busdctl --address "$DBUS_SESSION_BUS_ADDRESS" status --json
