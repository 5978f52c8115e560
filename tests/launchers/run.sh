#!/bin/sh
# Installs Slurm, podman and sshd from Debian, and runs its arguments where the tests can start them. Needs root.
set -eu
[ "$(id -u)" = 0 ] || { echo "These tests install packages and make namespaces: run them as root, on a spare machine." >&2; exit 1; }

packages="slurmctld slurmd slurm-client munge podman runc uidmap catatonit debootstrap openssh-server openssh-client iproute2 procps python3"
if ! dpkg --status $packages >/dev/null 2>&1; then
    apt-get update --quiet=2
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet=2 --yes --no-install-recommends $packages
fi

# The containers' image is made here, so that no registry is needed.
if [ ! -e .launchers/image.tar ]; then
    rm -rf .launchers && mkdir .launchers
    unshare --mount debootstrap --variant=minbase --include=python3,git bookworm .launchers/root >.launchers/log
    tar --create --directory .launchers/root --exclude ./dev --exclude ./var/cache --exclude ./usr/share/doc \
        --exclude ./usr/share/locale --file .launchers/image.part .
    mv .launchers/image.part .launchers/image.tar && rm -rf .launchers/root
fi

# The servers end with these namespaces, and nothing outside can reach them.
exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 unshare --net --pid --fork --mount-proc --kill-child \
    sh -c 'ip link set lo up && mount -t tmpfs tmpfs /run && IS_ISOLATED=yes "$@"; exit $?' sh "$@"
