"""The most time that parts of a run can take, by their deadlines."""

from runner.config.settings import Settings

_TRIALS_OF_A_PROOF = 4
"""The checks run on the result, on the base, with the base's tests, and with the new ones."""
_TRIALS_OF_HIDDEN_TESTS = 3
"""Without them, with them, and with spoiled copies, which show whether they are loaded."""


def longest_preparation(settings: Settings) -> float:
    """Of a new sandbox. The set-up and the services each have `setup_timeout`."""
    return settings.setup_timeout * (bool(settings.setup) + bool(settings.services))


def longest_checking(settings: Settings) -> float:
    """Of one attempt's result, with its proof."""
    if not settings.verify:
        return 0
    hidden = _TRIALS_OF_HIDDEN_TESTS if settings.hidden_tests else 0
    trials = _TRIALS_OF_A_PROOF + hidden if settings.proof else 1
    return trials * (longest_preparation(settings) + settings.verify_timeout)


def longest_wait_for_the_model(settings: Settings) -> float:
    """From now until the last moment at which the agent could still be at work."""
    services = settings.setup_timeout if settings.services else 0  # they start again for each attempt
    between_attempts = longest_checking(settings) + services
    return longest_preparation(settings) + settings.timeout + (settings.attempts - 1) * between_attempts
