#!/busybox sh
# shellcheck shell=dash
# The first process of a boot that is captured. It unpacks Debian, and has a monitor be the bus's first peer.
# shellcheck source=xtask/src/vm/boot/unpack.sh
. /unpack.sh

# Without its path, dpkg would be busybox's.
chroot /new /usr/bin/dpkg --purge dbus-broker

cd /new/etc/systemd/system
mkdir dbus.service.d
printf '%s\n' '[Service]' 'ExecStartPost=bash /root/job begin' >dbus.service.d/capture.conf
# A replay needs their match rules. systemd itself connects only once the bus's unit has started.
for client in systemd-logind systemd-networkd; do
    mkdir "$client.service.d"
    printf '%s\n' '[Unit]' 'After=dbus.service' >"$client.service.d/capture.conf"
done
printf '%s\n' '[Service]' 'ExecStart=bash /root/job end' '[Install]' 'WantedBy=multi-user.target' >capture.service
chroot /new systemctl enable capture.service systemd-networkd.service
chroot /new systemctl mask getty.target timers.target
cd /
exec switch_root /new /sbin/init
