"""What the sandbox hides of the user's, and what it gives back: caches, an agent's sign-in, and their tools."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..system import files
from ..system.command import SignInFile
from ..system.paths import package_stores_in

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
_MOST_LINKS = 10
# What a program reads besides its installation: the variable that moves it, and its usual place.
_COMPANIONS = {
    "rustup": [("RUSTUP_HOME", "~/.rustup")],
    "volta": [("VOLTA_HOME", "~/.volta")],
    "asdf": [("", "~/.tool-versions")],
    "mise": [("MISE_CONFIG_DIR", "~/.config/mise"), ("", "~/.tool-versions")],
}


def home_folders() -> list[Path]:
    """HOME, and the account's home folder, which ssh and Java use whatever HOME says."""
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
    """The variables of a command in the sandbox. Only an agent gets the keys of model providers."""
    kept = {name: value for name, value in env.items() if is_agent or not _AGENTS_KEY.fullmatch(name)}
    for name in ("SSH_AUTH_SOCK", "GIT_CONFIG_GLOBAL", "NPM_CONFIG_CACHE"):
        kept.pop(name, None)
    maven = f"{env.get('MAVEN_OPTS', '')} -Dmaven.repo.local={caches / 'maven'}".lstrip()
    own = {"HOME": str(private_home()), "TMPDIR": "/tmp", "TMUX_TMPDIR": "/tmp", "MAVEN_OPTS": maven}
    return {**kept, **own, **package_stores_in(caches)}


def private_home() -> Path:
    """HOME in the sandbox: an empty folder at the real one's path, so that the tools shown there are found."""
    home = Path(os.path.expanduser("~"))
    return home if home.is_absolute() and home.is_dir() and home != home.parent else Path("/tmp")


def place_of(file: SignInFile) -> Path:
    return Path(os.environ.get(file.variable) or os.path.expanduser(file.usual_folder), file.name).absolute()


def sign_in_settings(path: Path, keys: Sequence[str]) -> bytes:
    """A CLI's settings with only these keys, and so without MCP servers' secrets, hooks and other projects' history."""
    data = path.read_bytes()
    if path.suffix == ".toml":
        return _toml_with(data, keys)
    settings = files.json_or_none(data)
    if not isinstance(settings, dict):
        return data  # it has comments, which the CLI can read
    return json.dumps({key: value for key, value in settings.items() if key in keys}).encode()


def _toml_with(data: bytes, tables: Sequence[str]) -> bytes:
    """Keeps these tables, and what stands above the first table. Python 3.9 has no parser, so this goes by lines."""
    kept, is_wanted = [], True
    for line in data.splitlines(keepends=True):
        if table := _TOML_TABLE.match(line.decode("utf-8-sig", "replace")):
            is_wanted = table[1] in tables
        if is_wanted:
            kept.append(line)
    return b"".join(kept)


def tool_paths(program_folders: Iterable[Path], is_hidden: Callable[[Path], bool]) -> list[Path]:
    """Returns these folders, what their links lead to, and the installation around each."""
    unread, read, found = list(program_folders), set[Path](), list[Path]()
    while unread:
        folder = unread.pop()
        if folder in read or not os.path.isdir(folder):
            continue
        read.add(folder)
        found += [folder, *_installation(folder), *_companions(folder)]
        for program in filter(is_hidden, _linked_programs(folder)):
            if program.parent.name == "bin":
                unread.append(program.parent)
            else:
                found += [program, *_package_folder(program)]
    return sorted(set(found))


def _linked_programs(folder: Path) -> Iterator[Path]:
    """Follows each link that ends at a program, step by step. A link to any other file must not reveal that."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and os.path.isfile(entry) and os.access(entry, os.X_OK):
                path = entry.path
                for _ in range(_MOST_LINKS):
                    if not os.path.islink(path):
                        break
                    path = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(path)), os.readlink(path)))
                    yield Path(path)


def _installation(folder: Path) -> list[Path]:
    """What belongs to a folder of programs. A parent without libraries, such as ~/.cargo, may hold credentials."""
    prefix = folder.parent
    if packages := _package_folder(folder):
        return packages
    if folder.name == "shims":
        return [prefix]
    libraries = [prefix / name for name in ("lib", "lib64", "libexec") if os.path.isdir(prefix / name)]
    if folder.name not in ("bin", "sbin") or not libraries:
        return []
    is_used_for_more = prefix.name == ".local" or prefix == Path(os.path.expanduser("~"))
    return libraries if is_used_for_more else [prefix]


def _package_folder(path: Path) -> list[Path]:
    return [folder for folder in path.parents if folder.name == "node_modules"][-1:]


def _companions(folder: Path) -> Iterator[Path]:
    for program, places in _COMPANIONS.items():
        if os.path.exists(folder / program):
            yield from (Path(os.environ.get(variable) or os.path.expanduser(usual)) for variable, usual in places)
