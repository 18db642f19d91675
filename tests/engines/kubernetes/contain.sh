#!/bin/bash
# Runs a command where a kubelet or a container engine can do no harm: contain.sh WORK_FOLDER COMMAND...
#
# The command gets cgroups and mount, network, process, UTS and IPC namespaces of its own. It can
# write to WORK_FOLDER and to a few empty tmpfs mounts, and it can reach no network. When it ends,
# the kernel kills all that it started and this script removes the cgroups. Needs root.
set -euo pipefail

# The cgroup hierarchies, one to a line: mount point, type, options.
hierarchies() {
    awk '$3 ~ /^cgroup2?$/ && $2 ~ /^\/sys\/fs\/cgroup/ { print $2, $3, $4 }' /proc/self/mounts
}

# The cgroup under which ours is made: the current one, so that its limits still apply. With only
# cgroup v2 it is the root, because there a group with processes cannot pass on its controllers.
parent_cgroup() {
    local point=$1 procs
    if [[ $point == /sys/fs/cgroup ]]; then
        echo "$point"
        return
    fi
    while IFS=: read -r _ _ path; do
        procs=$point$path/cgroup.procs
        if [[ -f $procs ]] && grep -qx $$ "$procs"; then
            echo "$point${path%/}"
            return
        fi
    done </proc/self/cgroup
    echo "contain.sh: cannot find the current cgroup under $point" >&2
    return 1
}

remove_cgroups() {
    local group
    for group in "${groups[@]}"; do
        # A group stays busy for a moment after its last process is killed.
        for _ in {1..100}; do
            find "$group" -depth -type d -exec rmdir {} + 2>/dev/null && continue 2
            sleep 0.1
        done
        echo "contain.sh: cannot remove $group" >&2
    done
}

outside() {
    local point parent group
    groups=()
    trap remove_cgroups EXIT
    while read -r point _; do
        parent=$(parent_cgroup "$point")
        group=$parent/${1##*/}-$$
        mkdir "$group"
        groups+=("$group")
        if [[ $point == */cpuset ]]; then
            cat "$parent/cpuset.cpus" >"$group/cpuset.cpus"
            cat "$parent/cpuset.mems" >"$group/cpuset.mems"
        fi
    done < <(hierarchies)

    (
        for group in "${groups[@]}"; do echo $BASHPID >"$group/cgroup.procs"; done
        exec unshare --mount --net --pid --cgroup --uts --ipc --propagation private \
            --kill-child --mount-proc "$0" --inside "$@"
    )
}

read_only() {
    mount -o remount,bind,ro "$1"
}

# A new sysfs, in which each cgroup hierarchy shows only our part of it.
mount_sys() {
    local mounts point type options
    mounts=$(hierarchies)
    umount --lazy /sys
    mount -t sysfs sysfs /sys
    read_only /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r point type options; do
        mkdir -p "$point"
        mount -t "$type" -o "$options" "$type" "$point"
    done <<<"$mounts"
    if [[ -f /sys/fs/cgroup/cgroup.procs ]]; then
        mkdir /sys/fs/cgroup/init
        echo 1 >/sys/fs/cgroup/init/cgroup.procs
    fi
}

# The kubelet sets these kernel parameters unless it finds them set, so it is shown plain files.
protect_sysctls() {
    local setting name
    mount --bind /proc/sys /proc/sys
    read_only /proc/sys
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        name=${setting%=*}
        echo "${setting#*=}" >"/run/${name//\//.}"
        mount --bind "/run/${name//\//.}" "/proc/sys/$name"
        read_only "/proc/sys/$name"
    done
}

inside() {
    local work=$1 folder
    shift
    [[ $$ == 1 ]] || { echo "contain.sh: --inside is for the script's own use" >&2 && exit 2; }
    mount --bind "$work" "$work"
    for folder in /run /var/lib /var/log /dev/shm; do mount -t tmpfs tmpfs "$folder"; done
    mount --bind /dev/null /dev/kmsg
    mount_sys
    protect_sysctls
    read_only /
    mount --make-rshared /
    ip link set lo up
    # The shell stays as process 1, where it reaps the containers' orphans.
    TMPDIR=$work HOME=$work "$@" &
    wait $!
}

if [[ ${1-} == --inside ]]; then
    shift
    inside "$@"
elif ((EUID != 0)); then
    echo "contain.sh: containers need root; run this test as root" >&2
    exit 77
else
    outside "$@"
fi
