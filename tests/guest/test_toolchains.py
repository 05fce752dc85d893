"""The user's real tools, as they are installed under a home folder, in a bubblewrap guest."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import trustme

from runner.sandbox.bubblewrap import credential_files
from runner.sandbox.bubblewrap.toolchains import find_toolchains
from runner.sandbox.bubblewrap.version_managers import asdf_choice, mise_choice
from runner.sandbox.jvm import with_jvm_options
from runner.sandbox.protocol import Mount
from tests.guest.made_up import FAR_HOST, SECRET, saying, tls_behind_proxy, write

MISE = ".local/share/mise"


def install(rig, source, name):
    (rig.home / ".local/bin").mkdir(parents=True, exist_ok=True)
    shutil.copy(source, rig.home / ".local/bin" / name)
    rig.env["PATH"] = f"{rig.home}/.local/bin:{rig.env['PATH']}"


@pytest.mark.promise(2)
def test_mise_chooses_as_on_the_host_and_its_secrets_stay_out(rig, program, in_guest):
    install(rig, program("mise"), "mise")
    tools = {"node": ("18.1.0", "20.2.0", "22.3.0"), "go": ("1.1.0", "1.2.0"), "bun": ("1.0.0", "2.0.0")}
    write(rig.home, {f"{MISE}/installs/{t}/{v}/bin/{t}": saying(v) for t, versions in tools.items() for v in versions})
    user = f'[tools]\nnode = "old"\ngo = "1.1"\n[tool_alias.node.versions]\nold = "18"\n[env]\nTOKEN = "{SECRET}"\n'
    write(rig.home, {".config/mise/config.toml": user, f"{MISE}/installs/node/18.1.0/etc/npmrc": SECRET})
    write(rig.folder, {"mise.toml": f'[tools]\ngo = {{ version = "1.2", postinstall = "{SECRET}" }}\n'})
    project = {"mise.toml": '[tools]\nbun = "1"\n', "src/mise.toml": '[tools]\nnode = "20"\n[env]\nA = "b"\n'}
    rig.commit({**project, "absent/mise.toml": '[tools]\nnode = "16"\n', ".gitignore": "mise.local.toml\n"})
    write(rig.repo, {"mise.local.toml": f'[tools]\nbun = "2"\n[env]\nTOKEN = "{SECRET}"\n'})
    rig.env["PATH"] = f"{rig.home}/{MISE}/shims:{rig.env['PATH']}"
    ask = "node -v; go; bun; (cd src; node -v)"
    host_only = {"MISE_OFFLINE": "1", "MISE_TRUSTED_CONFIG_PATHS": str(rig.folder)}
    on_host = rig.run("sh", "-c", f"mise reshim; {ask}", env=host_only)
    assert on_host.out.split() == ["18.1.0", "1.2.0", "2.0.0", "20.2.0"], on_host

    shown = f"env; grep -rhI '' /sandbox ~ {rig.folder}"
    said, record = in_guest(f"{ask}; ! (cd absent; node -v) && {{ {shown}; }}")
    assert said.startswith(on_host.out)
    assert "node@16" in said
    assert SECRET not in said
    assert not record["network"]["blocked"]


def test_a_mise_version_that_cannot_be_passed_is_not_replaced_by_an_outer_one(tmp_path):
    inner = f'[tools]\nnodejs = "{{{{ exec(command=\'{SECRET}\') }}}}"\n"asdf:https://me:{SECRET}@example.com/x" = "1"'
    write(tmp_path, {".config/mise/config.toml": '[tools]\nnode = "18"', "src/mise.toml": inner})
    [config] = mise_choice(tmp_path, tmp_path / "src/repo", {}).files.values()
    assert "not-passed-to-the-sandbox" in config
    assert "18" not in config
    assert SECRET not in config


def test_asdf_gets_the_nearest_choice_of_each_tool_and_no_linked_file_of_the_checkouts(tmp_path):
    files = {
        ".tool-versions": f"\ufeffnodejs 18.1.0 system # {SECRET}\r\nruby 3.0.0\r\npython 3.9.0\r\n",
        ".asdfrc": "legacy_version_file = yes\n",
        "src/.tool-versions": "ruby 3.3.0\n",
        "src/repo/.python-version": "3.12.1\n",
        "netrc": f"password {SECRET}\n",
    }
    write(tmp_path, files)
    (tmp_path / "src/repo/.tool-versions").symlink_to(tmp_path / "netrc")
    choice = asdf_choice(tmp_path, tmp_path / "src/repo", {"ASDF_RUBY_VERSION": "2.7.0", "ASDF_TOKEN": SECRET})
    assert choice.files["/home/guest/.tool-versions"] == "nodejs 18.1.0 system\nruby 3.3.0\npython 3.12.1\n"
    assert choice.files["/home/guest/.asdfrc"] == files[".asdfrc"]
    assert choice.env == {"ASDF_RUBY_VERSION": "2.7.0"}


def test_another_choice_of_version_needs_another_environment(tmp_path):
    write(tmp_path, {f"{MISE}/shims/node": saying("")})

    def fingerprint(config):
        write(tmp_path, {"xdg/mise/config.toml": config})
        environment = {"HOME": tmp_path, "PATH": f"{tmp_path}/{MISE}/shims", "XDG_CONFIG_HOME": tmp_path / "xdg"}
        return find_toolchains([], None, environment).fingerprint

    assert fingerprint('[tools]\nnode = "18"') != fingerprint('[tools]\nnode = "20"')
    assert fingerprint('[tools]\nnode = "18"') == fingerprint('[tools]\nnode = "18"\n[env]\nA = "b"')


def test_uv_installs_a_python_beside_the_hosts_and_leaves_those_alone(rig, in_guest):
    install(rig, Path(sys.executable).with_name("uv"), "uv")
    sysconfig = "# system configuration generated and used by the sysconfig module\nbuild_time_vars = {}\n"
    write(rig.folder / "python", {"bin/python3.12": saying("ran"), "lib/python3.12/_sysconfigdata__x.py": sysconfig})
    (mirror := rig.folder / "mirror").mkdir()
    with tarfile.open(mirror / "python.tar.gz", "w:gz") as archive:
        archive.add(rig.folder / "python", "python")
    machine = {"name": "cpython", "arch": {"family": rig.run("uname", "-m").out.strip()}, "os": "linux", "libc": "gnu"}
    build = {**machine, "major": 3, "minor": 12, "url": (mirror / "python.tar.gz").as_uri()}
    (mirror / "list.json").write_text(json.dumps({str(patch): build | {"patch": patch} for patch in (1, 2)}))
    rig.env["UV_PYTHON_DOWNLOADS_JSON_URL"] = str(mirror / "list.json")
    assert rig.run("uv", "python", "install", "3.12.1").code == 0
    on_host = rig.home / ".local/share/uv/python"
    before = {path: path.lstat().st_mtime_ns for path in on_host.rglob("*")}

    options = ("--ro", mirror, "--env", "UV_PYTHON_DOWNLOADS_JSON_URL", "--setup", "uv python install 3.12.1 3.12.2")
    said, record = in_guest("for one in $(uv python dir)/*-3.12.?-*; do $one/bin/python3.12; done", *options)
    assert said == "ran\nran\n"
    assert "Downloading cpython-3.12.1" not in Path(record["run_dir"], record["setup"][0]["log"]).read_text()
    assert {path: path.lstat().st_mtime_ns for path in on_host.rglob("*")} == before


@pytest.mark.promise(2)
def test_java_and_an_unpacked_maven_use_the_proxy_and_the_private_authority(rig, program, in_guest):
    maven = rig.home / "sdk/maven"
    shutil.copytree(program("mvn").parent.parent, maven)
    settings = f"<settings><servers><server><id>s</id><password>{SECRET}</password></server></servers></settings>"
    write(rig.home, {"sdk/maven/conf/settings.xml": settings, ".m2/settings.xml": settings})
    mirror = f"<mirror><id>m</id><mirrorOf>*</mirrorOf><url>https://{FAR_HOST}/maven</url></mirror>"
    parent = "<parent><groupId>x</groupId><artifactId>p</artifactId><version>1</version><relativePath/></parent>"
    get = """class Get { public static void main(String[] urls) throws Exception {
        System.out.println(System.getProperty("own"));
        new java.net.URL(urls[0]).openStream();
    } }"""
    pom = f"<project><modelVersion>4.0.0</modelVersion><artifactId>a</artifactId>{parent}</project>"
    rig.commit({"s.xml": f"<settings><mirrors>{mirror}</mirrors></settings>", "pom.xml": pom, "Get.java": get})
    authority = trustme.CA()
    authority.cert_pem.write_to_path(rig.folder / "ca.pem")
    with tls_behind_proxy(authority) as (proxy, asked):
        env = {"https_proxy": proxy, "SSL_CERT_FILE": str(rig.folder / "ca.pem")}
        env["PATH"] = f"{maven}/bin:{program('java').parent}:/usr/bin:/bin"
        check = f"java Get.java https://{FAR_HOST}/java; mvn -B -s s.xml validate; ! grep -r {SECRET} {rig.home} ~"
        own = "JAVA_TOOL_OPTIONS=-Down=kept -XX:TieredStopAtLevel=1"
        said, _ = in_guest(check, "--allow-host", FAR_HOST, "--env", own, env=env)
        assert asked == ["/java", "/maven/x/p/1/p-1.pom"], said
        assert "kept" in said.splitlines()


def test_with_no_host_to_reach_only_the_build_tools_are_told_of_the_proxy():
    env = with_jvm_options({"MAVEN_OPTS": "-Xmx1g"}, 3129, None, has_hosts=False)
    assert set(env) == {"MAVEN_OPTS", "GRADLE_OPTS"}
    assert "-Dhttps.proxyPort=3129" in env["GRADLE_OPTS"].split()
    assert env["MAVEN_OPTS"] == f"{env['GRADLE_OPTS']} -Xmx1g"


@pytest.mark.promise(2)
def test_a_credential_file_inside_a_mounted_toolchain_is_blank_unless_it_is_granted(rig, in_guest):
    installs = rig.home / MISE / "installs"
    hidden = ["maven/3.9/apache-maven-3.9/conf/settings.xml", "gradle/9/gradle-9/init.d/a.gradle", "python/3/pip.conf"]
    write(installs, dict.fromkeys([*hidden, "node/20/etc/npmrc", "../plugins/own/.git/config"], SECRET))
    write(rig.home, {f"{MISE}/shims/node": saying("")})
    env = {"PATH": f"{rig.home}/{MISE}/shims:/usr/bin:/bin"}
    said, _ = in_guest(f"cd {installs}; grep -rl {SECRET} ..; cat {hidden[0]}", "--ro", installs / "node/20", env=env)
    assert said.split() == ["../installs/node/20/etc/npmrc", "<settings/>"]


@pytest.mark.parametrize(
    ("line", "is_blank"),
    [
        ("registry=https://example.com/npm/", False),
        ("registry=https://me:word@example.com/", True),
        ("//example.com/:_authToken=word", True),
    ],
)
def test_the_machines_own_npmrc_stays_if_it_only_names_a_mirror(tmp_path, monkeypatch, line, is_blank):
    monkeypatch.setattr(credential_files, "_SYSTEM", tmp_path)
    write(tmp_path, {"etc/npmrc": line})
    assert credential_files.blanks([tmp_path], [Mount(tmp_path, "/usr")]) == (
        {"/usr/etc/npmrc": ""} if is_blank else {}
    )


@pytest.mark.promise(2)
def test_the_variables_of_a_conda_environment_stay_out(tmp_path):
    write(tmp_path / "env", {"bin/python": saying(""), "conda-meta/state": json.dumps({"env_vars": {"A": SECRET}})})
    found = find_toolchains([], None, {"HOME": str(tmp_path), "PATH": f"{tmp_path}/env/bin"})
    assert found.files[f"{tmp_path}/env/conda-meta/state"] == "{}\n"


def test_a_jdk_that_only_java_home_names_is_mounted(tmp_path):
    write(tmp_path / "jdk", {"bin/java": saying(""), "lib/jrt-fs.jar": "", "conf/net.properties": "", "notes": ""})
    found = find_toolchains([], None, {"HOME": str(tmp_path), "JAVA_HOME": f"{tmp_path}/jdk/"})
    assert {mount.source.name for mount in found.mounts if tmp_path in mount.source.parents} == {"bin", "lib", "conf"}


def test_playwright_drives_debians_chromium(rig, program, in_guest):
    script = """
        const server = require("http").createServer((_, reply) => {
            reply.setHeader("content-type", "text/html");
            reply.end("<button onclick='this.textContent = 1 + 1'>Add</button>");
        }).listen(0, async () => {
            const [, , library, executablePath] = process.argv;
            const browser = await require(library).chromium.launch({ executablePath });
            const page = await browser.newPage();
            await page.goto(`http://0.0.0.0:${server.address().port}`);
            await page.click("button");
            console.log(await page.textContent("button"));
            await browser.close();
            server.close();
        });
    """
    rig.commit({"click.js": script})
    library = program("playwright-core").parent
    env = {"PATH": f"{program('node').parent}:/usr/bin:/bin"}
    said, _ = in_guest(f"node click.js {library} {program('chromium')}", "--ro", library, env=env)
    assert said == "2\n"
