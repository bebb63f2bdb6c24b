#!/bin/busybox sh
# shellcheck shell=dash
# The guest's init. From the initramfs it moves to the disk, and there runs again to start containerd and the kubelet.
set -e
if [ "${1-}" != node ]; then
	/bin/busybox --install -s /bin
	mkdir -p /dev /new
	mount -t devtmpfs dev /dev
	for module in /modules/*; do insmod "$module"; done
	mount -t ext4 -o nobarrier /dev/vda /new
	cp /init /new/init
	exec switch_root /new /init node
fi

export PATH=/usr/sbin:/usr/bin:/sbin:/bin
mkdir -p /dev /proc /sys /run /tmp /var/log /etc/cni/net.d /etc/containerd /etc/kubernetes
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs run /run
mount --make-rshared /
ln -s /run /var/run
hostname localhost
echo 127.0.0.1 localhost >/etc/hosts
echo root:x:0:0::/:/bin/sh >/etc/passwd
echo 0123456789abcdef0123456789abcdef >/etc/machine-id
touch /etc/resolv.conf
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
ip route add default via 10.0.2.2
# In place of a network plugin that honours policies: pods reach this node, and nothing beyond it.
ip route add blackhole default table 7
ip rule add from 10.88.0.0/16 to 10.0.2.2 table 7

cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:test"
cni.bin_dir = "/usr/lib/cni"
END
cat >/etc/kubernetes/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END

# The second disk is the kubeconfig, padded to whole sectors.
tr -d "\\000" </dev/vdb >/etc/kubernetes/kubeconfig

containerd --log-level warn &
containerd=$!
# ctr's own timeout covers a slow answer, but not a socket that is not there yet.
until ctr version >/dev/null 2>&1; do
	kill -0 "$containerd" 2>/dev/null || { echo 'containerd ended before it listened' >&2 && exit 1; }
	sleep 0.2
done
for archive in /images/*; do ctr --connect-timeout 2m -n k8s.io images import "$archive"; done
exec kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig /etc/kubernetes/kubeconfig
