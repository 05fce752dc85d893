"""What only Docker and Podman have: images, and an engine that can be the wrong one."""

import json
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from evals import engines
from runner.egress.upstream import system_bundle
from runner.errors import Refusal
from runner.features.demo.model import Shell, hand_off
from runner.sandbox import backends
from runner.sandbox.container import DEFAULT_IMAGE
from runner.sandbox.container.engine import Engine
from runner.sandbox.container.options import ContainerConfig, for_guest
from runner.sandbox.protocol import Limits, Presence, Requirements
from runner.units import GIB

both = pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)
docker = pytest.mark.parametrize("engine", ["docker"], indirect=True)

# The test image can reach no mirror, so this gives its apt a repository of empty packages under the real names.
MIRROR = """RUN mkdir /mirror && cd /mirror && for name in build-essential ca-certificates extra; do \
    mkdir -p $name/DEBIAN && printf 'Package: %s\\nVersion: 1\\nArchitecture: all\\n' $name >$name/DEBIAN/control && \
    dpkg-deb -b $name 2>/dev/null && cat $name/DEBIAN/control >>Packages && \
    printf 'Filename: ./%s.deb\\nSize: %s\\nSHA256: %.64s\\n\\n' $name $(wc -c <$name.deb) "$(sha256sum $name.deb)" \
    >>Packages; done && echo 'deb [trusted=yes] file:/mirror ./' >/etc/apt/sources.list
"""


def requirements(tmp_path, **more):
    return Requirements(
        **{"limits": Limits(memory=GIB), "hidden": [], "checkout": None, "cache": tmp_path / "cache", **more}
    )


def build(rig, *options):
    done = rig.runner("image", "build", "--json", "--network", "none", *options)
    assert done.code == 0, done
    return done.json["image"]


def derive(rig, engine, steps):
    (rig.folder / "context").mkdir(exist_ok=True)
    (rig.folder / "context/Dockerfile").write_text(f"FROM {engine.image}\n{steps}\n")
    return build(rig, "--file", rig.folder / "context/Dockerfile")


@pytest.fixture
def default_image(engine):
    yield lambda: engine.call("tag", engine.image, DEFAULT_IMAGE)
    engine.call("tag", engine.image, DEFAULT_IMAGE)
    engine.call("rmi", DEFAULT_IMAGE)


@pytest.mark.parametrize("engine", ["docker", "podman-remote"], indirect=True)
def test_the_development_image_is_hardened_tagged_by_content_and_can_be_the_default(rig, engine, default_image):
    base = derive(rig, engine, MIRROR)
    look = """id -u; find / -xdev -type f -perm /6000 2>/dev/null | wc -l
        dpkg-query -Wf '${Package} ' build-essential extra; true"""

    def inside(image):
        return engine.call("run", "--rm", "--network=none", image, "sh", "-c", look).split()

    rig.env.pop("RUNNER_IMAGE")
    refusal = rig.runner("doctor", "--trusted", "--json").json["error"]
    assert refusal["code"] == "no_image"
    assert f"runner image build --backend {engine.name}" in refusal["fix"]
    built = build(rig, "--from", base, "--with", "extra")
    assert inside(base)[:2] != ["1000", "0"]
    assert inside(built) == ["1000", "0", "build-essential", "extra"]
    assert build(rig, "--from", base, "--with", "extra", "--default") == built != base
    assert rig.runner("doctor", "--trusted").code == 0
    assert "building" not in engine.call("images")


@docker
@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        (("--with", "a; rm -rf /"), 2, "not a package's name"),
        (("--from", "debian\nRUN true"), 2, "not an image's name"),
        (("--file", "absent"), 2, "not a file"),
        (("--file", "a.txt", "--with", "jq"), 2, "excludes"),
        (("--backend", "sbx"), 2, "docker or podman"),
        (("--file", "a.txt"), 1, "the build failed"),
    ],
)
def test_a_bad_build_says_why(rig, options, code, said):
    done = rig.runner("image", "build", "--json", *options)
    assert done.code == code, done
    assert said in done.json["error"]["message"], done


@both
def test_an_image_with_only_busybox_and_git_works_and_gets_the_hosts_authorities(
    rig, engine, default_image, sandboxes_left
):
    strip = "cd /usr/bin && rm perl* python3* bash && ln -sf busybox timeout && ln -sf busybox sh"
    strip += " && rm -rf /etc/ssl /usr/lib/ssl /usr/share/ca-certificates"
    odd = 'ENTRYPOINT ["false"]\nVOLUME /data\nENV PATH=/own:/usr/bin:/bin\nUSER nobody'
    rig.env["RUNNER_IMAGE"] = derive(rig, engine, f"RUN {strip}\n{odd}")
    assert "no Perl" in rig.runner("doctor", "--trusted", "--json").json["error"]["message"]
    default_image()
    work = "echo $PATH > a.txt; cat $SSL_CERT_FILE /etc/ssl/certs/ca-certificates.crt | grep -c 'BEGIN CERT'"
    record = rig.start(Shell(work), hand_off("a.txt"), args=("--verify", "grep :/own: a.txt"))
    assert int(rig.outputs[0]) == 2 * system_bundle().count(b"BEGIN CERT") > 0
    assert record["outcome"] == "verified", record["reason"]
    assert sandboxes_left() == [], record["reason"]


@docker
def test_what_cannot_work_is_refused_before_the_run(rig, engine, tmp_path):
    without_git = derive(rig, engine, "RUN rm /usr/bin/git")
    for more, code in (
        ({"image": without_git}, "bad_image"),
        ({"image": "example.com/absent:1"}, "no_image"),
        ({"image": engine.image, "inner_sandbox": True}, "no_inner_sandbox"),
        ({"image": engine.image, "backend_auth": True}, "bad_backend"),
    ):
        with pytest.raises(Refusal) as refusal:
            backends.choose("docker", requirements(tmp_path, **more))
        assert refusal.value.code == code


@pytest.mark.promise(12)
@docker
def test_a_limit_that_the_engine_drops_is_refused_when_set_and_recorded_otherwise(engine, tmp_path, monkeypatch):
    limited = Engine.find("docker").model_copy(update={"controllers": ["processes"]})
    monkeypatch.setattr(Engine, "find", lambda name: limited)
    info = backends.choose("docker", requirements(tmp_path, image=engine.image))
    assert info.warnings == ["docker cannot limit the guest's memory here"]
    assert list(info.details["held"]) == ["processes"]
    with pytest.raises(Refusal, match="cannot hold a guest to --memory"):
        backends.choose(
            "docker", requirements(tmp_path, image=engine.image, limits=Limits(memory=GIB, required=["memory"]))
        )


@pytest.mark.promise(2)
@both
def test_the_guest_is_hardened_and_gets_no_proxy_password(rig, engine):
    (rig.home / ".docker").mkdir()
    proxies = dict.fromkeys(("httpProxy", "ftpProxy", "allProxy"), "http://user:hidden@proxy.example.com")
    (rig.home / ".docker/config.json").write_text(json.dumps({"proxies": {"default": proxies}}))
    rig.env.pop("DOCKER_CONFIG", None)
    rig.env["ftp_proxy"] = proxies["ftpProxy"]
    look = """grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2
        cat /proc/[0-9]*/environ 2>/dev/null | grep -ac user:hid[d]en
        awk '$2 == "/" {print substr($4, 1, 2)}' /proc/mounts"""
    rig.start(Shell(look), hand_off(), args=("--allow-empty",))
    [output] = rig.outputs
    assert output.split() == ["0" * 16, "1", "2", "0", "ro"]


@pytest.mark.promise(2)
@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_neither_podmans_remote_client_nor_its_service_passes_its_variables_on(engine, tmp_path, monkeypatch):
    usual = Path(engine.env["CONTAINERS_CONF"]).read_text()
    (tmp_path / "own.conf").write_text(usual.replace("[containers]", "[containers]\nenv_host = true"))
    own = {"CONTAINERS_CONF": str(tmp_path / "own.conf"), "ONLY_ON_THE_HOST": "1", "ftp_proxy": "ONLY_ON_THE_HOST"}
    with engines.podman_service(replace(engine, env=engine.env | own)) as remote:
        for name, value in remote.env.items():
            monkeypatch.setenv(name, value)
        config = ContainerConfig(**backends.choose("podman", requirements(tmp_path, image=engine.image)).details)
        seen = remote.call("run", "--rm", *for_guest(config, Limits(memory=GIB), []), engine.image, "env")
    assert config.engine.remote_client
    assert "PATH=" in seen
    assert "ONLY_ON" not in seen


@pytest.mark.promise(2)
@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_the_users_podman_defaults_do_not_widen_the_guest(rig, sandboxes_left):
    usual = Path(rig.env["CONTAINERS_CONF"]).read_text()

    def configure(line):
        (rig.folder / "own.conf").write_text(usual.replace("[containers]", f"[containers]\n{line}"))
        rig.env |= {"CONTAINERS_CONF": str(rig.folder / "own.conf"), "ONLY_ON_THE_HOST": "1"}

    configure("env_host = true")
    rig.start(Shell("env | grep -c ONLY_ON"), hand_off(), args=("--allow-empty",))
    assert rig.outputs == ["0\n"]
    configure(f'volumes = ["{rig.repo}:/extra"]')
    record = rig.start(hand_off())
    assert f"adds {rig.repo}" in record["reason"]
    assert record["attempts"] == []
    assert sandboxes_left() == []


@pytest.mark.promise(10)
@docker
def test_only_the_engine_that_made_a_container_can_say_that_it_is_gone(engine, tmp_path):
    info = backends.choose("docker", requirements(tmp_path, image=engine.image))

    def presence():
        return backends.load("docker").attach(info, "runner-absent", tmp_path, {"owner": "x", "id": "f" * 64}).remove()

    assert presence() is Presence.GONE
    identity = info.details["engine"]["identity"]
    info.details["engine"]["identity"] = "another"
    assert presence() is Presence.UNKNOWN
    info.details["engine"]["identity"] = identity
    info.details["engine"]["client"]["env"]["DOCKER_HOST"] = f"unix://{tmp_path}/down"
    assert presence() is Presence.UNKNOWN


@both
@pytest.mark.parametrize("trouble", ["missing", "down", "hung"])
def test_an_engine_in_trouble_is_refused_within_its_deadline(engine, trouble, monkeypatch, tmp_path):
    monkeypatch.setattr("runner.sandbox.stdio.client.ANSWER_TIMEOUT_S", 2 if trouble == "hung" else 30)
    monkeypatch.chdir(tmp_path)
    for variable in ("DOCKER_HOST", "CONTAINER_HOST"):
        monkeypatch.setenv(variable, f"unix://{tmp_path}/s")
    if trouble == "missing":
        monkeypatch.setenv("PATH", str(tmp_path))
        assert not shutil.which(engine.name)
    with socket.socket(socket.AF_UNIX) as silent, pytest.raises(Refusal) as refusal:
        if trouble == "hung":
            silent.bind("s")
            silent.listen()
        backends.choose(engine.name, requirements(tmp_path, image=engine.image))
    assert {"missing": "not installed", "down": "does not answer", "hung": "no answer in 2s"}[trouble] in str(
        refusal.value
    )
    assert refusal.value.fix
