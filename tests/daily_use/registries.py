"""A Python index and an npm registry on loopback, each with one real package."""

import base64
import hashlib
import io
import tarfile
import zipfile
from email.utils import formatdate

from runner.features.demo.loopback import LoopbackServer, Reply

WHEEL = "made_up_units-1.0.0-py3-none-any.whl"
_METADATA = "Metadata-Version: 2.1\nName: made-up-units\nVersion: 1.0.0\n"
_FOR_EVER = {"cache-control": "max-age=365000000, immutable, public", "date": formatdate(usegmt=True)}


def wheel():
    files = {
        "made_up_units.py": "CENTS_IN_A_EURO = 100\n",
        "made_up_units-1.0.0.dist-info/METADATA": _METADATA,
        "made_up_units-1.0.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "made_up_units-1.0.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def tarball():
    files = {
        "package.json": '{"name": "made-up-pad", "version": "1.0.0"}',
        "index.js": "module.exports = (number, width) => String(number).padStart(width, '0');",
    }
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


class PythonIndex(LoopbackServer):
    def answer(self, request):
        if request.path == "/simple/made-up-units/":
            link = f'<a href="/{WHEEL}" data-core-metadata="true">{WHEEL}</a>'
            return Reply(200, link.encode(), {"content-type": "text/html"})
        if request.path == f"/{WHEEL}.metadata":
            return Reply(200, _METADATA.encode())
        return Reply(200, wheel(), _FOR_EVER) if request.path == f"/{WHEEL}" else Reply(404)


class NpmRegistry(LoopbackServer):
    package = tarball()

    def answer(self, request):
        if request.path == "/made-up-pad":
            integrity = f"sha512-{base64.b64encode(hashlib.sha512(self.package).digest()).decode()}"
            dist = {"tarball": f"http://127.0.0.1:{self.port}/made-up-pad.tgz", "integrity": integrity}
            version = {"name": "made-up-pad", "version": "1.0.0", "dist": dist}
            return Reply.of(
                200, {"name": "made-up-pad", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
            )
        return Reply(200, self.package) if request.path == "/made-up-pad.tgz" else Reply(404)
