#!/busybox sh
# shellcheck shell=dash
# The boot test's first process. It unpacks Debian, installs the package and becomes systemd.
# If it fails, the kernel panics and QEMU exits.
# shellcheck source=xtask/src/vm/boot/unpack.sh
. /unpack.sh

cp /busway.deb /new/root
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys

# One boot replaces dbus-daemon, and the other dbus-broker. Without its path, dpkg would be busybox's.
if [ "${scenario:?}" = accelerated ]; then
    chroot /new /usr/bin/dpkg --purge dbus-broker
fi
chroot /new /usr/bin/dpkg --install /root/busway.deb
echo /usr/lib/busway/libbusway.so >/new/etc/ld.so.preload

cat >/new/etc/systemd/system/scenario.service <<UNIT
[Service]
Environment=HOME=/root SYSTEMD_PAGER= SYSTEMD_COLORS=0
ExecStart=bash /root/job $scenario
[Install]
WantedBy=multi-user.target
UNIT
# systemd-networkd starts before the bus does. The gettys would wait for udev, which is not there.
chroot /new systemctl enable scenario.service systemd-networkd.service
chroot /new systemctl mask getty.target timers.target
exec switch_root /new /sbin/init
