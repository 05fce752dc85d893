"""Settings, variables, and the keys of policy and batch files: what each one does to a dry run."""

import json

import tomlkit

_SETTINGS = {
    "model": "some-model",
    "effort": "high",
    "allow_empty": True,
    "attempts": 3,
    "web_search": True,
    "ro": ["{rig}/data"],
    "allow_host": ["example.com:8443", "*.example.org"],
    "env": ["GREETING=hello"],
    "codex_config": ['model_verbosity="low"'],
    "instructions": ["{rig}/data/SKILL.md"],
    "skill": ["{rig}/data"],
    "model_url": "http://localhost:{port}/v1",
    "auth": "broker",
    "max_requests": 7,
    "lock_wait": "90s",
    "setup": ["make deps"],
    "reuse_setup": False,
    "setup_allow_host": ["packages.example.com"],
    "verify": ["make lint", "make test"],
    "protect": ["tests/**"],
    "timeout": "1h30m",
    "idle_timeout": "5m",
    "setup_timeout": "100",
    "verify_timeout": "2m",
    "memory": "512m",
    "cpus": 1,
    "disk": "1g",
    "seccomp": "unconfined",
    "require": ["read_only_root"],
    "region": ["eu-west-1"],
    "backend": "bubblewrap",
    "posture": "workspace-write",
    "notify": "http://localhost:{port}/hook",
    "notify_format": "slack",
}
# These change or refuse the whole plan, so each is tried alone.
_ALONE = {
    "policy": "{rig}/policy.yaml",
    "backend": "no-such-backend",
    "backend_auth": True,
    "image": "some-image",
    "codex": "{rig}/no-such-codex",
    "codex_version": "latest",
}
_POLICY = """\
sandbox:
  provider: bubblewrap
  region: us-east-1
  fallback_region: eu-west-1
  resource_limits: {max_cpu: "1", max_memory: 2Gi, max_disk: 5g, max_execution_time: 300}
  network: {allow_outbound: false, allowed_domains: [api.example.com, "*.example.org"]}
  security: {read_only_root: true, no_new_privileges: true, drop_capabilities: [ALL], seccomp_profile: default}
"""
_SHARED_KEYS = {"base": "older", "verify": ["make test"], "model": "some-model"}
_TASK = {"task": "Count", "name": "count"}


def facts(rig):
    (rig.folder / "data").mkdir()
    (rig.folder / "data/SKILL.md").write_text("---\nname: data\ndescription: Data.\n---\n")
    (rig.folder / "policy.yaml").write_text(_POLICY)
    del rig.env["RUNNER_MODEL_URL"]  # it would beat the files, and a dry run calls no model
    (rig.codex_home / "config.toml").unlink()  # with no --model-url, its endpoint would be refused
    rig.state.mkdir()
    for fact in (*_settings(rig), *_batch_keys(rig), *_traceback(rig)):
        yield fact.replace(str(rig.folder), "RIG").replace(f":{rig.model.port}", ":PORT")


def _settings(rig):
    defaults = _dry_run(rig)
    # The last two are filled in with what this machine has.
    yield from (f"{key} defaults to {value}" for key, value in defaults.items() if key not in ("codex", "backend"))
    together, alone = (_filled(rig, table) for table in (_SETTINGS, _ALONE))
    ways = {
        "as a flag": _as_flags,
        "as a variable": _as_variables,
        "in config.toml": _in_users_config,
        "in runner.toml": _in_runner_toml,
    }
    for way, give in ways.items():
        found = give(rig, together)
        yield from (f"{key} {way} gives {found.get(key, found)}" for key in together)
    for key, value in alone.items():
        found = _as_variables(rig, {key: value})
        changes = [f"{name} = {now}" for name, now in found.items() if now != defaults.get(name)]
        yield from (f"RUNNER_{key.upper()}={value} gives {change}" for change in changes)


def _filled(rig, table):
    return json.loads(json.dumps(table).replace("{rig}", str(rig.folder)).replace("{port}", str(rig.model.port)))


def _dry_run(rig, *flags, variables=None):
    done = rig.runner("start", "--dry-run", "--trusted", "--json", *flags, "Count", env=variables)
    if "error" in done.json:
        return {"error": done.json["error"]["code"], "exit code": done.code}
    return {key: _spelled(value) for key, value in done.json["settings"].items()}


def _spelled(value):
    """JSON has one kind of number, so 600.0 is 600."""
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def _as_flags(rig, settings):
    flags = []
    for key, value in settings.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [f"--{flag}={item}" for item in (value if isinstance(value, list) else [value])]
    return _dry_run(rig, *flags)


def _as_variables(rig, settings):
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
    return _dry_run(rig, variables={f"RUNNER_{key.upper()}": text for key, text in texts.items()})


def _in_users_config(rig, settings):
    return _in_file(rig, rig.state / "config.toml", settings)


def _in_runner_toml(rig, settings):
    return _in_file(rig, rig.repo / "runner.toml", settings)


def _in_file(rig, path, settings):
    path.write_text(tomlkit.dumps(settings))
    found = _dry_run(rig)
    path.unlink()
    return found


def _batch_keys(rig):
    older = rig.git("rev-parse", "HEAD")
    rig.git("branch", "older")
    rig.commit({"b.txt": "two\n"})
    files = {
        "defaults.toml": tomlkit.dumps({"defaults": _SHARED_KEYS, "tasks": [_TASK]}),
        "tasks.toml": tomlkit.dumps({"tasks": [_TASK | _SHARED_KEYS]}),
        "tasks.jsonl": json.dumps(_TASK | _SHARED_KEYS),
    }
    for name, text in files.items():
        (rig.folder / name).write_text(text)
        done = rig.runner("batch", rig.folder / name, "--dry-run", "--trusted", "--json")
        assert done.code == 0, done
        [plan] = done.json
        yield from (f"batch {name} gives {key} = {plan[key]}" for key in _TASK)
        yield from (f"batch {name} gives {key} = {plan['settings'][key]}" for key in ("verify", "model"))
        yield f"batch {name} starts from its base: {plan['workspace']['base_commit'] == older}"


def _traceback(rig):
    printed = rig.runner("show", "no-such-run", env={"RUNNER_TRACEBACK": "1"}).err
    yield f"RUNNER_TRACEBACK=1 prints a traceback: {'Traceback' in printed}"
