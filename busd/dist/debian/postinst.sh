# shellcheck shell=sh source-path=SCRIPTDIR
# Makes busd the bus of the next boot, once. An administrator's later choice survives upgrades.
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

case $1 in
configure | abort-remove)
    if ! { [ -e "$state/system" ] && [ -e "$state/user" ]; } && may_serve --system; then
        [ -e "$state/system" ] || take_over system
        if ! [ -e "$state/user" ] && may_serve --session; then
            take_over user
        fi
    fi
    reload_systemd
    if is_ours system; then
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
