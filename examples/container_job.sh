#!/bin/sh
# Runs a container on an NVIDIA slice, with Docker or (ENGINE=podman) Podman:
#
#     aliquot run --gpu 1/2 -- examples/container_job.sh [OPTION...] IMAGE [COMMAND...]
#
# A container's processes are children of the engine, not of this script, so the lease adopts them.
# Their GPU memory then counts against it, and ending the lease ends them.
#
# The engine finds GPUs through CDI: `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`.
set -eu
engine=${ENGINE:-docker}
: "${ALIQUOT_LEASE:?start this script with aliquot run}"

for device in $(echo "${ALIQUOT_UUIDS:-$CUDA_VISIBLE_DEVICES}" | tr , ' '); do
    set -- --device "nvidia.com/gpu=$device" "$@"
done
for name in $(env | sed -nE 's/^((ALIQUOT_GPU|ALIQUOT_LEASE|CUDA_MPS_|TF_FORCE_|XLA_)[A-Z_]*)=.*/\1/p'); do
    set -- --env "$name" "$@"
done
if [ -n "${CUDA_MPS_PIPE_DIRECTORY:-}" ]; then
    set -- --ipc host --volume "$CUDA_MPS_PIPE_DIRECTORY:$CUDA_MPS_PIPE_DIRECTORY" "$@"
fi
if [ -n "${ALIQUOT_CAPS:-}" ]; then
    # The cap's own entries are the first in both lists.
    redirect=${LD_AUDIT%%:*}
    set -- --env ALIQUOT_CAPS --env "LD_AUDIT=$redirect" --env "GLIBC_TUNABLES=${GLIBC_TUNABLES%%:*}" \
        --volume "$ALIQUOT_CAPS:$ALIQUOT_CAPS" --volume "${redirect%/*}:${redirect%/*}:ro" "$@"
fi

# A lease adopts only its owner's processes. Without --init, pid 1 would ignore SIGTERM.
[ "$engine" = podman ] && [ "$(id -u)" != 0 ] && set -- --userns keep-id "$@"
container=$("$engine" create --init --user "$(id -u):$(id -g)" "$@")
trap '"$engine" rm --force "$container" >/dev/null' EXIT
trap '"$engine" kill --signal INT "$container" >/dev/null' INT
# When the lease ends, the container gets its own SIGTERM and its grace time. The signal also ends
# `logs --follow`, so the container's last words are fetched afterwards.
ending_since=
trap 'ending_since=$(($(date +%s) - 1))' TERM

is_running() { [ "$("$engine" inspect --format '{{.State.Running}}' "$container")" = true ]; }
adopt() { aliquot adopt --pid "$("$engine" inspect --format '{{.State.Pid}}' "$container")" >/dev/null; }
# Behind a fence, CUDA fails until the adoption. Podman can make the process before it runs anything.
if [ "$engine" = podman ]; then
    podman init "$container" >/dev/null
    adopt
    podman start "$container" >/dev/null
else
    "$engine" start "$container" >/dev/null
    if is_running && ! adopt && is_running; then
        exit 1
    fi
fi

"$engine" logs --follow "$container" &
wait || true
while is_running; do "$engine" wait "$container" >/dev/null || true; done
[ -z "$ending_since" ] || "$engine" logs --since "$ending_since" "$container"
exit "$("$engine" inspect --format '{{.State.ExitCode}}' "$container")"
