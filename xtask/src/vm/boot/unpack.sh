# shellcheck shell=dash
# Sourced by the first process of each guest that boots Debian. It unpacks that to /new, with the job in /root.
set -eu

echo 'init has started'
/busybox mkdir -p /bin /new
/busybox --install -s /bin
export PATH=/usr/sbin:/usr/bin:/bin
mount -t tmpfs -o mode=755 root /new
tar -x -f /root.tar -C /new
rm /root.tar
cp /job /new/root
mount -t devtmpfs dev /new/dev
