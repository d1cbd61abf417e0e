#!/bin/bash
# two_hosts.sh SETUP COMMAND...: runs COMMAND beside two network namespaces, a (10.9.0.1) and b
# (10.9.0.2), whose eth0 are joined by a bridge with the ports to-a and to-b. SETUP is shell code
# that runs first, for limits and faults. Start it under `unshare -rmn`.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
mount -t tmpfs run /run
ip link add switch up type bridge
number=0
for host in a b; do
	ip netns add $host
	ip link add to-$host mtu 9000 master switch up type veth peer name eth0 mtu 9000 netns $host
	ip -n $host address add 10.9.0.$((++number))/24 dev eth0
	ip -n $host link set eth0 up
	ip -n $host link set lo up
done
eval "$1"
shift
exec "$@"
