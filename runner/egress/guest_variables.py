"""The variables that lead a guest's programs to the proxy."""

GUEST_HOSTNAME = "sandbox"
_OWN_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0", GUEST_HOSTNAME)
# These programs would look for a newer version of themselves, and draw a warning about a blocked host.
_NO_UPDATE_CHECKS = {"npm_config_update_notifier": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def proxy_variables(port: int) -> dict[str, str]:
    """A server of the guest's own is reached directly, by any of the guest's names."""
    proxy = f"http://127.0.0.1:{port}"
    values = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ",".join(_OWN_NAMES)}
    in_capitals = {name.upper(): value for name, value in values.items()}
    for_yarn = {"YARN_HTTP_PROXY": proxy, "YARN_HTTPS_PROXY": proxy}  # Yarn 2 and later read no others
    return {**values, **in_capitals, **for_yarn, "NODE_USE_ENV_PROXY": "1", **_NO_UPDATE_CHECKS}
