"""--max-cost with several runs in flight."""

from harness import checked, together, wait_for

NOTE = 'echo "$RALPH_BUDGET_USD" > "$OUT/share-$T-$A"'


def costing(dollars):
    return f"""finish '"usage": {{"cost_usd": {dollars}}}'"""


def shares(project):
    return {path.name.removeprefix("share-"): float(path.read_text()) for path in project.out.glob("share-*")}


def test_runs_that_start_together_share_it_equally(project):
    project.prd(*map(checked, (1, 2, 3)))
    project.agent(f"{NOTE}; {together(3)}; {costing(1)}")
    project.ralph("run", "--parallel", 4, "--max-cost", 6)
    assert list(shares(project).values()) == [2, 2, 2]


def test_runs_that_use_up_their_shares_never_pass_it_together(project):
    project.prd(*map(checked, range(1, 7)))
    project.agent(f"""{NOTE}; finish '"usage": {{"cost_usd": '$RALPH_BUDGET_USD'}}'""")
    view = project.json("run", "--parallel", 3, "--max-cost", 3, status=4)
    assert (view["stop_reason"], view["usage"]["cost_usd"], len(project.runs)) == ("max_cost", 3, 3)


def test_a_run_that_its_share_cuts_short_goes_on_with_what_the_others_left(project):
    project.prd(checked(1), checked(2))
    cut_short = """reply '{"usage": {"cost_usd": 2}}'; echo 'Reached maximum budget' >&2; exit 1"""
    project.agent(f"{NOTE}; {together(2)}; [ $T$A = US-11 ] && {{ {cut_short}; }}; {costing(0.5)}")
    view = project.json("run", "--parallel", 2, "--max-cost", 4, "--max-retries", 0)
    assert (view["status"], shares(project)) == ("completed", {"US-1-1": 2, "US-2-1": 2, "US-1-2": 1.5})


def test_a_stop_ends_the_wait_for_a_share(project):
    project.prd(*map(checked, (1, 2, 3)))
    with project.during_a_run("--parallel", 3, "--max-cost", 0.015, status=4):
        wait_for(lambda: sum("a share" in slot["doing"] for slot in project.json("status")["slots"]) == 2)
        project.ralph("stop")
    assert len(project.runs) == 1
