"""Answers to the account calls that Codex makes with a ChatGPT login, when the model is not at OpenAI.

Unanswered, they stall each start for ten seconds or more.
"""

import json
import socket

import h11

from runner.egress.wire import HEAD_TIMEOUT_S, Peer, answer


def answer_account_call(connection: socket.socket, account_id: str) -> None:
    request = Peer(connection, h11.SERVER).receive(HEAD_TIMEOUT_S)
    if not isinstance(request, h11.Request):
        return
    path = request.target.partition(b"?")[0]
    if path.endswith(b"/accounts/check"):
        account = {
            "id": account_id,
            "workspace_backend_origin": "https://chatgpt.com",
            "account_routing_override": "NO_CONSTRAINT",
        }
        answer(connection, 200, json.dumps({"accounts": [account]}), "application/json")
    else:
        answer(connection, 200 if path.endswith(b"/config/bundle") else 404, "{}", "application/json")
