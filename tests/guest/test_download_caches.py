"""A second set-up downloads nothing with pnpm or Yarn, and finds no local package of the first."""

import json

import pytest

from runner.guest_tree import GuestTree
from runner.workspace.setup_cache.jvm_downloads import jvm_downloads
from runner.workspace.setup_cache.node_downloads import node_downloads
from tests.daily_use.registries import NpmRegistry
from tests.guest.made_up import write

pytestmark = pytest.mark.promise(7)

LOCAL = "made-up-mark-of-a-local-package"


def test_pnpm_and_yarn_download_a_package_once(rig, program):
    pnpm, yarn, node = map(program, ("pnpm", "yarn", "node"))
    manifest = json.dumps({"dependencies": {"made-up-pad": "1.0.0", "own": "file:../own", "packed": "file:../own.tgz"}})
    own = json.dumps({"name": "own", "version": "1.0.0", "description": LOCAL})
    rig.commit({"one/package.json": manifest, "two/package.json": manifest, "own/package.json": own})
    with NpmRegistry() as registry:
        host = f"127.0.0.1:{registry.port}"
        install = f"install --registry http://{host}"
        setup = f"tar czf own.tgz own && cd one && {pnpm} {install} && cd ../two && {yarn} {install}"
        options = ("--setup", setup, "--setup-allow-host", host, "--ro", pnpm.parents[1], "--ro", yarn.parents[1])
        for word in ("first", "second"):
            rig.commit({"a.txt": word})
            prepared = rig.runner("prepare", "--trusted", *options, env={"PATH": f"{node.parent}:/usr/bin:/bin"})
            assert prepared.code == 0, prepared.out
            assert [request.path for request in registry.requests].count("/made-up-pad.tgz") == 2
    kept = [path for path in rig.state.glob("cache/downloads/**/*") if path.is_file()]
    assert not [path for path in kept if LOCAL.encode() in path.read_bytes()]


def test_of_a_later_yarns_archives_only_a_registrys_are_kept(tmp_path):
    names = ["pad-npm-1.0.0-0544248059-10c0.zip", "own-npm-1-file-712d6974f5-10c0.zip", "pad-patch-d420463e0f-10c0.zip"]
    write(tmp_path / ".yarn/berry/cache", dict.fromkeys(names, ""))
    assert list(node_downloads(GuestTree(tmp_path))) == [f".yarn/berry/cache/{names[0]}"]


def test_no_artifact_that_was_installed_or_built_is_kept(tmp_path):
    kept = {
        ".m2/repository/x/far/1/_remote.repositories": "#NOTE\nfar-1.jar>central=\n",
        ".m2/repository/x/far/1/far-1.jar": "",
        ".gradle/caches/modules-2/files-2.1/x/far/1/abc/far-1.jar": "",
    }
    others = {".gradle/caches/modules-2/modules-2.lock": "", ".gradle/caches/build-cache-1/abc": ""}
    for name, origins in {"own": [""], "vendored": ["in-project"], "replaced": ["central", ""]}.items():
        record = "".join(f"{name}-1.jar>{origin}=\n" for origin in origins)
        write(tmp_path / f".m2/repository/x/{name}/1", {"_remote.repositories": record, f"{name}-1.jar": ""})
    write(tmp_path, kept | others)
    assert set(jvm_downloads(GuestTree(tmp_path))) == set(kept)
