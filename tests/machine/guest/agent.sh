#!/bin/bash
# Runs the host's scripts as root. A request is a line with a script in base64. Its answer is a line
# with the exit status, the output and the errors, the last two in base64.
exec 3<>/dev/virtio-ports/agent || exit
echo booted >&3
cd /root || exit
while :; do
    # The port reads as empty while no host is connected.
    read -r script <&3 || { sleep 0.1; continue; }
    base64 -d <<<"$script" >/run/agent.sh
    # Files, since a background process would hold a pipe open. New ones, since it may write on.
    bash -e /run/agent.sh </dev/null >/run/agent.out 2>/run/agent.err 3<&-
    echo "$? $(base64 -w0 /run/agent.out) $(base64 -w0 /run/agent.err)" >&3
    rm /run/agent.{sh,out,err}
done
