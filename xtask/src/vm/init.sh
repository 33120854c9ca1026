#!/busybox sh
# shellcheck shell=dash
# The guest's first process. It moves onto the host's files, runs the job and powers off.
# If it fails, the kernel panics and QEMU exits. ttyS1 carries the job's output, and ttyS2 the report.
set -eu

if [ "${1-}" = moved ]; then
    busybox=/run/guest/busybox
    echo "preempt $($busybox cat /sys/kernel/debug/sched/preempt)" >/dev/ttyS2
    exec 3>/dev/ttyS1
    $busybox stty -opost <&3
    status=0
    /bin/sh /run/guest/job </dev/null >&3 2>&3 3>&- || status=$?
    # Changing a terminal's settings waits until its output has left.
    $busybox stty opost <&3
    # Sockets and maps are freed by workers, whose warnings would come too late.
    $busybox sleep 1
    echo "status $status" >/dev/ttyS2
    exec $busybox poweroff -f
fi

echo 'init has started'
/busybox mkdir -p /bin /host /scratch /new
/busybox --install -s /bin
export PATH=/bin
for module in /modules/*; do
    insmod "$module"
done

mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs scratch /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work root /new

mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t debugfs debug /new/sys/kernel/debug
mount -t cgroup2 cgroup /new/sys/fs/cgroup
mount -t bpf bpf /new/sys/fs/bpf
mount -t devtmpfs dev /new/dev
mount -t tmpfs run /new/run
mkdir -p /new/dev/pts /new/dev/shm /new/run/guest /new/usr/lib/modules
mount -t devpts pts /new/dev/pts
mount -t tmpfs shm /new/dev/shm
ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr
mount -o bind "/new$(readlink /all-modules)" /new/usr/lib/modules
ip link set lo up

# Not chroot, under which no process may make a user namespace.
cp /busybox /init /job /new/run/guest
exec switch_root /new /run/guest/busybox sh /run/guest/init moved
