#!/bin/bash
# Runs one row of the matrix in a throwaway guest, under QEMU or Vagrant. It starts as root, sets
# up the row's cgroups, and runs the staged tests as an unprivileged user.
#
#   guest.sh STAGE ROW
#
# STAGE is a folder made by `go run ./test/vm -stage`. Result files go to /var/tmp/bulkhead-results.
set -euo pipefail

stage=$1
export BULKHEAD_VM_ROW=$2 BULKHEAD_TEST_RESULTS=/var/tmp/bulkhead-results
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
# Sets cgroups, confine, user, packages, flags, BULKHEAD_TEST_LACKS, BULKHEAD_TEST_TARGETS and CI.
# shellcheck source=/dev/null
. "$stage/rows/$BULKHEAD_VM_ROW"
cg=/sys/fs/cgroup

if [ ! -e /etc/bulkhead-test-guest ]; then
	echo "guest.sh changes users and cgroups, so it runs only in a test guest: use make test-vm or vagrant up" >&2
	exit 2
fi

install_programs() {
	if hash bwrap git runc crun setpriv curl 2>/dev/null; then
		return
	elif hash dnf 2>/dev/null; then
		dnf install -y bubblewrap git runc crun curl util-linux
	else
		apt-get update
		DEBIAN_FRONTEND=noninteractive apt-get install -y bubblewrap git runc crun curl dbus-user-session
	fi
}

# delegate gives the user a v2 cgroup, as a service manager would.
delegate() {
	echo '+memory +cpu +pids' >$cg/cgroup.subtree_control
	mkdir "$1"
	chown "$user" "$1" "$1"/cgroup.{procs,threads,subtree_control}
}

# set_up_cgroups leaves in $enter the command, if any, through which the tests must start.
set_up_cgroups() {
	enter=()
	case $cgroups in
	none)
		mount -t cgroup2 cgroup2 $cg
		;;
	v2)
		mount -t cgroup2 -o nsdelegate cgroup2 $cg
		delegate $cg/delegated
		mkdir $cg/delegated/shell
		chown -R "$user" $cg/delegated/shell
		echo $$ >$cg/delegated/shell/cgroup.procs
		export BULKHEAD_TEST_CGROUP_PARENT=$cg/delegated
		;;
	v1)
		mount -t tmpfs -o mode=755 tmpfs $cg
		for controllers in memory cpu,cpuacct pids; do
			mkdir $cg/$controllers
			mount -t cgroup -o $controllers cgroup $cg/$controllers
			mkdir $cg/$controllers/delegated
			chown "$user" $cg/$controllers/delegated
			echo $$ >$cg/$controllers/delegated/cgroup.procs
		done
		# As on any v1 host, there are hierarchies that are not ours. runc will not start without devices.
		for controllers in devices freezer; do
			mkdir $cg/$controllers
			mount -t cgroup -o $controllers cgroup $cg/$controllers
		done
		ln -s cpu,cpuacct $cg/cpu
		ln -s cpu,cpuacct $cg/cpuacct
		export BULKHEAD_TEST_CGROUP_PARENT=/delegated
		;;
	container)
		mount -t cgroup2 -o nsdelegate cgroup2 $cg
		delegate $cg/container
		enter=(unshare --pid --fork --mount-proc
			sh -ec "echo 0 >$cg/container/cgroup.procs; exec unshare --cgroup \"\$@\"" -
			sh -ec "umount $cg; mount -t cgroup2 cgroup2 $cg; \"\$@\"; exit" -)
		;;
	systemd)
		systemctl start "user@$uid.service"
		export XDG_RUNTIME_DIR=/run/user/$uid
		;;
	esac
}

# set_up_confinement leaves in $as_user the command that starts a test binary as the user.
set_up_confinement() {
	as_user=(setpriv --reuid "$uid" --regid "$gid" --clear-groups)
	case $confine in
	apparmor)
		# As in Ubuntu's unprivileged_userns profile, a user namespace can be made, and has no capability.
		mount -t securityfs securityfs /sys/kernel/security
		echo 'profile restricted flags=(attach_disconnected) {
			deny capability, network, unix, signal, ptrace, mount, umount, pivot_root, /{,**} rwlkmix,
		}' | apparmor_parser --replace --skip-cache --config-file /dev/null
		as_user+=(aa-exec --profile restricted --)
		;;
	docker)
		# The container has Docker's default seccomp profile, capabilities and masked paths, and this guest's programs.
		dockerd --iptables=false --bridge=none --storage-driver=vfs --exec-opt native.cgroupdriver=cgroupfs >/var/log/docker 2>&1 &
		for _ in {1..120}; do docker version >/dev/null 2>&1 && break || sleep 1; done
		tar -C / -c bin sbin lib lib64 etc tmp | docker import - guest >/dev/null || { tail /var/log/docker; exit 1; }
		env >/run/environment
		as_user=(sh -c 'exec docker run --workdir "$PWD" "$@"' - --rm --network none --user "$uid:$gid" --env-file /run/environment
			--volume /usr:/usr:ro --volume "$stage:$stage:ro" --volume /var/tmp:/var/tmp --volume "$HOME:$HOME" guest)
		;;
	esac
}

install_programs
id "$user" >/dev/null 2>&1 || useradd --create-home "$user"
IFS=: read -r _ _ uid gid _ HOME _ < <(getent passwd "$user")
export HOME USER=$user LOGNAME=$user LANG=C.UTF-8
unset XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS
rm -rf $BULKHEAD_TEST_RESULTS
install -d -o "$uid" -g "$gid" "$HOME" $BULKHEAD_TEST_RESULTS
chmod -R a+rX "$stage"
if [ -e "$stage/bin/bulkhead" ]; then
	export BULKHEAD_BIN=$stage/bin/bulkhead
	chmod a+x "$BULKHEAD_BIN"
fi
set_up_cgroups
set_up_confinement

echo "# $BULKHEAD_VM_ROW: Linux $(uname -r), cgroups $cgroups, user $user"
status=0
for package in "${packages[@]}"; do
	cd "$stage/src/$package"
	chmod a+x package.test
	start=$SECONDS verdict='ok  '
	"${enter[@]}" "${as_user[@]}" ./package.test "${flags[@]}" </dev/null ||
		verdict=FAIL status=1
	printf '%s\t%s\t%ds\n' "$verdict" "$package" $((SECONDS - start))
done
if [ "$cgroups" = systemd ]; then
	verdict='ok  '
	bash "$stage/service.sh" "$stage" || verdict=FAIL status=1
	printf '%s\tbulkhead.service\n' "$verdict"
fi
exit $status
