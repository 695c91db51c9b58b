#!/usr/bin/env bash
# Runs a command as two MPICH ranks in two network namespaces, with shared memory off, and prints the bytes
# that crossed between them. Start it under `unshare --map-root-user --net`.
set -euo pipefail
unshare --net sleep 120 >/dev/null 2>&1 &
far=$!
trap 'kill $far' EXIT
while [ "$(readlink /proc/$far/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
there=(nsenter --target "$far" --net)
ip link add wire type veth peer name wire netns "$far"
up='ip link set lo up; ip address add "$0"/24 dev wire; ip link set wire up'
sh -ec "$up" 192.0.2.1
"${there[@]}" sh -ec "$up" 192.0.2.2
until ip link show wire | grep -q 'state UP' && "${there[@]}" ip link show wire | grep -q 'state UP'; do
    sleep 0.05
done
export MPIR_CVAR_NOLOCAL=1 UCX_TLS=tcp,self UCX_NET_DEVICES=wire FI_PROVIDER=tcp FI_TCP_IFACE=wire
# Each rank gets a view of its own devices.
see=(unshare --mount sh -ec 'mount -t sysfs sysfs /sys; exec "$@"' -)
mpiexec.mpich -n 1 "${see[@]}" "$@" : -n 1 "${there[@]}" "${see[@]}" "$@"
awk '/wire:/ { print $2 }' /proc/net/dev
