"""The user's secrets: values from their .env files and their environment, which no commit or pull request may have."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..system import files
from ..system.repository import find_repository
from .exclusions import is_secret

# Each value, with the name of its variable.
Secrets = Mapping[str, str]

_SETTING = re.compile(r"""^[ \t]*(?:export +)?(\w+) *= *(?:(["'`])((?s:\\.|[^\\])*?)\2|(.*?)(?: +#.*)?$)""", re.M)
_SECRET_WORD = r"(?i)(KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE)?|_PWD|_PAT|CREDENTIAL|AUTH|DSN|WEBHOOK)S?"
_PUBLIC_NAME = re.compile(r"PUBLIC|PUBLISHABLE")
_PASSWORD_IN_URL = re.compile(r"://[^\s:/@]*:([^\s/]+)@")
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}")
# Honest work may well have these: anything short, a number, a few plain words, a placeholder or a reference.
_ORDINARY = re.compile(
    r".{,7}|\d{,15}|[a-z_. -]{,15}|(\$\{|<|\./).*"
    r"|(?i:([a-z]+[_. -])*(change|your|example|dummy|test|dev|secret|password|x{3})[a-z_. -]*\d{,3})"
)


def find_secrets(folder: Path) -> Secrets:
    """What the checkout's commit or an example file has already is no secret."""
    repository, paths = find_repository(folder), set(folder.glob(".env*"))
    if repository:
        untracked = repository.ask("ls-files", "-z", "--others", "--directory").split("\0")
        paths.update(repository.root / path for path in untracked if is_secret(path))
    found, public = {}, ""
    for name, value in os.environ.items():
        found.update(dict.fromkeys(_secret_parts(name, value, in_file=False), name))
    for path in sorted(path for path in paths if path.is_file() and os.access(path, os.R_OK)):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if is_secret(path.name):
            for name, _, quoted, bare in _SETTING.findall(text):
                found.update(dict.fromkeys(_secret_parts(name, quoted or bare, in_file=True), name))
        elif path.name.startswith(".env."):
            public += text
    if repository and found:
        public += repository.ask("grep", "-IhF", "-f", "-", "HEAD", "--", stdin=files.to_bytes("\n".join(found)))
    return {value: name for value, name in found.items() if value not in public}


def _secret_parts(name: str, value: str, in_file: bool) -> Iterator[str]:
    """A name that ends in a word such as TOKEN is enough. With any other, the value must look random."""
    if _PUBLIC_NAME.search(name) or os.path.exists(os.path.expanduser(value.replace("\0", ""))):
        return
    lines = [line.strip() for line in value.strip().replace("\\n", "\n").split("\n")]
    parts = _PASSWORD_IN_URL.findall(value)
    if re.search(f"{_SECRET_WORD}$", name) and len(lines) == 1:
        parts += lines
    elif in_file or re.search(_SECRET_WORD, name):
        parts += filter(_RANDOM.search, lines)
    yield from (part for part in parts if not _ORDINARY.fullmatch(part))


def masked(text: str, secrets: Secrets) -> str:
    """With $NAME for each value, also as JSON spells it. Mask a text before it is cut or wrapped."""
    for value in sorted(secrets, key=len, reverse=True):
        for spelling in (json.dumps(value), json.dumps(value, ensure_ascii=False), f'"{value}"'):
            text = text.replace(spelling[1:-1], f"${secrets[value]}")
    return text
