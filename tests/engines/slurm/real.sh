#!/bin/bash
# Runs a command beside a real one-node Slurm: real.sh UNPACKED FOLDER COMMAND...
#
# UNPACKED is a tree of Debian's packages, and FOLDER is for the servers' files. They get network and
# process namespaces of their own, so they can reach nothing and end with the command. Needs root.
set -euo pipefail
if (($$ != 1)); then
    exec unshare --net --uts --pid --mount-proc --kill-child "$0" "$@"
fi
unpacked=$1 folder=$2
shift 2
ip link set lo up
# Slurm looks addresses up in a way that fails on a host with only the first loopback address.
ip address add 127.0.0.2/8 dev lo
hostname localhost

plugins=$(echo "$unpacked"/usr/lib/*/slurm-wlm)
export LD_LIBRARY_PATH=$plugins:${plugins%/*}:$unpacked/lib/${HOSTTYPE}-linux-gnu
export SLURM_CONF=$folder/slurm.conf PATH=$folder/bin:$unpacked/usr/bin:$unpacked/usr/sbin:$PATH
mkdir -p "$folder"/{bin,spool,data}
# Slurm knows its servers by these names.
for name in slurmctld slurmd slurmstepd; do
    cp "$unpacked/usr/sbin/$name-wlm" "$folder/bin/$name"
done
mknod "$folder/gpu0" c 1 3
mknod "$folder/gpu1" c 1 5

shared="SlurmUser=root
AuthInfo=socket=$folder/munge.sock
PluginDir=$plugins"
cat >"$folder/slurm.conf" <<EOF
$shared
ClusterName=aliquot
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass=$folder/munge.sock
AccountingStoreFlags=job_comment
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,requeue_delay=1
DependencyParameters=kill_invalid_depend
AuthInfo=socket=$folder/munge.sock,cred_expire=5
KillWait=2
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=64 RealMemory=65536 Gres=gpu:2
PartitionName=main Nodes=localhost Default=YES
PartitionName=spare Nodes=localhost
EOF
echo "Name=gpu File=$folder/gpu[0-1]" >"$folder/gres.conf"
echo CgroupPlugin=cgroup/v1 >"$folder/cgroup.conf"
(
    umask 077
    head -c 128 /dev/urandom >"$folder/munge.key"
    printf '%s\n' "$shared" DbdHost=localhost DbdAddr=127.0.0.1 "PidFile=$folder/slurmdbd.pid" \
        StorageType=accounting_storage/mysql StorageHost=127.0.0.1 StorageUser=root \
        >"$folder/slurmdbd.conf"
)

# serve PROBE COMMAND... starts a server, and waits until the probe succeeds.
serve() {
    local probe=$1 log=$folder/$2.log
    shift
    "$@" >"$log" 2>&1 &
    until eval "$probe" >/dev/null 2>&1; do
        if ! kill -0 $! || ((SECONDS > 300)); then
            cat "$log" >&2
            exit 1
        fi
        sleep 0.1
    done
}
serve "test -S $folder/munge.sock" munged --foreground --force --socket "$folder/munge.sock" \
    --key-file "$folder/munge.key" --pid-file "$folder/munge.pid" --seed-file "$folder/munge.seed"
serve ': </dev/tcp/127.0.0.1/3306' mariadbd --no-defaults --user=root --skip-grant-tables \
    --basedir="$unpacked/usr" --datadir="$folder/data" --socket="$folder/mysql.sock" \
    --bind-address=127.0.0.1 --innodb-flush-log-at-trx-commit=0 --innodb-flush-method=nosync
serve ': </dev/tcp/127.0.0.1/6819' slurmdbd -D
serve 'scontrol ping' slurmctld -D -c
serve 'sinfo --noheader --format %t | grep idle' slurmd -D -N localhost -d "$folder/bin/slurmstepd"
"$@"
