# shellcheck shell=bash
# Soft-RoCE rails for one guest. Source it there, as root.
#
# Each NIC rxeNR, of "node" N and rail R, is a veth pair whose far end, nNrR, is a port of a router
# in the namespace "switch". Its address is 10.N.R.1. Limits and faults belong on the router: a
# shaper on rxe's own interface can panic the guest.

# rails NODES RAILS
rails() {
	local node rail port net
	modprobe -a rdma_rxe rdma_ucm
	# A packet comes back from the router with a source address that is this machine's own.
	sysctl -qw net.ipv4.conf.all.accept_local=1
	ip netns add switch
	ip netns exec switch sysctl -qw net.ipv4.ip_forward=1
	# In batches, because each program takes a tenth of a second to start under emulation.
	for node in $(seq "$1"); do
		for rail in $(seq 0 $(($2 - 1))); do
			port=n${node}r$rail net=10.$node.$rail
			echo "link add $port mtu 4200 up type veth peer name $port mtu 4200 netns switch"
			echo "address add $net.1/24 dev $port"
			echo "route add default via $net.2 dev $port metric $node$rail onlink"
			echo "address add $net.2/24 dev $port"$'\n'"link set $port up" >&3
			echo "link add rxe$node$rail type rxe netdev $port" >&4
		done
	done >/run/nics.ip 3>/run/switch.ip 4>/run/nics.rdma
	ip -batch /run/nics.ip
	ip -n switch -batch /run/switch.ip
	rdma -b /run/nics.rdma
}

# limit RATE PORT...: what the router delivers to each of these NICs, such as "limit 8mbit n2r0".
# Acknowledgements queue behind data, so a limit on one direction slows the other too.
limit() {
	local rate=$1
	shift
	printf "qdisc replace dev %s root tbf rate $rate burst 32k limit 4m\n" "$@" |
		tc -n switch -batch -
}

# unlimit PORT...: also ends black_hole.
unlimit() {
	printf 'qdisc del dev %s root\n' "$@" | tc -n switch -batch -
}

# black_hole PORT: the link stays up, and nothing reaches the NIC.
black_hole() {
	tc -n switch qdisc replace dev "$1" root netem loss 100%
}

# share_uplink NAME RATE PORT...: all that goes to these NICs first passes one queue of that rate.
share_uplink() {
	local name=$1 rate=$2 port
	shift 2
	ip -n switch link add "$name" mtu 4200 up type ifb
	limit "$rate" "$name"
	for port; do
		echo "qdisc add dev $port clsact"
		echo "filter add dev $port egress matchall action mirred egress redirect dev $name"
	done | tc -n switch -batch -
}

# unshare_uplink PORT...
unshare_uplink() {
	printf 'qdisc del dev %s clsact\n' "$@" | tc -n switch -batch -
}
