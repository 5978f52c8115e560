"""Reads the Markdown forms: stories or `Task N` sections under headings, and checklists."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from ..model.job import Task
from ..model.text import one_line, some
from . import document as doc
from . import markdown_commands, markdown_lines
from .document import Document, Edit, Marker, Story
from .markdown_lines import BULLET, HEADING, Line

_NUMBER = r"\d+(?:\.\d+)*[a-z]?"
# Headings that are tasks as they stand; those that need a box, a status or criteria; those that need a status.
STORY_IDS = (
    rf"(?:US|STORY|TASK)(?:-[A-Z]+){{0,8}}-?{_NUMBER}|(?:User )?Story #?{_NUMBER}|(?:Task|Iteration) #?{_NUMBER}"
)
OTHER_IDS = rf"(?-i:(?!PHASE|STAGE|STEP|AC-)[A-Z]{{1,12}}(?:-[A-Z]+){{0,8}}-{_NUMBER})"
STAGE_IDS = rf"(?:Stage|Phase|Step|Milestone) {_NUMBER}"
BOX_STATES = {"x": "done", "X": "done", " ": "open", "": "open", "-": "open", "~": "open", "/": "open"}

_SPEC_KIT = re.compile(r"\**(T\d{2,}[a-z]?)\**[:.]?\s+(.*)")
_NUMBERED = re.compile(r"\**(\d+(?:\.\d+)+|\d+(?=\.))\.?\**\s+(.*)")
_PREFIXED = re.compile(rf"\**({STORY_IDS}|{OTHER_IDS})\**[:.]?\**\s+(.*)", re.IGNORECASE)


def _box_marker(line: Line, mark: str) -> Marker:
    start = line.start + line.text.index("[") + 1
    inside = line.text[start - line.start : line.text.index("]")]
    return Marker(f"[{inside}]", BOX_STATES.get(mark), Edit(start, start + len(inside), "x"), is_box=True)


def _heading_with(ids: str) -> re.Pattern[str]:
    return re.compile(rf"[\W_]{{0,6}}({ids})(?![\w-]|\.\d)[\]*_]*\s*[:.\-\u2013\u2014)]?[\s*]*(.*)", re.IGNORECASE)


def _is_story_id(name: str) -> bool:
    return bool(re.fullmatch(STORY_IDS, name, re.IGNORECASE))


def _sections(lines: list[Line], ids: str) -> Iterator[tuple[re.Match[str], list[Line]]]:
    pattern = _heading_with(ids)
    current: tuple[re.Match[str], list[Line]] | None = None
    for line in lines:
        found = pattern.match(line.heading) if line.level else None
        nested = found and current and line.level > current[1][0].level
        if found and current and nested and _is_story_id(current[0][1]) and not _is_story_id(found[1]):
            found = None  # a numbered requirement within a story
        if current and (found or 0 < line.level <= current[1][0].level):
            # A heading with tasks below it is a group, unless it has boxes of its own.
            if not nested or any(own.box for own in current[1]):
                yield current
            current = None
        if found:
            current = found, []
        if current:
            current[1].append(line)
    if current:
        yield current


def _status_word(value: str) -> str:
    return re.split(r"\s[-\u2013\u2014(]|[,;|]", value)[0].strip("*_` ")


def _dependencies(value: str, own_id: str) -> tuple[str, ...]:
    """Ids, and in a plain list such as "Tasks 1 and 2" also bare numbers, which take the form of the story's id."""
    ids = re.compile(rf"\b(?:{STORY_IDS}|{OTHER_IDS}|{STAGE_IDS})", re.IGNORECASE)
    rest, own = ids.sub("", value), re.fullmatch(rf"(.*?)({_NUMBER})", own_id, re.IGNORECASE)
    is_list = not re.sub(rf"(?i){_NUMBER}|tasks|stories|stages|and|[\s,;&#.]", "", rest)
    numbers = re.findall(_NUMBER, rest) if is_list else []
    width = len(own[2]) if own and own[2].startswith("0") else 0
    return (*ids.findall(value), *(own[1] + number.zfill(width) for number in numbers if own))


def _from_section(heading: re.Match[str], lines: list[Line], done_words: list[str], newline: str) -> Story:
    head = lines[0]
    task = Task(heading[1], heading[2].strip("* ") or heading[1])
    last = next(line for line in reversed(lines) if line.text.strip())
    story = Story(task, head.number, (head.start, last.end), [], Edit(head.end, head.end, f"{newline}**Status:** done"))
    story.notes_edit = Edit(last.end, last.end, ""), f"{newline}{newline}**Notes:** "
    if (own := HEADING.match(head.text)) and own[2]:
        story.markers.append(_box_marker(head, own[2]))
    body, criteria, under = list[str](), list[str](), ""
    for line in lines[1:]:
        (label, value), bullet = line.label, None if line.literal else BULLET.match(line.text)
        # In a list, "status: completed" is more likely a field of the feature than of the story.
        field = bullet and not bullet[1].startswith(("*", "_")) and (body or under == "criteria") and value
        if bullet and field and (bullet[1][0].islower() or (under, label) == ("criteria", "status")):
            label = ""
        under = label if label or line.level or (line.text.startswith("**") and not line.literal) else under
        start = line.start + line.text.rfind(value)
        if line.box:
            story.markers.append(_box_marker(line, line.box[2]))
            criteria.append(line.box[4].rstrip())
        elif label == "status" and value:
            word = _status_word(value)
            start += value.index(word)
            tick = Edit(start, start + len(word), doc.done_word(done_words, word))
            story.markers.append(Marker(one_line(word, 40).lower(), doc.state_of(word), tick))
        elif label == "priority" and doc.priority_of(value) is not None:
            task.priority = doc.priority_of(value)
        elif label == "depends" and value:
            task.depends_on += _dependencies(value, task.id)
            body += [] if task.depends_on else [line.text]
        elif label == "notes" and value and not task.notes:
            task.notes, story.notes_edit = value, (Edit(start, start + len(value), ""), "")
        elif label == "criteria" or (under == "criteria" and bullet):
            criteria.append(bullet[1].rstrip() if bullet and not label else value)
        elif body or line.text.strip():
            body.append(value if label == "description" else line.text.rstrip())
    task.description = "\n".join(body).strip().removesuffix("---").strip()
    task.acceptance_criteria = tuple(filter(None, criteria))
    return story


def _headed_stories(lines: list[Line], name: str, newline: str) -> list[Story]:
    done_words = [_status_word(value) for label, value in (line.label for line in lines) if label == "status"]
    done_words = [word for word in done_words if doc.state_of(word) == "done"][:1]
    stories: list[Story] = []
    for heading, section in _sections(lines, f"{STORY_IDS}|{OTHER_IDS}"):
        story = _from_section(heading, section, done_words, newline)
        # The document's own title may carry a ticket's number.
        if _is_story_id(heading[1]) or (section[0].level > 1 and (story.markers or story.task.acceptance_criteria)):
            stories.append(story)
            doc.check_count(name, len(stories))
    if stories:
        return stories
    sections = list(_sections(lines, STAGE_IDS))
    if sections and all(any(line.label[0] == "status" for line in section) for _, section in sections):
        return [_from_section(heading, section, done_words, newline) for heading, section in sections]
    return []


def _checklist(lines: list[Line], name: str, ids: re.Pattern[str] | None) -> list[Story]:
    """Every box, or with `ids` only those that carry one. What is indented below a box describes it."""
    items: list[tuple[Story, int, list[Line]]] = []
    section, is_open = "", False
    for line in lines:
        if line.box and (not ids or ids.match(line.box[4])):
            named = (ids or _NUMBERED).match(line.box[4]) or _PREFIXED.match(line.box[4])
            task = Task(named[1], named[2].strip()) if named else Task("", line.box[4].strip())
            task.hold = "optional" if line.box[3] else ""
            task.description = f"Listed under: {section}" if section else ""
            marker = _box_marker(line, line.box[2])
            story = Story(task, line.number, (line.start, line.end), [marker], marker.tick)
            items.append((story, len(line.box[1].expandtabs(4)), []))
            doc.check_count(name, len(items) // 2)  # groups are not tasks; the exact count comes later
            is_open = True
        elif is_open and (line.text[:1].isspace() or not line.text or (line.literal and items[-1][2])):
            items[-1][2].append(line)
        else:
            is_open, section = False, line.heading or section
    ancestors: list[tuple[Story, int]] = []
    for story, indent, body in items:
        if details := [line for line in body if line.text.strip()]:
            story.span = story.span[0], details[-1].end
            story.task.description = "\n".join(
                [*(line.text.rstrip() for line in details), story.task.description]
            ).rstrip()
        ancestors = [(parent, depth) for parent, depth in ancestors if depth < indent]
        if ancestors:
            ancestors[-1][0].waits_for += (story,)
        ancestors.append((story, indent))
    # 2 is only a group where 2.1 exists, however they are indented.
    groups = {story.task.id.rpartition(".")[0] for story, _, _ in items} - {""}
    titles = {story.task.id: story.task.title for story, _, _ in items if story.task.id in groups}
    leaves = [story for story, _, _ in items if story.task.id not in groups]
    for story in leaves:
        if group := titles.get(story.task.id.rpartition(".")[0]):
            story.task.description = f"{story.task.description}\nPart of: {group}".lstrip("\n")
    return leaves


def _stories(lines: list[Line], name: str, newline: str, notices: list[str]) -> list[Story]:
    boxes = [line for line in lines if line.box]
    if 2 * sum(bool(line.box and _SPEC_KIT.match(line.box[4])) for line in boxes) > len(boxes):
        stories = _checklist(lines, name, _SPEC_KIT)
    elif not (stories := _headed_stories(lines, name, newline)):
        stories = _checklist(lines, name, None)
        prose = sum(len(line.text) for line in lines if not line.level) - sum(s.span[1] - s.span[0] for s in stories)
        if prose > sum(len(line.text) for line in boxes):
            notices.append("Only the checkboxes of this file are tasks. If it is a spec to be planned, add --plan.")
        return stories
    if outside := [str(line.number) for line, owner in zip(boxes, _owners(stories, boxes)) if not owner]:
        notices.append(f"Checkboxes outside every task are not worked: line {some(outside)}.")
    return stories


def _owners(stories: list[Story], lines: Sequence[Line]) -> Iterator[Story | None]:
    """The story in which each line stands."""
    ends = [story.span[1] for story in stories]
    for line in lines:
        index = bisect_right(ends, line.start)
        yield stories[index] if index < len(stories) and stories[index].span[0] <= line.start else None


def _assign_commands(blocks: list[Sequence[Line]], stories: list[Story], notices: list[str]) -> list[str]:
    """Gives each story those that stand in it. Returns those for the whole file."""
    loose, checks = [], []
    for block, story in zip(blocks, _owners(stories, [block[0] for block in blocks])):
        if story:
            story.task.validate_commands += tuple(markdown_commands.commands(block, notices))
        else:
            loose.append(block)
    for block in loose:
        if len(loose) == 1 or block[0].level in (1, 2):
            checks += markdown_commands.commands(block, notices)
        else:
            notices.append(f"Line {block[0].number}: these commands belong to no task, so they are not run.")
    return checks


def read(text: str, name: str) -> Document:
    notices: list[str] = []
    lines = markdown_lines.split(text, name, notices)
    blocks = list(markdown_commands.blocks(lines, _heading_with(f"{STORY_IDS}|{OTHER_IDS}|{STAGE_IDS}")))
    for line in (line for block in blocks for line in block):
        lines[line.number - 1] = line._replace(literal=True, box=None)
    stories = _stories(lines, name, doc.newline_of(text), notices)
    if not stories:
        raise doc.NoTasks(name, "headings such as `### US-001: Title` or `### Task 1: Title`, or `- [ ]` checkboxes")
    doc.check_count(name, len(stories))
    wave, side_by_side = 0, False
    for story in stories:
        marked = "[P]" in story.task.title
        story.task.wave = wave = wave + (not (marked and side_by_side))
        side_by_side = marked
    checks = _assign_commands(blocks, stories, notices)
    title = next((line.heading for line in lines if line.level == 1), "")
    return Document(
        text,
        stories,
        is_json=False,
        title=re.sub(r"^(PRD|Plan|Tasks)\s*:\s*", "", title, flags=re.IGNORECASE),
        checks=tuple(checks),
        states_dependencies=any(story.task.depends_on for story in stories),
        notices=notices,
    )


def adding(document: Document, sources: dict[str, str]) -> Edit:
    end, newline = document.stories[-1].span[1], doc.newline_of(document.text)
    return Edit(
        end, end, "".join(newline * (2 if source.startswith("#") else 1) + source for source in sources.values())
    )
