# shellcheck shell=sh source-path=SCRIPTDIR
# Gives dbus.service back, and stops programs from loading a library that is about to go.
. ./common.sh

# give_back SCOPE
give_back() {
    old=$(cat "$state/$1" 2>/dev/null) || old=
    rm -f "$state/$1"
    is_ours "$1" || return 0
    link=/etc/systemd/$1/dbus.service
    rm "$link"
    # The old link, unless its unit has gone since. dbus-daemon's unit needs none.
    if [ -n "$old" ] && ln -s "$old" "$link" && ! [ -e "$link" ]; then
        rm "$link"
    fi
    if [ -e "$link" ]; then
        next=$(readlink -f "$link")
    elif next=$(unit_file "$1" dbus.service); then
        :
    elif next=$(unit_file "$1" dbus-broker.service); then
        ln -s "$next" "$link"
    else
        [ "$1" = user ] || echo "busway: no other system bus is installed. Install dbus or dbus-broker." >&2
        return 0
    fi
    if [ "${next##*/}" = dbus-broker.service ]; then
        deb-systemd-helper "--$1" update-state dbus-broker.service >/dev/null || true
    fi
    hand_on "$1" busd.service "$next"
    [ "$1" = user ] || ask_for_reboot "${next##*/} becomes the bus again"
}

if [ "$1" = remove ]; then
    busdctl accelerate --undo >/dev/null || true
    if grep -qs /lib/busway/libbusway.so /etc/ld.so.preload; then
        sed -E -i 's#(^|[ :\t])(/usr)?/lib/busway/libbusway\.so##g; /^[ :\t]*$/d' /etc/ld.so.preload
    fi
    # The next bus must not inherit this socket. Connections that have the lane keep it.
    if is_booted; then
        systemctl stop busd-inline.socket || true
    fi
    give_back system
    give_back user
    rmdir "$state" 2>/dev/null || true
    reload_systemd
fi
