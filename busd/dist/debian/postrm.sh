# shellcheck shell=sh source-path=SCRIPTDIR
# Lets systemd forget the units that have gone.
. ./common.sh

if [ "$1" = remove ]; then
    reload_systemd
fi
