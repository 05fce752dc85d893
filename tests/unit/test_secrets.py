"""Finding and redacting a token."""

import base64
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.credentials.secrets import Secrets

TOKEN = b"made-up-refresh-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJ"


def knowing_the_token():
    secrets = Secrets()
    secrets.add([TOKEN.decode()])
    return secrets


@pytest.mark.promise(3)
@given(st.binary(max_size=200), st.binary(max_size=200), st.integers(1, 90))
def test_a_token_is_found_and_redacted_wherever_a_stream_is_cut(before, after, size):
    secrets = knowing_the_token()
    data = before + TOKEN + after
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    assert b"".join(secrets.redacted_live(chunks)) == before + b"[REDACTED]" + after
    for encoded in (base64.encodebytes(data), data.hex().encode()):
        assert secrets.found_in_stream(io.BytesIO(encoded))
    assert not secrets.found_in(before + after)
