"""Markdown in which prose, commands and markers stand close together."""

import subprocess
from pathlib import Path

import pytest

from ralph.taskfile import read as taskfile


def md(text):
    return taskfile.parse_task_file(text, Path("plan.md"))


def ticked(text):
    document = md(text)
    return taskfile.with_ticks(document, [s.story.key for s in document.entries])


def test_criteria_after_a_storys_commands_are_not_executed():
    text = "### Task 1: Reset\n**Validation Commands:** `true`\n\n- [ ] Document that `rm -r data` resets the app\n"
    story = md(text).entries[0].story
    assert (story.validate_commands, len(story.acceptance_criteria)) == (("true",), 1)


def test_a_story_with_numbered_subheadings_is_not_dropped():
    text = (
        "# PRD\n## US-001: Login\nUsers sign in.\n### FR-1: Good password\nGiven.\n\n## US-002: Logout\n- [ ] works\n"
    )
    assert [entry.story.id for entry in md(text).entries] == ["US-001", "US-002"]


def test_a_field_called_status_is_not_the_storys_marker():
    text = "### US-001: Orders table\nColumns:\n- id: uuid\n- status: pending, shipped or delivered\n\n- [ ] Migration runs\n"
    assert ticked(text) == text.replace("[ ]", "[x]")


def test_a_criterion_about_a_status_does_not_make_a_story_done():
    text = "### US-001: Close orders\n**Acceptance Criteria:**\n- Paying sets these fields:\n  - status: completed\n  - paid_at: now\n"
    assert md(text).entries[0].state == "open"


@pytest.mark.parametrize(
    "line", ["**Status:** Todo | **Priority:** High | **Owner:** Ann", "**Status: Todo**", "Status: `todo`"]
)
def test_ticking_a_status_changes_only_its_word(line):
    text = f"### US-001: A\n{line}\n"
    assert ticked(text).lower() == text.lower().replace("todo", "done")


@pytest.mark.parametrize("mark", "!?>")
def test_a_story_with_an_unticked_box_is_not_done(mark):
    assert md(f"### Task 1: A\n- [x] one\n- [{mark}] two\n").entries[0].state != "done"


def test_a_fence_that_opens_on_a_bullet_hides_no_task():
    block = "  - ```sh\n    make\n    ```\n"
    document = md(f"- [ ] One\n{block}- [ ] Two\n{block}- [ ] Three\n")
    assert [s.story.title for s in document.entries] == ["One", "Two", "Three"]


@pytest.mark.parametrize(
    ("section", "checks", "has_notice"),
    [
        ("## Validation Commands\n### Backend\n- `a`\n\n## Tasks", ["a"], False),
        ("## Overview\n### Validation Commands\n- `a`\n\n## Tasks", ["a"], False),
        ("**Validation Commands:**\n- `a`\n- b --all\n\nProse with `c`.", ["a", "b --all"], False),
        ("**Validation Commands:** `a`, `b` and `c`", ["a", "b", "c"], False),
        ("## Validation Commands\nThese must pass:\n\n    a", ["a"], False),
        ("## Validation Commands\n- `a` - runs `jest`\n- Lint: `b`\n- Run `c` twice\n- [ ] `d`", ["a", "b", "c", "d"], False),
        ("## Validation Commands\n```sh\n# unit\n$ a \\\n-q\nb\n```", ["a  -q", "b"], False),
        ("## Validation Commands\n```sh\ncd web\na\n```", ["set -e\ncd web\na"], False),
        ("## Validation Commands\nNote: run these from the root.\n\n- `a`", ["a"], False),
        ("## Validation Commands\n- `a`\n\nNote: `b` is slow", ["a"], True),
        ("**Validation Commands:**\nNote: from the root.\n- `a`", [], True),
        ("## Validation Commands\n- `a`\n- Manually verify in the browser", ["a"], True),
        ("## Validation Commands\n- In `web/`, run `a`", [], True),
        ("## Validation Commands\n- Document that `rm -r data` resets it", [], True),
    ],
)  # fmt: skip
def test_only_commands_are_taken_for_commands(section, checks, has_notice):
    document = md(f"# Plan\n{section}\n### Task 1: A\n- [ ] a\n")
    assert (list(document.checks), bool(document.notices), len(document.entries)) == (checks, has_notice, 1)


@pytest.mark.parametrize(
    ("line", "passes"),
    [
        ("false", False),
        ("false && true", False),
        ("false && true  # why", False),
        ("! true", False),
        ("true && true", True),
        ("true && true &&\n  true", True),
        ("if false && true; then\n  false\nfi", True),
        ("for a in 1 2; do\n  [ $a = 1 ] && echo one\ndone", True),
    ],
)
def test_a_script_fails_with_any_of_its_commands(line, passes):
    [script] = md(f"## Validation Commands\n```sh\nexport CI=1\n{line}\ntrue\n```\n### Task 1: A\n- [ ] a\n").checks
    assert (subprocess.run(["sh", "-c", script], capture_output=True).returncode == 0) == passes


@pytest.mark.parametrize(
    "text",
    [
        "### Task 1: A\n#### Validation Commands\n- `a`\n### Task 2: B\n**Validation Commands:** `b`\n- [ ] b",
        "- [ ] A\n  - Validation Commands: `a`\n- [ ] B\n  Validation Commands:\n  - `b`",
    ],
)
def test_commands_in_a_story_are_its_own(text):
    document = md(text)
    assert (document.checks, [story.story.validate_commands for story in document.entries]) == ((), [("a",), ("b",)])


@pytest.mark.parametrize(
    ("words", "expected"),
    [("US-001, 2", ("US-001", "US-002")), ("Stories 1 and 2", ("US-001", "US-002")), ("Node 20", ())],
)
def test_dependencies_by_number(words, expected):
    document = md(f"### US-001: A\n### US-002: B\n### US-003: C\n**Depends on:** {words}\n")
    assert document.entries[2].story.depends_on == expected


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("- [ ] T001 A\n- [ ] T002 B\n- [ ] Fix the footer\n", "not worked: line 3"),
        ("# App\nBuild a todo app with auth, an API and a UI.\n## Open questions\n- [ ] SSO?\n", "add --plan"),
    ],
)
def test_what_is_not_worked_is_named(text, notice):
    assert notice in md(text).notices[0]
