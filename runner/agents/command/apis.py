"""The APIs that a command can speak, each with the key and the variables that its vendor's libraries use."""

from dataclasses import dataclass

from runner.agents.api_key import KeyCredentials
from runner.agents.protocol import Endpoint
from runner.config.values import AgentApi


@dataclass(frozen=True)
class Api:
    credentials: KeyCredentials
    added_by_clients: str
    """What its libraries put after the base URL themselves, and the broker's URL has already."""

    def variables(self, endpoint: Endpoint) -> dict[str, str]:
        """For the guest. The only key among them is the run's own."""
        if not endpoint.url:
            return {}
        if not endpoint.broker_key:
            return {self.credentials.url_variable: endpoint.url}
        return {
            self.credentials.url_variable: endpoint.url.removesuffix(self.added_by_clients),
            self.credentials.variable: endpoint.broker_key,
        }


APIS: dict[AgentApi, Api] = {
    "openai": Api(
        KeyCredentials(
            "OPENAI_API_KEY",
            "https://api.openai.com/v1",
            ("responses", "chat"),
            "OPENAI_BASE_URL",
            other_ways="since the command never gets Codex's login; for ANTHROPIC_API_KEY, pass --agent-api anthropic",
        ),
        added_by_clients="",
    ),
    "anthropic": Api(
        KeyCredentials("ANTHROPIC_API_KEY", "https://api.anthropic.com", ("messages",), "ANTHROPIC_BASE_URL"),
        added_by_clients="/v1",
    ),
}
