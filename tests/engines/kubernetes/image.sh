#!/bin/bash
# Loads a folder into containerd as an image, with no registry: image.sh NAME FOLDER ENTRYPOINT_JSON
set -euo pipefail

archive=$(mktemp -d)
trap 'rm -rf "$archive"' EXIT
cd "$archive"
tar --create --file layer.tar --directory "$2" .
layer=$(sha256sum layer.tar)
cat >config.json <<EOF
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Entrypoint": $3, "Env": ["PATH=/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:${layer%% *}"]}}
EOF
cat >manifest.json <<EOF
[{"Config": "config.json", "RepoTags": ["$1"], "Layers": ["layer.tar"]}]
EOF
tar --create manifest.json config.json layer.tar | ctr --namespace k8s.io images import -
