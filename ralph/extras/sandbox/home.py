"""What the sandbox hides of the user's, and what it puts in its place: caches, and an agent's sign-in."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ...system import files
from ...system.command import SignInFile
from ...system.paths import package_stores_in

_TEMPORARY = ("/tmp", "/var/tmp", "/run", "/var/run")
# These may lead out of the home folder.
_PLACE_VARIABLES = (
    *("TMPDIR", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
    *("SSH_AUTH_SOCK", "DOCKER_HOST", "CONTAINER_HOST", "DOCKER_CONFIG", "GNUPGHOME", "GH_CONFIG_DIR", "KUBECONFIG"),
    *("AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG", "AZURE_CONFIG_DIR"),
)
_AGENTS_KEY = re.compile(
    r"(ANTHROPIC|CLAUDE|(AZURE_)?OPENAI|CODEX|GEMINI|GOOGLE|COPILOT|GH|GITHUB|OPENCODE|OPENROUTER|AMP|CURSOR|AWS"
    r"|DEEPSEEK|GROQ|MISTRAL|XAI|TOGETHER|FIREWORKS|MOONSHOT|DASHSCOPE|CEREBRAS)"
    r"_(\w+_)?(KEY|APIKEY|TOKEN|HEADERS|CONFIG_CONTENT)(_\w+)?"
)
_TOML_TABLE = re.compile(r"""\s*\[+\s*["']?([\w-]+)[^=]*\]\s*(#.*)?$""")


def home_folders() -> list[Path]:
    """ssh and Java go by the account's home, whatever HOME says."""
    if sys.platform == "win32":
        return []
    import pwd

    accounts = [account.pw_dir for account in pwd.getpwall() if account.pw_uid == os.getuid()]
    return [
        Path(home).resolve() for home in (os.path.expanduser("~"), *accounts) if home.startswith("/") and home != "/"
    ]


def private_places(sign_ins: Iterable[SignInFile]) -> list[Path]:
    variables = (*_PLACE_VARIABLES, *(file.variable for file in sign_ins))
    named = (os.environ.get(variable, "").removeprefix("unix://") for variable in variables)
    return [*home_folders(), *(Path(place) for place in (*_TEMPORARY, *named) if os.path.isabs(place))]


def environment(env: Mapping[str, str], caches: Path, is_agent: bool) -> dict[str, str]:
    kept = {name: value for name, value in env.items() if is_agent or not _AGENTS_KEY.fullmatch(name)}
    for name in ("SSH_AUTH_SOCK", "GIT_CONFIG_GLOBAL", "NPM_CONFIG_CACHE"):
        kept.pop(name, None)
    maven = f"{env.get('MAVEN_OPTS', '')} -Dmaven.repo.local={caches / 'maven'}".lstrip()
    own = {"HOME": str(private_home()), "TMPDIR": "/tmp", "TMUX_TMPDIR": "/tmp", "MAVEN_OPTS": maven}
    return {**kept, **own, **package_stores_in(caches)}


def private_home() -> Path:
    """It has the real one's path, so that the tools there are found."""
    home = Path(os.path.expanduser("~"))
    return home if home.is_absolute() and home.is_dir() and home != home.parent else Path("/tmp")


def place_of(file: SignInFile) -> Path:
    return Path(os.environ.get(file.variable) or os.path.expanduser(file.usual_folder), file.name).absolute()


def sign_in_settings(path: Path, keys: Sequence[str]) -> bytes:
    """The file without the rest: MCP servers with their secrets, hooks, the history of other projects."""
    data = path.read_bytes()
    if path.suffix == ".toml":
        return _toml_with(data, keys)
    settings = files.json_or_none(data)
    if not isinstance(settings, dict):
        return data  # it has comments, which the CLI can read
    return json.dumps({key: value for key, value in settings.items() if key in keys}).encode()


def _toml_with(data: bytes, tables: Sequence[str]) -> bytes:
    """By lines, since Python 3.9 has no parser. What stands above the first table stays."""
    kept, is_wanted = [], True
    for line in data.splitlines(keepends=True):
        if table := _TOML_TABLE.match(line.decode("utf-8-sig", "replace")):
            is_wanted = table[1] in tables
        if is_wanted:
            kept.append(line)
    return b"".join(kept)
