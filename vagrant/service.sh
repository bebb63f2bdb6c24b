#!/bin/bash
# Installs the systemd unit as docs/remote.md says, and has the service run commands. guest.sh calls it, as root.
#
#   service.sh STAGE
set -euo pipefail
stage=$1
token=dummy-token-for-the-test-guest
[ -e /etc/bulkhead-test-guest ]
trap 'journalctl --no-pager --unit bulkhead | tail -20' ERR

mount -t overlay -o "ro,lowerdir=$stage/bin:/usr/bin" bin /usr/bin # a QEMU guest's /usr is read-only
install -D -m 644 "$stage/systemd/sysusers.conf" /etc/sysusers.d/bulkhead.conf
systemd-sysusers /etc/sysusers.d/bulkhead.conf
install -m 644 "$stage/systemd/bulkhead.service" /etc/systemd/system/
install -D -m 600 /dev/null /etc/bulkhead/tokens
echo "web $token" >>/etc/bulkhead/tokens
systemctl daemon-reload
systemctl start bulkhead
curl --silent --fail --retry 60 --retry-delay 1 --retry-all-errors --output /dev/null http://127.0.0.1:8080/health

# send METHOD PARAMS prints the reply with its headers.
send() {
	curl --silent --show-error --include --header "Authorization: Bearer $token" --header "Mcp-Session-Id: ${session:-}" \
		--header 'Content-Type: application/json' --header 'Accept: application/json, text/event-stream' \
		--data "{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"$1\", \"params\": $2}" http://127.0.0.1:8080/mcp
}

# expect TEXT PART... fails unless the text has each part.
expect() {
	for part in "${@:2}"; do
		[[ $1 == *"$part"* ]] || { echo "$part is not in: $1" && false; }
	done
}

session=$(send initialize '{"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "guest", "version": "1"}}' |
	tr -d '\r' | sed -n 's/^mcp-session-id: //Ip')
reply=$(send tools/call '{"name": "exec", "arguments": {"command": "id -un | tee made; cat /proc/self/cgroup; touch /var/lib/bulkhead/out", "wait_ms": 50000}}')
expect "$reply" bulkhead.service/bulkhead-tree 'backend landlock' 'missing: cpu]' # the default profile sets no limit on that
expect "$(cat /var/lib/bulkhead/workspaces/web/made)" bulkhead
[ ! -e /var/lib/bulkhead/out ]

systemctl stop bulkhead
expect "$(systemctl show --property Result bulkhead)" Result=success
