#!/busybox sh
# The rig's /init: makes the host's files its root, under a layer in memory, and runs /job there.
set -e
/busybox mkdir -p /bin /dev /host /layer /root
/busybox --install -s /bin
export PATH=/bin
for module in /modules/*; do insmod "$module"; done
. /job

mount -t virtiofs -o ro host /host
mount -t tmpfs -o mode=755 layer /layer
mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work root /root

mount -t proc proc /root/proc
mount -t sysfs sysfs /root/sys
mount -t cgroup2 -o favordynmods cgroup2 /root/sys/fs/cgroup
mount -t devtmpfs dev /root/dev
mkdir /root/dev/pts /root/dev/shm
mount -t devpts -o ptmxmode=666 devpts /root/dev/pts
mount -t tmpfs shm /root/dev/shm
mount -t tmpfs -o mode=755 run /root/run
ln -s /proc/self/fd /root/dev/fd
ln -s fd/0 /root/dev/stdin
ln -s fd/1 /root/dev/stdout
ln -s fd/2 /root/dev/stderr

mount -t xfs -o noatime /root/dev/vda "/root$SCRATCH"
mkdir -p /root/usr/lib/modules
mount --bind "/root$SCRATCH/rig/modules" /root/usr/lib/modules
ip link set lo up
exec switch_root /root "$@"
