# shellcheck shell=sh source-path=SCRIPTDIR
# Makes busd the bus of the next boot, once. An administrator's later choice survives upgrades.
# Each busd that serves as the system's or a user's bus is re-executed.
. ./common.sh

# link_to_busd SCOPE
link_to_busd() {
    rm -f "/etc/systemd/$1/dbus.service"
    # dbus-broker's package has to forget the link, or purging it would delete ours.
    deb-systemd-helper "--$1" purge dbus-broker.service >/dev/null || true
    mkdir -p "/etc/systemd/$1"
    ln -s "/usr/lib/systemd/$1/busd.service" "/etc/systemd/$1/dbus.service"
}

# may_serve FLAG: whether busd can be the bus of that configuration.
may_serve() {
    status=0
    busd "$1" --check-config >&2 || status=$?
    case $status in
    0) return 0 ;;
    3) echo "busway: not taking over, because SELinux or AppArmor mediates D-Bus here and busd cannot." >&2 ;;
    *) echo "busway: not taking over, because 'busd $1 --check-config' failed. Mend that, then run 'dpkg-reconfigure busway'." >&2 ;;
    esac
    return 1
}

# take_over SCOPE
take_over() {
    link=/etc/systemd/$1/dbus.service
    old=$(readlink "$link") || old=
    if [ "$old" = /dev/null ] || { [ -z "$old" ] && [ -e "$link" ]; }; then
        echo "busway: not taking over, because $link is the administrator's. Remove it, then run 'dpkg-reconfigure busway'." >&2
        return 0
    fi
    if is_ours "$1"; then
        old=
    fi
    mkdir -p "$state"
    echo "$old" >"$state/$1"
    link_to_busd "$1"
    hand_on "$1" "$(basename "${old:-dbus.service}")" "/usr/lib/systemd/$1/busd.service"
}

# reexecute WHICH SECONDS COMMAND...: runs a `busdctl reexec`, and says how it went.
# A user can take over their own command. So it gets no terminal and no pipe, and what it prints is filtered.
reexecute() {
    which=$1 seconds=$2 outcome=0
    shift 2
    said=$(mktemp) || return
    timeout --signal=KILL "$seconds" setsid "$@" </dev/null >"$said" 2>&1 || outcome=$?
    why=$(head -c 2000 "$said" | tr '\n' ' ' | tr -cd '[:print:]')
    rm "$said"
    case $outcome in
    0) echo "busway: $which now runs this version." >&2 ;;
    137) echo "busway: $which was not replaced within $seconds seconds." >&2 ;;
    *) printf 'busway: %s goes on as it was: %s\n' "$which" "$why" >&2 ;;
    esac
    return "$outcome"
}

# Prints the uid of each user whose manager runs busd as its bus.
users_with_busd() {
    grep -lsx busd /proc/[0-9]*/comm | while read -r file; do
        sed -En 's#^0::/user\.slice/user-[0-9]+\.slice/user@([0-9]+)\.service/.*/(busd|dbus)\.service$#\1#p' \
            "${file%comm}cgroup" 2>/dev/null || true
    done | sort -u
}

# Fails if it takes a reboot for this version to serve.
replace_running_buses() {
    unfinished=0
    if grep -qsx busd "/proc/$(systemctl show --value --property=MainPID dbus.service)/comm"; then
        reexecute "the system bus" 180 busdctl --address unix:path=/run/dbus/system_bus_socket reexec || unfinished=1
    elif is_ours system; then
        unfinished=1
    fi
    for uid in $(users_with_busd); do
        reexecute "the bus of user $uid" 30 setpriv --reuid="$uid" --regid="$(stat -c %g "/run/user/$uid")" --clear-groups \
            env -i /usr/bin/busdctl --address "unix:path=/run/user/$uid/bus" reexec || unfinished=1
    done
    return "$unfinished"
}

case $1 in
configure | abort-remove)
    if ! { [ -e "$state/system" ] && [ -e "$state/user" ]; } && may_serve --system; then
        [ -e "$state/system" ] || take_over system
        if ! [ -e "$state/user" ] && may_serve --session; then
            take_over user
        fi
    fi
    reload_systemd
    if is_booted && ! replace_running_buses; then
        ask_for_reboot "this version of busd becomes the bus"
    fi
    ;;
triggered)
    case $2 in
    *dbus-broker.service*)
        for scope in system user; do
            if is_ours $scope; then
                link_to_busd $scope
            fi
        done
        ;;
    esac
    if is_booted && systemctl --quiet is-active busd.service; then
        systemctl reload busd.service || true
    fi
    ;;
esac
