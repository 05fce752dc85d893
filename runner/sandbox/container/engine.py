"""What differs between Docker and Podman: how each is asked about itself, and what it can hold."""

import os
import sys
from typing import Any

from runner.errors import Refusal, RunnerError
from runner.models import Model
from runner.sandbox.stdio.client import Client, error_text

_XDG = ("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME")
_DOCKER = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS", "DOCKER_TLS_VERIFY")
_PODMAN = ("CONTAINER_HOST", "CONTAINER_CONNECTION", "CONTAINER_SSHKEY", "CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF")


class Engine(Model):
    client: Client
    version: str
    identity: str
    """Only the engine that made a container can confirm that it is gone."""
    is_podman: bool
    """Also when it is called as `docker`."""
    rootless: bool
    selinux: bool
    cpus: int
    controllers: list[str]
    """The limits that it claims to hold."""
    remote_client: bool = False
    """Podman's client talks to a service, as it always does on a Mac."""

    @classmethod
    def find(cls, name: str) -> "Engine":
        """Raises `Refusal` for an engine that is missing, down or hung."""
        client = Client.find(name, (*_XDG, *_DOCKER, *_PODMAN), f"install {name}, or choose another --backend")
        return cls.query(client)

    @classmethod
    def query(cls, client: Client) -> "Engine":
        try:
            done = client.try_call("info", "--format", "{{json .}}")
            info = client.parse_json(done.stdout.decode(errors="replace")) if done.returncode == 0 else {}
        except RunnerError as error:
            raise Refusal("no_sandbox", error.message, f"restart {client.name}'s engine") from None
        if isinstance(info, dict) and "host" in info:
            return cls._of_podman(client, info)
        if not isinstance(info, dict) or not info.get("ServerVersion"):
            # Older clients exit with 0, and put the error into their answer.
            output = "; ".join(info.get("ServerErrors") or []) if isinstance(info, dict) else ""
            output = output or error_text(done)
            raise Refusal(
                "no_sandbox", f"{client.name}'s engine does not answer: {output}", _remedy(client.name, output)
            )
        if info.get("OSType") != "linux":
            raise Refusal("no_sandbox", "docker does not run Linux containers", "switch it to Linux containers")
        return cls._of_docker(client, info)

    @classmethod
    def _of_docker(cls, client: Client, info: dict[str, Any]) -> "Engine":
        security = " ".join(info.get("SecurityOptions") or [])
        keys = {"memory": "MemoryLimit", "processes": "PidsLimit", "cpus": "CpuCfsQuota"}
        return cls(
            client=client,
            version=info["ServerVersion"],
            identity=f"{info.get('ID')} {info.get('DockerRootDir')}",
            is_podman=False,
            rootless="name=rootless" in security,
            selinux="name=selinux" in security,
            cpus=info.get("NCPU") or 1,
            controllers=[limit for limit, key in keys.items() if info.get(key)],
        )

    @classmethod
    def _of_podman(cls, client: Client, info: dict[str, Any]) -> "Engine":
        host = info["host"]
        names = {"memory": "memory", "processes": "pids", "cpus": "cpu"}
        rootless = host["security"]["rootless"]
        usable = [] if rootless and host.get("cgroupVersion") == "v1" else host.get("cgroupControllers") or []
        return cls(
            client=client,
            version=info["version"]["Version"],
            identity=info["store"]["graphRoot"],
            is_podman=True,
            rootless=rootless,
            selinux=host["security"].get("selinuxEnabled", False),
            cpus=host.get("cpus") or 1,
            controllers=[limit for limit, name in names.items() if name in usable],
            remote_client=host.get("serviceIsRemote", False),
        )

    def inspect(self, kind: str, reference: str) -> dict[str, Any] | None:
        """``None`` only when the engine says in so many words that it has no such container or image."""
        done = self.client.try_call(kind, "inspect", "--", reference)
        if done.returncode == 0:
            found: dict[str, Any] = self.client.parse_json(done.stdout.decode(errors="replace"))[0]
            return found
        output = error_text(done)
        if any(words in output.lower() for words in (f"no such {kind}", "no such object", "image not known")):
            return None
        name = self.client.name
        raise RunnerError("sandbox_broken", f"`{name} inspect` failed: {output}", f"runner doctor --backend {name}")


def _remedy(name: str, output: str) -> str:
    if "permission denied" in output.lower():
        return f"get access to its socket, as through the `{name}` group, or use rootless Podman"
    if name == "podman":
        return "podman machine start" if sys.platform != "linux" else "check that `podman info` works"
    if address := os.environ.get("DOCKER_HOST"):
        return f"start the engine at {address}, or unset DOCKER_HOST"
    return "start Docker Desktop" if sys.platform != "linux" else "sudo systemctl start docker"
