#!/bin/sh
# The beginning of each maintainer script. None of them stops or starts a bus: its clients would not survive that.
set -eu

# A file here, named "system" or "user", says that the package took that bus over. It holds the old link's target.
# shellcheck disable=SC2034 # The scripts use it.
state=/var/lib/busway

is_booted() {
    [ -d /run/systemd/system ]
}

# is_ours SCOPE
is_ours() {
    case $(readlink "/etc/systemd/$1/dbus.service") in
    busd.service | */busd.service) return 0 ;;
    *) return 1 ;;
    esac
}

# unit_file SCOPE NAME: prints where a package has put that unit.
unit_file() {
    for file in "/usr/lib/systemd/$1/$2" "/lib/systemd/$1/$2"; do
        if [ -f "$file" ]; then
            echo "$file"
            return 0
        fi
    done
    return 1
}

# hand_on SCOPE OLD-NAME NEW-FILE: until the next boot, makes the old unit's name an alias of the new unit.
# systemd then counts the running bus as the new unit. Otherwise it would find dbus.service inactive at its next
# reload, leave the bus, and start a second one on the same socket.
hand_on() {
    is_booted || return 0
    if [ -L "/run/systemd/$1/${3##*/}" ]; then
        rm "/run/systemd/$1/${3##*/}"
    fi
    if [ "$2" != dbus.service ]; then
        mkdir -p "/run/systemd/$1"
        ln -sfn "$3" "/run/systemd/$1/$2"
    fi
}

reload_systemd() {
    if is_booted; then
        systemctl daemon-reload || true
    fi
}

ask_for_reboot() {
    is_booted || return 0
    echo "busway: $1 at the next boot." >&2
    touch /run/reboot-required
    grep -Fqsx busway /run/reboot-required.pkgs || echo busway >>/run/reboot-required.pkgs
}
