"""Turns the agent's JSON output into the result of an Ansible task."""

from __future__ import annotations

import json
from typing import Any

from .job import JobOutput

EXIT_SUCCESS = 0
# A dry run has found changes to make.
EXIT_CHANGES_FOUND = 4

# What one check has found, as in the agent's report.
Finding = dict[str, Any]


def to_task_result(output: JobOutput, host: str) -> tuple[dict[str, Any], list[str]]:
    """Returns the task's result, and the warnings to show beside it."""
    agent_result = _parse_json_object(output.stdout)
    # `bootstrap` nests the report of its checks, whereas `check` prints only the report.
    report = agent_result.get("report") or agent_result
    problems = [finding for finding in report.get("findings", []) if finding["status"] not in ("pass", "skip")]

    result = {
        "exit_code": output.exit_code,
        "changed": bool(agent_result.get("changed")),
        "changes": agent_result.get("changes", []),
        "findings": problems,
    }
    if "snapshots" in agent_result:
        result["snapshots"] = [{**snapshot, "host": host} for snapshot in agent_result["snapshots"]]
    if result["changed"]:
        diff = agent_result.get("diff") or _parse_json_object(output.dry_run_stdout).get("diff", "")
        change_list = "".join(f"* {change}\n" for change in result["changes"])
        result["diff"] = {"prepared": _escape_unprintable(diff + change_list)}

    causes: list[Finding] = []
    if not agent_result or output.exit_code not in (EXIT_SUCCESS, EXIT_CHANGES_FOUND):
        causes = _causes_of_failure(agent_result, problems)
        lines = [f"{host}: {_failure_summary(agent_result, output)}", *map(_format_finding, causes)]
        result.update(failed=True, msg=_escape_unprintable("\n".join(lines)))

    warnings = [_format_finding(finding) for finding in problems if finding not in causes]
    warnings += agent_result.get("summary", []) + agent_result.get("notes", [])
    return result, [_escape_unprintable(f"{host}: {warning}") for warning in warnings]


def _causes_of_failure(agent_result: dict[str, Any], problems: list[Finding]) -> list[Finding]:
    """Returns the findings that explain why the agent has failed."""
    failed_or_unknown = [finding for finding in problems if finding["status"] != "warn"]
    if failed_or_unknown or agent_result.get("error"):
        return failed_or_unknown
    # There are only warnings, so they are the cause: `check --strict` fails on a warning.
    return problems


def _failure_summary(agent_result: dict[str, Any], output: JobOutput) -> str:
    if not agent_result:
        return f"the agent exited with {output.exit_code}: {output.stderr_tail}"
    return agent_result.get("error") or "its checks do not pass"


def _format_finding(finding: Finding) -> str:
    lines = [f"{finding['status'].upper()} {finding['id']}: {finding['summary']}"]
    lines += [f"  - {evidence}" for evidence in finding.get("evidence", [])]
    if finding.get("advice"):
        lines.append(f"  > {finding['advice']}")
    return "\n".join(lines)


def _parse_json_object(text: str) -> dict[str, Any]:
    """Parses a JSON object. Returns an empty one if the text is anything else."""
    try:
        parsed = json.loads(text)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _escape_unprintable(text: str) -> str:
    """Escapes control characters other than newlines, so that text from a peer cannot control the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)
