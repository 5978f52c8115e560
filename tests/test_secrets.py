"""Values from .env and the environment stay out of commits and pull requests, and ordinary values fail no work."""

import json
import os
from pathlib import Path

import pytest
from harness import checked

from ralph.git.repository import find_repository
from ralph.workspace.secrets import find_secrets, masked

KEY, TOKEN = "madeup0123456789abcdef", 'madeup"To-ken\\9'


@pytest.mark.parametrize(
    ("text", "secrets"),
    [
        (f"\ufeffexport ANY = '{KEY}' # live\r\nDB_PASSWORD=hunter2!x # mine\r\n", [KEY, "hunter2!x"]),
        ('passphrase="correct horse battery staple"', ["correct horse battery staple"]),
        ("DATABASE_URL=postgres://app:Tr0ub4dor@db/app", ["Tr0ub4dor"]),
        (f'PRIVATE_KEY="-----BEGIN KEY-----\n{KEY}\n-----END KEY-----"', [KEY]),
        (f'PRIVATE_KEY="-----BEGIN KEY-----\\n{KEY}\\n-----END KEY-----"', [KEY]),
        ("DEBUG=true\nHOST=localhost\nMODE=development\nPORT=5432\nMODEL=claude-sonnet-4-20250514\nKEY=", []),
        ("DATABASE_URL=postgres://postgres:postgres@localhost:5432/app\nTOKEN_URL=https://example.com/oauth2", []),
        ("API_KEY=your-api-key-here\nPASSWORD=password123\nSORT_KEY=created_at\nTOKEN=${OTHER_TOKEN}", []),
        (f"NEXT_PUBLIC_KEY={KEY}\nMAX_TOKENS=10000000\nTLS_KEY=./certs/server1.pem", []),
        ("DB_PASSWORD_PROD=Tr0ub4dor&3x\nDB_PW=sunshineflower", ["Tr0ub4dor&3x", "sunshineflower"]),
        (
            "CONN=Server=h;User Id=sa;Password=Str0ng!Pass;\nURL=redis://:Ab3/dEf9+xyz@h",
            ["Str0ng!Pass", "Ab3/dEf9+xyz"],
        ),
        ("URL=postgres://u:p%40ssW0rd44@h/db", ["p%40ssW0rd44", "p@ssW0rd44"]),
        ("URL=db://u:First-pass1@h/db?user=a@b,db://u:Second@pass2@h", ["First-pass1", "Second@pass2"]),
        ("PASSWORD=DevastatingPiano42\nA_PASSWORD=horse-devil-staple", ["DevastatingPiano42", "horse-devil-staple"]),
        ("PROXY_BYPASS=localhost,127.0.0.1\nA_SECRET=development\nB_SECRET=ChangeMe123\nTOKEN=xxxxxxxxxxxxxxx", []),
        ("A_KEY=Tabbed-666x\t# c\nB_KEY=Hash-101x#c", ["Tabbed-666x", "Hash-101x#c", "Hash-101x"]),
        (f"spring.db.password=Dotted-1x\nPASSWORD: Colon-22x\n# OLD_KEY={KEY}", ["Dotted-1x", "Colon-22x", KEY]),
        (f"\ufeffAPI_KEY={KEY}\r\n".encode("utf-16-le"), [KEY]),
        (
            "SORT_KEY=createdAt\nCACHE_KEY=user-profile-cache\nBUCKET=mycompanyassets2024\nURL=db://a:mysecretpassword@h",
            [],
        ),
    ],
)
def test_what_is_a_secret(tmp_path, monkeypatch, text, secrets):
    monkeypatch.setattr(os, "environ", {"PATH": os.defpath, "GIT_SHA": "0a" * 20, "GIT_AUTHOR_NAME": "Some Body"})
    (tmp_path / ".env.local").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert list(find_secrets(tmp_path, None)) == secrets


@pytest.mark.parametrize(
    "path, is_the_users",
    [
        ("config/.env", True),
        ("private/deploy/prod/.env", True),
        ("private/deploy/prod.env", True),
        ("private/web/node_modules/sample/.env", False),
        (".ralph-cache/jobs/one/artifacts/.env", False),
    ],
)
def test_a_folder_without_tracked_files_may_have_secrets(project, path, is_the_users):
    project.write(".gitignore", ".env\nprivate/\n")
    project.commit()
    project.write(".ralph-cache/current-job.txt", "one\n")
    project.write(path, f"API_KEY={KEY}\n")
    checkout = Path(project.env["CHECKOUT"])
    assert (KEY in find_secrets(checkout, find_repository(checkout))) == is_the_users


def test_a_tracked_file_has_secrets_once_the_user_fills_it_in(project):
    project.write("web/.env", f"API_KEY={TOKEN}\n")
    project.commit()
    project.write("web/.env", f"API_KEY={TOKEN}\nOTHER_KEY={KEY}\n")
    checkout = Path(project.env["CHECKOUT"])
    assert {KEY, TOKEN}.intersection(find_secrets(checkout, find_repository(checkout))) == {KEY}


def test_a_value_is_masked_as_json_spells_it_too():
    assert json.loads(masked(json.dumps([f"a {TOKEN}"]), {TOKEN: "TOKEN"})) == ["a $TOKEN"]


@pytest.mark.parametrize("mode", [(), ("--in-place",)])
def test_no_text_publishes_a_secret(project, mode):
    project.write(".gitignore", ".env\n")
    project.write("web/index.html", "")
    project.prd(checked(1))
    project.write("web/.env", f"API_KEY={KEY}\n")
    project.env["DEPLOY_TOKEN"] = TOKEN
    said = f"Tried {KEY} and {TOKEN}."
    project.write(project.out / "answer", {"status": "completed", "summary": said, "learnings": [said]})
    project.write(
        project.out / "prd.json", {**json.loads(project.read("prd.json")), "userStories": [checked(1, notes=said)]}
    )
    project.agent(
        f'work; echo {KEY} >> progress.txt; cat "$OUT/prd.json" > prd.json; cat "$OUT/answer" > "$RALPH_OUTPUT_PATH"'
    )
    project.git("init", "-q", "--bare", str(project.top / "remote.git"))
    project.git("remote", "add", "origin", str(project.top / "remote.git"))
    project.ralph("run", *mode, "--validate-cmd", f"true {KEY}")
    project.ralph("pr")
    texts = [
        project.git("log", "-1", "--format=%B"),
        project.git("show", "HEAD:progress.txt"),
        project.git("show", "HEAD:prd.json"),
    ]
    body = (project.job / "pull-request.md").read_text().replace("\\", "")
    assert ["Tried $API_KEY and $DEPLOY_TOKEN." in text for text in (*texts, body)] == [True] * 4
    assert "madeup" not in project.git("log", "-p") + body


def test_work_that_adds_a_secret_goes_again_and_known_values_pass(project):
    project.write(".gitignore", "*.env*\n")
    project.write("compose.yml", "password: Committed-1\n")
    project.prd(checked(1))
    project.write(".env.example", f"API_KEY={KEY}\n")
    project.write("prod.env", f"API_KEY={KEY}\nA_KEY=Committed-1\nMODE=development\n")
    project.agent(
        f"rm -f cache-*; echo Committed-1 development > config; [ $A = 2 ] || echo {KEY} >> config 2> cache-{KEY}; finish"
    )
    done = project.ralph("run")
    assert project.runs == ["work US-1 1", "work US-1 2"]
    assert "config: it has the secret value of API_KEY" in done.stdout + done.stderr
    assert "cache-$API_KEY: it has" in done.stdout + done.stderr
    assert KEY not in done.stdout + done.stderr + project.summary + project.git("log", "-p")


def test_the_page_and_the_diff_of_rejected_work_hide_the_secret(project):
    project.write(".gitignore", ".env\n")
    project.prd(checked(1))
    project.write(".env", "DB_PASSWORD='madeup<&>42'\n")
    project.agent("cp .env settings; finish")
    project.ralph("run", "--max-retries", 0, "--validate-cmd", "cat .env", status=1)
    project.ralph("result", "--html", project.out / "report.html")
    shown = [project.ralph("result", "US-1", *flag).stdout for flag in ([], ["--json"])]
    for text in (*shown, (project.out / "report.html").read_text()):
        assert ("$DB_PASSWORD" in text, "madeup" in text) == (True, False)
