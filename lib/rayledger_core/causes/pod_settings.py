"""What a pod template says that can explain an error: its user, its mounts and its limits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rayledger_core.causes.error_classes import Cause, mentions
from rayledger_core.kube import nested
from rayledger_core.kube.text import sentence, some
from rayledger_core.masking.outlines import outline
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.ray.model import ClusterSpec, GroupSpec, collector
from rayledger_proto.base import Json

POD_SETTINGS = "the pod's settings"
_PATH = re.compile(r"""(?:^|[\s'"])(/[^\s'":]+)""")
_WELL_KNOWN_PATH = re.compile(r"'(/(?:home/ray|tmp/ray|tmp|dev/shm))")
_ALWAYS_READ_ONLY = {"configMap": "a ConfigMap", "secret": "a Secret", "projected": "a projected volume"}


@dataclass(frozen=True)
class Group:
    """The head group or a worker group, with its place in the manifest that the user edits."""

    spec: GroupSpec
    field: str
    worker_group: str = ""

    @property
    def name(self) -> str:
        return f"group {self.worker_group}" if self.worker_group else "the head"

    @property
    def pod_field(self) -> str:
        return f"{self.field}.template.spec"

    @property
    def ray_field(self) -> str:
        return f"{self.pod_field}.containers[0]"

    @property
    def memory_limit(self) -> str:
        return str(self.spec.ray_container.limits.get("memory", ""))

    @property
    def mounts(self) -> dict[str, Json]:
        """Those of Ray's container, by path."""
        listed = map(nested.mapping, nested.sequence(self.spec.ray_container, "volumeMounts"))
        return {nested.string(each, "mountPath").rstrip("/"): each for each in listed}

    def container_field(self, name: str) -> str:
        """Empty for a container that the operator or a webhook added, and that has no field of its own."""
        for kind in ("containers", "initContainers"):
            for index, each in enumerate(nested.sequence(self.spec.pod_spec, kind)):
                if nested.string(each, "name") == name:
                    return f"{self.pod_field}.{kind}[{index}]"
        return f"{self.field.rpartition('.')[0]}.{collector.FIELD}" if name == collector.NAME else ""

    def volume(self, mount: Json) -> Json:
        volumes = map(nested.mapping, nested.sequence(self.spec.pod_spec, "volumes"))
        return next((each for each in volumes if each.get("name") == mount.get("name")), {})

    def mount_of(self, path: str) -> str:
        """The path of the mount that holds this path, if any."""
        return max((each for each in self.mounts if f"{path}/".startswith(f"{each}/")), key=len, default="")


def groups_of(spec: ClusterSpec, kind: str) -> list[Group]:
    """The head first. `kind` is that of the object that holds the spec."""
    root = ".".join(RAY_KINDS[kind].cluster_spec_path)
    workers = (Group(each, f"{root}.workerGroupSpecs[{each.index}]", each.name) for each in spec.groups)
    return [Group(spec.head, f"{root}.headGroupSpec"), *workers]


def memory_limits(groups: Sequence[Group]) -> str:
    """Such as `3Gi for the head, 2Gi for group small`."""
    return some(f"{each.memory_limit or 'none'} for {each.name}" for each in groups) or "not known"


def explain_by_settings(error: str, groups: Sequence[Group]) -> Cause | None:
    """For an error of the file system. `groups` are those where it may have been raised, the likeliest first."""
    if mentions(r"read-only file system|No usable temporary directory", error):
        return _read_only(error, groups)
    if mentions(r"permission denied|PermissionError|uid not found", error):
        return _denied(error, groups)
    if mentions(r"no space left on device|OutOfDiskError|disk quota exceeded|bus error|SIGBUS", error):
        return _full(error, groups)
    return None


def missing_mount(error: str, groups: Sequence[Group]) -> Cause | None:
    """For a file or module that was not found, if some of these groups lack a mount that another has."""
    path = _path_in(error)
    for having, lacking in ((one, other) for one in groups for other in groups):
        holders = [having.mount_of(path)] if path else _mounts_of_files(having)
        if absent := [each for each in holders if each and each not in lacking.mounts]:
            return Cause(
                f"it probably ran in a pod of {lacking.name}, which does not mount {absent[0]}",
                f"Mount {absent[0]} in {lacking.ray_field}.volumeMounts too, or ship the files in `working_dir`.",
                setting=sentence(f"{having.name} mounts {absent[0]}, and {lacking.name} does not"),
                whose=POD_SETTINGS,
                retried_as="user",
            )
    return None


def _mounts_of_files(group: Group) -> list[str]:
    """An emptyDir brings no files with it."""
    return [path for path, mount in group.mounts.items() if "emptyDir" not in group.volume(mount)]


def _path_in(error: str) -> str:
    """It is log data, so it serves only to choose among what the spec says."""
    found = _PATH.search(error.partition("\n")[0])
    return found[1] if found else ""


def _place(error: str) -> str:
    found = _WELL_KNOWN_PATH.search(outline(error))
    return f"a path under {found[1]}" if found else "the path in the error"


def _mount_a_volume(error: str) -> str:
    if mentions(r"'/tmp/ray|No usable temporary directory", error):
        return "Mount a writable volume, such as an emptyDir, at /tmp"
    # The official images keep Python and Ray in that home, and a volume over it would hide them.
    careful = ", and not over /home/ray itself" * mentions("'/home/ray", error)
    return f"Mount a writable volume, such as an emptyDir, at the folder that it writes to{careful}"


def _read_only(error: str, groups: Sequence[Group]) -> Cause:
    remedy = f"{_mount_a_volume(error)}. Or write somewhere that has one."
    why, setting = f"{_place(error)} is on a read-only file system", ""
    for group in groups:
        path = group.mount_of(_path_in(error))
        mount = group.mounts.get(path, {})
        source = next((name for key, name in _ALWAYS_READ_ONLY.items() if key in group.volume(mount)), "")
        if path and (source or mount.get("readOnly")):
            how = f"from {source}, which is always read-only" if source else "with readOnly: true"
            setting = f"{group.name} mounts {path} {how} ({group.ray_field}.volumeMounts)"
        elif not path and nested.boolean(group.spec.ray_container, "securityContext", "readOnlyRootFilesystem"):
            setting = f"{group.name} has readOnlyRootFilesystem: true ({group.ray_field}.securityContext)"
        if setting:
            return Cause(why, remedy, "platform", sentence(setting), POD_SETTINGS, retried_as="user")
    return Cause(why, remedy)


def _denied(error: str, groups: Sequence[Group]) -> Cause:
    place = _place(error)
    for group in groups:
        for holder, field in ((group.spec.ray_container, group.ray_field), (group.spec.pod_spec, group.pod_field)):
            if not (user := nested.integer(holder, "securityContext", "runAsUser")):
                continue
            setting = sentence(f"{group.name} runs as UID {user} ({field}.securityContext.runAsUser)")
            if mentions("uid not found", error):
                remedy = "Set the variables USER and HOME in the container, or run as the image's own user."
                why = f"the pod runs as UID {user}, which the image has no account for"
                return Cause(why, remedy, "platform", setting, POD_SETTINGS, retried_as="user")
            remedy = (
                f"{_mount_a_volume(error)}. Or use another path, or run as the image's own user. "
                "For a volume that is already there, set securityContext.fsGroup."
            )
            why = f"the pod runs as UID {user}, which may not write to or use {place}"
            return Cause(why, remedy, "platform", setting, POD_SETTINGS, retried_as="user")
    remedy = (
        "Check the owner and mode of that path. A script must be executable, and a volume may need "
        "securityContext.fsGroup."
    )
    return Cause(f"the pod's user may not write to or use {place}", remedy)


def _full(error: str, groups: Sequence[Group]) -> Cause:
    shared_memory = mentions(r"bus error|SIGBUS|/dev/shm", error)
    sizes = [
        f"{group.name} limits {path} to {size}"
        for group in groups
        for path, mount in group.mounts.items()
        if (size := nested.at(group.volume(mount), "emptyDir", "sizeLimit")) and (path == "/dev/shm") == shared_memory
    ]
    setting = sentence(f"{some(sizes, 2)} (emptyDir.sizeLimit)") if sizes else ""
    if shared_memory:
        remedy = "Mount a larger emptyDir with medium: Memory at /dev/shm, and count it in the pod's memory limit."
        return Cause("shared memory, /dev/shm, is most likely full", remedy, setting=setting)
    if mentions("OutOfDiskError", error):
        remedy = "Hold fewer objects at once, raise object-store-memory, or mount a larger volume at /tmp/ray."
        return Cause("the object store is full, and so is the disk that it spills to", remedy, setting=setting)
    remedy = "Give the pod a larger volume at that path, or write less. Ray's logs and spilled objects fill /tmp/ray."
    return Cause("a disk is full", remedy, setting=setting)
