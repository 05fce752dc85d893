"""The headings under which `--help` lists a command's flags, in their order."""

import enum


class HelpGroup(enum.StrEnum):
    MAIN = "Main options"
    SOURCE = "Where the work starts and ends"
    AGENT = "The agent"
    SETUP = "Set-up and checks"
    PROOF = "What a pass must prove"
    ACCESS = "What the sandbox can reach"
    LOGIN = "Login and trust"
    LIMITS = "Limits"
    SANDBOX = "The sandbox"
    NOTIFY = "Notification"
    OTHER = "Other options"
