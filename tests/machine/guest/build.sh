#!/usr/bin/env bash
# Builds the guest, a small Debian 12, into the folder given: root.img, vmlinuz and initrd.img.
# It needs root, to own the guest's files.
set -euo pipefail
out=$1
recipe=$(realpath "$(dirname "$0")")
tree=$(mktemp -d)
trap 'rm -rf --one-file-system "$tree"' EXIT
chmod 755 "$tree"

packages=linux-image-amd64,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,polkitd
packages+=,procps,kmod,usbutils,openssh-server,openssh-client,podman,crun,uidmap

# The settings go in before the packages, so that the first initrd is already a small one.
mmdebstrap --quiet --variant=apt --include="$packages" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt=force-confold --dpkgopt=force-unsafe-io \
    --essential-hook="cp -r '$recipe/etc' \"\$1\"" \
    bookworm "$tree"

install "$recipe/agent.sh" "$tree/usr/local/sbin/agent"
chroot "$tree" sh -e <<'INSIDE'
ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
install -m 644 /root/.ssh/id_ed25519.pub /etc/ssh/authorized_keys
useradd --create-home --shell /bin/bash --password '*' ana
useradd --create-home --shell /bin/bash --password '*' bo
systemctl --quiet enable agent.service
# Their work would fall into the middle of a test.
systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer \
    e2scrub_all.timer e2scrub_reap.service fstrim.timer getty.target serial-getty@.service \
    podman.service podman.socket podman-auto-update.service podman-auto-update.timer podman-restart.service
rm /etc/dpkg/dpkg.cfg.d/99mmdebstrap
echo guest >/etc/hostname
INSIDE

install -m 644 "$tree"/boot/vmlinuz-* "$out/vmlinuz"
install -m 644 "$tree"/boot/initrd.img-* "$out/initrd.img"
mke2fs -q -t ext4 -d "$tree" "$out/root.img" 2G
