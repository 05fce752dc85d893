"""Leading the JVM to the proxy and to the host's certificate authorities. It reads none of the usual variables."""

import base64
import binascii
import hashlib
import struct
from collections.abc import Mapping

from runner.egress.guest_variables import GUEST_HOSTNAME

JVM_VARIABLES = ("JAVA_TOOL_OPTIONS", "MAVEN_OPTS", "GRADLE_OPTS")
"""Lists of options, to which a guest's are added."""

_JKS_MAGIC = 0xFEEDFEED
_JKS_VERSION = 2
_JKS_TRUSTED_CERTIFICATE = 2
_JKS_SALT = b"Mighty Aphrodite"
_USUAL_PASSWORD = "changeit"


def with_jvm_options(
    env: Mapping[str, str], proxy_port: int, trust_store: str | None, *, has_hosts: bool
) -> dict[str, str]:
    """The options that ``env`` has already come last, and so they win.

    Every JVM reads `JAVA_TOOL_OPTIONS`, but says so on standard error, which fails some tests. With no host to reach,
    only Maven and Gradle get the options, so that the run can still name the hosts that they ask for.
    """
    properties = {
        **{f"{scheme}.proxyHost": "127.0.0.1" for scheme in ("http", "https")},
        **{f"{scheme}.proxyPort": str(proxy_port) for scheme in ("http", "https")},
        "http.nonProxyHosts": GUEST_HOSTNAME,  # the JVM adds the loopback's names
        # Maven ignores all of these unless it is told not to. Versions 3.9 and 4 spell that differently.
        "aether.connector.http.useSystemProperties": "true",
        "aether.transport.apache.useSystemProperties": "true",
        **({"javax.net.ssl.trustStore": trust_store} if trust_store else {}),
    }
    options = " ".join(f"-D{name}={value}" for name, value in properties.items())
    for_every_jvm, *for_build_tools = JVM_VARIABLES
    names = [for_every_jvm] if has_hosts else for_build_tools
    return {**env, **{name: f"{options} {env.get(name, '')}".rstrip() for name in names}}


def trust_store(bundle: bytes) -> bytes:
    """The certificates of a PEM bundle as a JKS file, which every JVM reads without a password."""
    entries = []
    for number, block in enumerate(bundle.split(b"-----")[2::4]):
        try:
            certificate = base64.b64decode(block)
        except binascii.Error:
            continue
        head = struct.pack(">I", _JKS_TRUSTED_CERTIFICATE) + _java_string(f"ca{number}") + struct.pack(">Q", 0)
        entries.append(head + _java_string("X.509") + struct.pack(">I", len(certificate)) + certificate)
    body = struct.pack(">III", _JKS_MAGIC, _JKS_VERSION, len(entries)) + b"".join(entries)
    return body + hashlib.sha1(_USUAL_PASSWORD.encode("utf-16-be") + _JKS_SALT + body, usedforsecurity=False).digest()


def _java_string(text: str) -> bytes:
    return struct.pack(">H", len(text)) + text.encode()
