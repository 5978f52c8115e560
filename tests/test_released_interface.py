"""What a released Ralph offered is still there. formats/interface-1.json is this file's output for 873e339."""

import asyncio
import json
import re
from pathlib import Path

import pytest
from harness import checked
from test_mcp import needs_sdk

RELEASED = Path(__file__).parent / "formats" / "interface-1.json"
PUBLIC_FILES = ("job.json", "runtime.json", "runs/run-001/run-record.json", "validations/validation-002.json")
PUBLIC_IN_TASKS_JSON = ("formatVersion", "status", "dependencies", "retryCounts", "evidenceLinks", "phaseGateStatus")


def fields(value, path):
    """Each field by its path, with the type of its value."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in fields(item, f"{path}.{key}")}
    if isinstance(value, list) and value:
        return {found for item in value for found in fields(item, f"{path}[]")}
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


def flags(project):
    commands = [line.split()[0] for line in project.ralph("--help").stdout.splitlines() if line.startswith("  ")]
    helps = {command: project.ralph(command, "--help").stdout for command in commands}
    return {
        f"{command} {flag}"
        for command, text in helps.items()
        for flag in re.findall(r"(?<=[ ,] )--?[a-z][a-z-]*", text)
    }


def json_fields(project):
    project.prd(checked(1), checked(2), checked(3))
    project.agent("[ $T = US-1 ] && finish; block")
    calls = (
        "run --dry-run",
        "start prd.json",
        "resume",
        "status",
        "result --html r.html",
        "list",
        "logs",
        "note x",
        "run",
    )
    calls += ("skip US-3", "stop", "cancel", "init", "skills", "doctor", "resume --retry")
    found = {field for call in calls for field in fields(project.json(*call.split(), status=None), call)}
    found |= {field for name in PUBLIC_FILES for field in fields(project.state(name), name)}
    tasks = project.state("tasks.json")
    found |= fields({key: tasks[key] for key in PUBLIC_IN_TASKS_JSON}, "tasks.json")
    for part, keys in {"phases": ("id", "title"), "tasks": ("id", "title", "status", "phaseId", "verified")}.items():
        found |= fields([{key: row[key] for key in keys} for row in tasks[part]], f"tasks.json.{part}")
    return found


def mcp_tools(project):
    from ralph.mcp_server import make_server

    found = set()
    for tool in asyncio.run(make_server().list_tools()):
        found.add(f"{tool.name} requires {tool.input_schema.get('required')}")
        for way, schema in (("takes", tool.input_schema), ("gives", tool.output_schema)):
            for name, about in schema["properties"].items():
                types = [option.get("type", "object") for option in about.get("anyOf", [about])]
                found |= {f"{tool.name} {way} {name}: {kind}" for kind in types}
    return found


@pytest.mark.parametrize("part", [flags, json_fields, pytest.param(mcp_tools, marks=needs_sdk)])
def test_nothing_is_missing(project, part):
    released = set(json.loads(RELEASED.read_text())[part.__name__])
    assert len(released) > 100
    assert released - part(project) == set()
