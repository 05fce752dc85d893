"""Pointing out the risky parts of a snippet. It is advice: code can hide from it, and the sandbox is the boundary."""

from runner.snippets.scan.findings import Finding

_MOST_FINDINGS = 200


def scan(code: str, language: str) -> list[Finding]:
    """At most one finding for each rule and line, in the order of the lines."""
    if language == "python":
        from runner.snippets.scan.python import scan_python

        found = scan_python(code)
    else:
        from runner.snippets.scan.patterns import scan_script, scan_shell

        found = scan_shell(code) if language == "shell" else scan_script(code)
    distinct = {(finding.line, finding.rule): finding for finding in reversed(list(found))}
    # The severe ones first, so that a crowd of mild ones cannot push out one that blocks.
    kept = sorted(distinct.values(), key=lambda finding: (finding.severity != "high", finding.line))[:_MOST_FINDINGS]
    return sorted(kept, key=lambda finding: (finding.line, finding.rule))
