"""Commit messages: their format, hooks that refuse them, and words that would close an issue."""

import pytest
from harness import checked

from ralph.text import closing_nothing

CONVENTIONAL = """grep -qE '^(feat|revert): [a-z]' "$1" || { echo subject-case; exit 1; }"""


@pytest.mark.parametrize("text", ["{summary}", "", "a\nb", "{}", "{id - {title}", "id} {title}", "{ id }"])
def test_a_bad_commit_format_is_refused(project, text):
    project.prd(checked(1))
    assert "{id} and {title}" in project.ralph("run", "--commit-format", text, status=2).stderr


def test_a_refused_message_becomes_a_conventional_one_for_the_whole_job(project):
    project.prd(checked(1), checked(2, title="API first.", dependsOn=["US-1"]))
    project.hook("commit-msg", f'echo >> "$OUT/messages"; {CONVENTIONAL}')
    project.hook("pre-commit", 'echo >> "$OUT/commits"')
    project.ralph("run", "--max-iterations", 1, status=4)
    view = project.json("resume")
    assert project.subjects == ["feat: story 1 (US-1)", "feat: implement API first (US-2)"]
    assert [len((project.out / name).read_text()) for name in ("messages", "commits")] == [4, 2]
    assert ("conventional" in view["notices"][0], len(project.runs)) == (True, 2)


@pytest.mark.long
def test_a_hook_that_refuses_both_blocks_the_job_until_a_format_is_given(project):
    project.prd(checked(1, title="Use {id} and $(this)"))
    project.hook("commit-msg", 'grep -q ^SHOP- "$1"')
    view = project.json("run", status=3)
    assert ("--commit-format" in view["blocked_reason"], view["notices"]) == (True, [])
    project.ralph("resume", "--commit-format", "SHOP-1 {title}")
    project.ralph("revert", "US-1")
    assert project.subjects == ["SHOP-1 Use {id} and $(this)", "SHOP-1 revert Use {id} and $(this)"]
    assert (project.git("log", "-1", "--format=%b", "HEAD~").splitlines()[0], len(project.runs)) == ("Did US-1.", 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("does not fix #77.", "does not fix (#77)."),
        ("CLOSES:\nshop/shop#1, resolved GH-2", "CLOSES:\n(shop/shop#1), resolved (GH-2)"),
        ("fixed https://github.com/a/b/issues/3", "fixed (https://github.com/a/b/issues/3)"),
        ("the prefix #4, fixtures/a#5, fix (#6)", "the prefix #4, fixtures/a#5, fix (#6)"),
    ],
)
def test_words_that_would_close_an_issue(text, expected):
    assert closing_nothing(text) == expected
