"""A shared check that notes each tree that it accepts, to hold the branch's history against."""

# It passes unless the tree has a file named poison.
CHECK = """test ! -e poison && export GIT_INDEX_FILE="$OUT/index-$$" && git add -A &&
echo $(git ls-files --stage | grep -v -e prd.json -e progress.txt) >> "$OUT/accepted" """.replace("\n", " ").strip()


def listing(project, commit):
    rows = (row.split() for row in project.git("ls-tree", "-r", commit).splitlines())
    return " ".join(
        f"{mode} {name} 0 {path}" for mode, _, name, path in rows if path not in ("prd.json", "progress.txt")
    )


def assert_all_were_accepted(project):
    """Each tip that Ralph gave the branch. For work in slots, where a check sees nothing but that tree."""
    accepted = (project.out / "accepted").read_text().splitlines()
    moves = [line.split(" ", 1) for line in project.git("log", "-g", "--format=%H %gs", "ralph/work").splitlines()]
    landings = [commit for commit, reason in moves if reason.startswith("ralph: ") and reason != "ralph: update"]
    assert landings
    assert [commit for commit in landings if listing(project, commit) not in accepted] == []
    return landings
