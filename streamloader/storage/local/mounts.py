"""Tells local disks from mounts on which a failed read of a mapped page kills the process."""

import os
from pathlib import Path

_NETWORK = frozenset(
    {"9p", "afs", "beegfs", "ceph", "cifs", "glusterfs", "gpfs", "lustre", "nfs", "nfs4"}
    | {"orangefs", "panfs", "pvfs2", "smb3", "smbfs", "virtiofs", "wekafs"}
)

MOUNT_TABLE = Path("/proc/self/mountinfo")


def unreliable_mounts() -> dict[int, str]:
    """The file system type of each network or FUSE mount, by device number."""
    try:
        lines = MOUNT_TABLE.read_text(errors="replace").splitlines()
    except OSError:
        return {}
    mounts = {}
    for line in lines:
        mount, _, source = line.partition(" - ")
        kind = source.partition(" ")[0]
        if kind in _NETWORK or kind.startswith("fuse"):
            major, minor = mount.split()[2].split(":")
            mounts[os.makedev(int(major), int(minor))] = kind
    return mounts
