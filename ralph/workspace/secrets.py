"""The user's secrets: values from their .env files and their environment, which no commit or pull request may have."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from ..git.repository import Repository
from ..state.folder import CURRENT_JOB
from ..system import files
from .exclusions import is_dependency_folder, is_secret

# Each value, with the name of its variable.
Secrets = Mapping[str, str]

_MOST_FOLDERS_SEARCHED = 10_000  # in each folder that has no tracked file
_OTHER_ENV_FILES = re.compile(r"\.env(rc)?$")
# A setting that is commented out may still hold a live key.
_SETTING = re.compile(
    r"""^[^\w\n]*(?:export +)?([\w.]+)[ \t]*[=:][ \t]*(?:(["'`])((?s:\\.|[^\\])*?)\2|(.*?)(?:[ \t]+#.*)?$)""", re.M
)
_SURELY_SECRET = re.compile(r"(?i)(TOKEN|SECRET|(?<!BY)PASS(WORD|WD|PHRASE)?|_PWD?|_PAT|CREDENTIAL)S?$")
_MAYBE_SECRET = re.compile(r"(?i)KEY|TOKEN|SECRET|(?<!BY)PASS|CREDENTIAL|AUTH(?!OR)|DSN|WEBHOOK")
_PUBLIC_NAME = re.compile(r"PUBLIC|PUBLISHABLE|GPG_KEY")
_PASSWORD_INSIDE = re.compile(r"(?i)://[^\s:/@]*:(\S+?)@(?![^\s/?,;]*@)|\b(?:password|pwd)=([^;&\s]+)")
_HAS_A_DIGIT_AND_IS_NO_URL = re.compile(r"(?!.*://).*\d")
_RANDOM = re.compile(r"(?=[A-Za-z\d]{16})[A-Za-z]*\d+[A-Za-z]+\d|[A-Za-z]\d{8}[A-Za-z\d]{7}")
_PLACEHOLDER_WORD = r"change|your|example|dummy|test(ing)?|dev(elopment)?|secret|password"
# Honest work may well have these: anything short, a number, a plain word, a reference or a placeholder.
_ORDINARY = re.compile(
    r".{,7}|\d{,15}|[a-z_. -]{,10}|(\$\{|<|\./).*"
    rf"|(?i:(my|[a-z]+[_. -])*({_PLACEHOLDER_WORD}|xxx+)({_PLACEHOLDER_WORD}|me|it|this|here|api|key|token|pass)*"
    r"([_. -][a-z_. -]*)?\d{,3})"
)


def find_secrets(folder: Path, repository: Repository | None) -> Secrets:
    """Collects the secrets of a project. A value that the checkout's commit has already is none."""
    settings = [(name, value) for name, value in os.environ.items() if _may_be_secret(name, value)]
    for path in _env_files(folder, repository):
        settings += _settings_in(path)
    found = {part: name for name, value in settings for part in _secret_parts(name, value)}
    if not (repository and found):
        return found
    committed = repository.ask("grep", "-IhF", "-f", "-", "HEAD", "--", stdin=files.to_bytes("\n".join(found)))
    return {value: name for value, name in found.items() if value not in committed}


def _env_files(folder: Path, repository: Repository | None) -> list[Path]:
    paths = set(folder.glob("*.env*"))
    if repository:
        # git lists a folder with no tracked file as one entry, which saves reading all of node_modules.
        for name in repository.ask("ls-files", "-z", "--cached", "--others", "--directory").split("\0"):
            if name.endswith("/"):
                paths.update(_env_files_under(repository.root / name))
            elif ".env" in name:
                paths.add(repository.root / name)
    named = (path for path in paths if is_secret(path.name) or _OTHER_ENV_FILES.search(path.name))
    return sorted(path for path in named if path.is_file() and os.access(path, os.R_OK))


def _env_files_under(top: Path) -> Iterator[Path]:
    """The files of packages, and those that a job has kept from its agents, are not the user's."""
    for parent, folders, names in itertools.islice(os.walk(top), _MOST_FOLDERS_SEARCHED):
        if is_dependency_folder(f"{Path(parent).name}/") or CURRENT_JOB in names:
            folders.clear()
        yield from (Path(parent, name) for name in names if ".env" in name)


def _may_be_secret(name: str, value: str) -> bool:
    return bool(_SURELY_SECRET.search(name) or _MAYBE_SECRET.search(name) or _PASSWORD_INSIDE.search(value))


def _settings_in(path: Path) -> Iterator[tuple[str, str]]:
    """Loaders differ on escapes and on a # inside a value, so a value is given as each would read it."""
    text = path.read_text(encoding="utf-8", errors="replace").replace("\0", "")  # PowerShell writes UTF-16
    for name, _, quoted, bare in _SETTING.findall(text):
        unescaped = re.sub(r"\\([^n])", r"\1", quoted)
        yield from ((name, value) for value in (quoted, unescaped, bare, bare.partition("#")[0]))


def _secret_parts(name: str, value: str) -> list[str]:
    """The less its name says, the more a value must look like a secret."""
    if _PUBLIC_NAME.search(name) or os.path.exists(os.path.expanduser(value)):
        return []
    lines = [line.strip() for line in value.strip().replace("\\n", "\n").split("\n")]
    passwords = ["".join(groups) for groups in _PASSWORD_INSIDE.findall(value)]
    parts = [*passwords, *map(unquote, passwords), *filter(_RANDOM.search, lines)]
    if len(lines) == 1 and _SURELY_SECRET.search(name):
        parts += lines
    elif _MAYBE_SECRET.search(name):
        parts += filter(_HAS_A_DIGIT_AND_IS_NO_URL.match, lines)
    return [part for part in parts if not _ORDINARY.fullmatch(part)]


def masked(text: str, secrets: Secrets) -> str:
    """Puts $NAME in place of each value, also as JSON spells it. Mask a text before it is cut or wrapped."""
    for value in sorted(secrets, key=len, reverse=True):
        for spelling in (json.dumps(value), json.dumps(value, ensure_ascii=False), f'"{value}"'):
            text = text.replace(spelling[1:-1], f"${secrets[value]}")
    return text
