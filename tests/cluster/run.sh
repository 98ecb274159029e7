#!/usr/bin/env bash
# `make test-cluster`: trains under real Open MPI, Slurm and ssh. Needs root, on Debian or Ubuntu.
# Usage: tests/cluster/run.sh [pytest's options], with the environment's programs on the PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
[ "$(id -u)" = 0 ] || { echo "error: the cluster tests make namespaces. Run them as root." >&2; exit 1; }

packages=(g++ cmake make iproute2 libopenmpi-dev openmpi-bin munge slurmctld slurmd slurm-client openssh-server)
if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
  # This policy keeps the packages from starting their daemons on the machine's own network.
  if [ ! -e /usr/sbin/policy-rc.d ]; then
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
    install --mode 755 <(printf '#!/bin/sh\nexit 101\n') /usr/sbin/policy-rc.d
  fi
  was_installed=" $(dpkg-query --show --showformat '${Package} ') "
  apt-get update
  DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "${packages[@]}"
  for package in munge slurmctld slurmd openssh-server; do  # nor at the next boot
    [[ $was_installed == *" $package "* ]] || systemctl disable "${package/openssh-server/ssh}" 2>/dev/null || true
  done
fi

horovod=$PWD/build/horovod-mpi
tfengine install-horovod --mpi --target "$horovod"
export PATH=$horovod/bin:$PATH:/usr/sbin PYTHONPATH=$horovod${PYTHONPATH:+:$PYTHONPATH}

# No other host can reach these namespaces, and every daemon ends with the first process in them.
# The files are not called test_*.py, so a plain pytest does not collect them.
CLUSTER_NAMESPACES=1 unshare --net --uts --mount --pid --fork --kill-child --mount-proc \
  bash -c 'pytest tests/cluster/*_jobs.py "$@"; exit' pytest "$@"
