#!/bin/bash
# A Slurm cluster of three nodes, n1 to n3, and an sshd that answers for the same names.
#
#   unshare --net --mount --pid --fork --mount-proc --kill-child slurm-and-sshd.sh FOLDER
#
# Everything listens on the loopback of those namespaces, and ends with them. FOLDER gets
# slurm.conf and ssh_config. The script prints "ready" and stays until its input ends.
set -euo pipefail
[ $$ = 1 ] || { echo "run this only in new namespaces" >&2; exit 2; }
PATH=$PATH:/usr/sbin:/sbin
folder=$1
export SLURM_CONF=$folder/slurm.conf
exec 3>&1 >"$folder/log" 2>&1

ip link set lo up
# With loopback's own address alone, getaddrinfo() finds no configured family.
ip address add 127.0.0.2/8 dev lo
mount -t tmpfs -o mode=755 run /run
mkdir /run/sshd /run/munge /run/slurm /run/slurm/n{1,2,3}

ssh-keygen -q -t ed25519 -N '' -f "$folder/host_key"
ssh-keygen -q -t ed25519 -N '' -f "$folder/user_key"
echo "Authorised use only. This banner is for the tests." >"$folder/banner"
cat >"$folder/sshd_config" <<EOF
ListenAddress 127.0.0.1:2222
HostKey $folder/host_key
AuthorizedKeysFile $folder/user_key.pub
StrictModes no
MaxStartups 64
PidFile none
Banner $folder/banner
AcceptEnv TEST_* VMDIAG_ROOT
EOF
cat >"$folder/ssh_config" <<EOF
Host closed
	Port 2223
Host *
	HostName 127.0.0.1
	Port 2222
	IdentityFile $folder/user_key
	IdentityAgent none
	StrictHostKeyChecking no
	UserKnownHostsFile /dev/null
	KexAlgorithms curve25519-sha256
	SendEnv TEST_* VMDIAG_ROOT
EOF
"$(command -v sshd)" -f "$folder/sshd_config" -E "$folder/sshd.log"

host=$(hostname -s)
echo CgroupPlugin=cgroup/v1 >"$folder/cgroup.conf"
cat >"$SLURM_CONF" <<EOF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm/%n
TmpFS=/run/slurm/%n
SlurmctldPidFile=/run/slurm/pid
SlurmdPidFile=/run/slurm/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=n[1-3] NodeHostname=$host NodeAddr=127.0.0.1 Port=[17001-17003] CPUs=8 RealMemory=1000
PartitionName=all Nodes=ALL Default=YES
EOF
mungekey --keyfile=/run/munge/key
munged --force --socket="$folder/munge.socket" --key-file=/run/munge/key \
	--seed-file=/run/munge/seed --log-file="$folder/munge.log"
slurmctld -D -c &
until scontrol ping | grep -q UP; do sleep 0.1; done
for node in n1 n2 n3; do slurmd -D -N $node & done
until [ "$(sinfo --noheader --states=idle --responding --format=%D)" = 3 ]; do sleep 0.1; done

echo ready >&3
read -r _ || true
