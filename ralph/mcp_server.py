"""The MCP server: thin tools over the core. The only module that imports the SDK."""

import functools
import inspect
import time
from typing import Annotated, Any, Callable, Optional, Union

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

from .commands import rework, run_job, show_status, show_work, steer
from .commands.location import Location
from .commands.start_job import start
from .errors import RalphError, refused_by
from .report import views
from .report.views import View
from .state.settings import DEFINES_THE_WORK, SETTINGS, Call, convert, convert_all
from .system.install import VERSION
from .text import one_line

MOST_TASKS = 50
MOST_WAIT_SECONDS = 50  # some clients give up on a call after 60
_MOST_CHARACTERS = 20_000

_INSTRUCTIONS = """Ralph works through a PRD or spec with a coding agent, one task at a time, runs the project's checks
itself, and commits what passes. The cycle: start_job registers the job; resume_job starts it in the background;
poll get_status while next_action is "wait"; then read get_result. If next_action is "unblock", read the reasons,
answer with add_note or use skip_task, and call resume_job again. To review, read get_diff, and use redo_task or
revert_task. Jobs outlive this server."""

_RENAMED = {
    "tasks": "tasks_file",
    "input": "input_documents",
    "validate_cmd": "validation_commands",
    "max_retries": "max_retries_per_task",
}
_TYPES: dict[str, Any] = {
    "list": list[str],
    "switch": bool,
    "optional": Union[bool, str],
    "count": int,
    "positive": int,
    "amount": float,
    "duration": Union[float, str],
}


class Criterion(BaseModel):
    text: str
    shown_by: list[str] = Field(description="the tests and checks that show it; empty if none does")


class TaskRow(BaseModel):
    id: str
    title: str
    phase_id: str
    status: str
    verified: bool
    proved: bool
    criteria: list[Criterion]
    flags: list[str]
    reason: Optional[str]
    commit: Optional[str]


class Usage(BaseModel):
    cost_usd: Optional[float]
    input_tokens: Optional[int]
    output_tokens: Optional[int]


class ModelUsage(Usage):
    model: str


class SlotRow(BaseModel):
    slot: int
    task_id: str
    doing: str


class Status(BaseModel):
    job_id: str
    title: str
    status: str = Field(description="draft, planned, running, blocked, completed, failed or cancelled")
    agent: str
    workspace_path: str
    state_directory_path: str
    current_phase_id: Optional[str]
    current_task_id: Optional[str]
    remaining_task_count: int
    last_run_id: Optional[str]
    next_action: str = Field(description="resume, wait, unblock or none")
    next_task_id: Optional[str]
    blocked_reason: Optional[str]
    stop_reason: Optional[str]
    last_validation_status: Optional[str]
    acceptance: str = Field(description="of the product against the request: pending, passed, gaps or not_run")
    retry_counts: dict[str, int]
    task_count: int
    task_counts: dict[str, int] = Field(description="of all tasks, by status")
    tasks: list[TaskRow] = Field(description=f"at most {MOST_TASKS}; those that need attention are kept")
    checks: list[str]
    branch: Optional[str]
    runner_alive: bool
    waiting_until: Optional[str]
    slots: list[SlotRow]
    queue: list[str] = Field(description="the tasks that wait to land, first to last")
    unchecked_commits: list[str] = Field(description="on the job's branch, and not made by Ralph")
    usage: Usage
    usage_by_model: list[ModelUsage]
    notices: list[str]


class Resumed(Status):
    job_status: str
    iterations: int


class Reverted(Status):
    dependents: list[str] = Field(description="the tasks that depend on it, which stay as they are")


class FileDiff(BaseModel):
    path: str
    added: int
    removed: int
    patch: str
    is_cut: bool
    has_landed: bool


class TaskDiff(BaseModel):
    task_id: str
    commits: list[str]
    file_count: int
    files: list[FileDiff] = Field(description=f"at most {MOST_TASKS}")
    commands: list[str] = Field(description="git commands that show all of it")


class Result(BaseModel):
    job_id: str
    status: str
    final_summary: str
    user_checks: str
    latest_run_record: Optional[dict[str, Any]]
    latest_agent_result: Optional[dict[str, Any]]
    latest_validation: Optional[dict[str, Any]]


class JobRow(BaseModel):
    job_id: str
    title: str
    status: str
    current: bool
    created_at: str
    task_count: Optional[int] = None
    remaining_task_count: Optional[int] = None


class Jobs(BaseModel):
    jobs: list[JobRow]


def _shortened(value: Any, limit: int) -> Any:
    """Cuts every text and list in a value, since clients cap the size of a reply."""
    if isinstance(value, dict):
        return {key: _shortened(item, limit) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, limit) for item in value[:MOST_TASKS]]
    if isinstance(value, str) and len(value) > limit:
        return f"{value[:limit]}\n[cut short; the job's folder has the rest]"
    return value


def _capped(data: dict[str, Any]) -> dict[str, Any]:
    """Fits a job's status into a reply. Of many tasks, those that need attention are kept."""
    tasks, urgency = data["tasks"], {"blocked": 0, "failed": 0, "running": 0, "partial": 1, "pending": 1}
    kept = {task["id"] for task in sorted(tasks, key=lambda task: urgency.get(task["status"], 2))[:MOST_TASKS]}
    statuses = [task["status"] for task in tasks]
    return {
        **_shortened(data, 4000),
        "task_count": len(tasks),
        "task_counts": {status: statuses.count(status) for status in set(statuses)},
        "tasks": [_shortened({**task, "title": one_line(task["title"])}, 600) for task in tasks if task["id"] in kept],
        "retry_counts": {name: count for name, count in data["retry_counts"].items() if name in kept},
    }


def _status(view: View) -> Status:
    return Status(**_capped(views.as_json(view)))


def start_job(location: Location, **options: Any) -> Status:
    """Register a job for Ralph, and make it the workspace's current job. No agent runs yet: call resume_job next.

    Give tasks_file (a prd.json or a Markdown task list), or input_documents (a spec, images or folders, which an
    agent splits into tasks), or only a title for a single task. validation_commands are what makes "done" verified.
    """
    return _status(start(location, None, convert_all(options)))


def resume_job(
    location: Location,
    max_iterations: Annotated[Optional[int], Field(description="stop after this many work runs")] = None,
    wait_seconds: Annotated[
        float, Field(description=f"how long to wait for the end, at most {MOST_WAIT_SECONDS}")
    ] = 20,
    max_time: Annotated[Union[float, str, None], Field(description="stop after this long, such as 30m")] = None,
    retry: Annotated[bool, Field(description="give failed tasks new attempts; a failed job needs it")] = False,
    plan_only: Annotated[bool, Field(description="stop once plan.md is ready to read")] = False,
    only: Annotated[Optional[list[str]], Field(description="work only these tasks, and what they depend on")] = None,
    **options: Any,
) -> Resumed:
    """Start or continue a job in a background runner, which outlives this server and may work for hours.

    Returns when the runner ends or wait_seconds are over. If status is then "running", poll get_status every minute
    or so instead of calling this again, and call get_result at the end. Blocked tasks get new attempts. Any job
    option given here replaces the stored one.
    """
    iterations = convert("count", max_iterations, "max_iterations")
    seconds = convert("duration", max_time, "max_time")
    deadline = time.monotonic() + min(convert("duration", wait_seconds, "wait_seconds"), MOST_WAIT_SECONDS)
    call = Call(iterations, seconds, plan_only, retry, only or ())
    view, so_far, _, notices = run_job.resume(location, convert_all(options), call, None)
    location, before = location._replace(job_id=view.job.id), run_job.attempts(view.job) - so_far
    while view.runner and time.monotonic() < deadline:
        time.sleep(0.1)
        view = show_status.status(location)
    return Resumed(**_capped(views.after_call(view, run_job.attempts(view.job) - before, notices)))


def get_status(location: Location) -> Status:
    """Where a job stands. Cheap, so poll it while next_action is "wait".

    "resume": call resume_job. "unblock": read blocked_reason and the tasks' reasons, answer with add_note or use
    skip_task, then call resume_job (with retry, if the job failed). "none": it is over; call get_result.
    """
    return _status(show_status.status(location))


def get_result(location: Location) -> Result:
    """The job's report: which tasks are verified, unverified, flagged or blocked, and what a person should check.

    Call it when the job is no longer running, and tell the user about unverified and flagged work.
    """
    data = show_status.result(location)
    return Result(
        **{key: _shortened(value, 2000 if "latest" in key else _MOST_CHARACTERS) for key, value in data.items()}
    )


def add_note(
    location: Location,
    text: Annotated[str, Field(description="guidance, or the answer to a blocked task's question")],
    task_id: Annotated[Optional[str], Field(description="only for this task")] = None,
) -> Status:
    """Put a note in every later prompt, also while the job runs.

    With the task_id of a blocked task it is the answer, and reopens it. Then call resume_job, unless runner_alive.
    """
    return _status(steer.note(location, text, task_id))


def skip_task(
    location: Location,
    task_id: Annotated[str, Field(description="the task")],
    done: Annotated[bool, Field(description="count it as done, on the user's word")] = False,
) -> Status:
    """Drop a task, or accept it as done. Either is reported as unverified, and frees the tasks that depend on it."""
    return _status(steer.skip(location, task_id, done))


def get_diff(location: Location, task_id: Annotated[str, Field(description="the task")]) -> TaskDiff:
    """What a task changed, file by file: its commits, and any work of it that has not landed. Long patches are cut."""
    data, _ = show_work.task_result(location, task_id, 2 * _MOST_CHARACTERS)
    return TaskDiff(
        **{**data, "task_id": data["id"], "file_count": len(data["files"]), "files": data["files"][:MOST_TASKS]}
    )


def redo_task(
    location: Location,
    task_id: Annotated[str, Field(description="the task")],
    text: Annotated[str, Field(description="what should be different")] = "",
) -> Status:
    """Send a task back with feedback, also in a completed job. Its commits stay, and the new work goes on top.

    Then call resume_job, unless runner_alive.
    """
    return _status(rework.redo(location, task_id, text))


def revert_task(location: Location, task_id: Annotated[str, Field(description="the task")]) -> Reverted:
    """Take a task's work out in a new commit, and leave it skipped. On a conflict nothing is changed.

    The job must not be running. Then call resume_job, which checks the branch without that work.
    """
    view, dependents = rework.revert(location, task_id)
    return Reverted(**_capped({**views.as_json(view), "dependents": dependents}))


def stop_job(location: Location) -> Status:
    """Pause a job: the runs in flight finish, and resume_job continues it later."""
    return _status(steer.stop(location))


def cancel_job(location: Location) -> Status:
    """End a job for good, and its processes at once. Its commits stay. To pause instead, use stop_job."""
    return _status(steer.cancel(location))


def list_jobs(location: Location) -> Jobs:
    """The jobs of a workspace or state folder, newest first."""
    return Jobs(**_shortened(show_status.list_jobs(location), 300))


def _argument(name: str, kind: Any, description: str, required: bool = False) -> inspect.Parameter:
    kind = kind if required else Optional[kind]
    annotation = Annotated[kind, Field(description=description)]
    default = inspect.Parameter.empty if required else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _job_options_of(function: Callable[..., Any]) -> list[str]:
    if function is resume_job:
        return [name for name in SETTINGS if name not in DEFINES_THE_WORK]
    return list(SETTINGS) if function is start_job else []


def _as_tool(function: Callable[..., Any]) -> Callable[..., Any]:
    """Spells out `location` and `**options` as arguments, and passes Ralph's error sentences on."""
    signature, options = inspect.signature(function), _job_options_of(function)
    own = list(signature.parameters.values())[1:]
    parameters = [
        _argument("workspace_path", str, "absolute path of the project's folder", required=function is start_job),
        _argument("state_dir", str, "where jobs are kept (WORKSPACE/.ralph-cache); enough alone to find a job"),
        *([] if function in (start_job, list_jobs) else [_argument("job_id", str, "the job (the current one)")]),
        *(parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own if parameter.name != "options"),
        *(_argument(_RENAMED.get(n, n), _TYPES.get(SETTINGS[n].kind, str), SETTINGS[n].help) for n in options),
    ]

    @functools.wraps(function, assigned=("__name__", "__doc__"))
    def tool(**arguments: Any) -> Any:
        location = Location(*(arguments.pop(name, None) for name in ("workspace_path", "state_dir", "job_id")))
        given = {name: arguments.pop(_RENAMED.get(name, name), None) for name in options}
        if not (location.workspace_path or location.state_dir):
            raise ToolError("Give workspace_path or state_dir, so that Ralph can find the job.")
        try:
            return function(location, **arguments, **given)
        except (RalphError, OSError) as error:
            refusal = refused_by(error) if isinstance(error, OSError) else error
            raise ToolError(f"{refusal} (code: {refusal.code})") from None

    vars(tool).pop("__wrapped__")
    vars(tool)["__signature__"] = signature.replace(parameters=parameters)
    return tool


class _Server(MCPServer[Any]):
    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        # The SDK ignores a misspelt argument, which here could mean a whole job without its checks.
        for tool in await self.list_tools():
            if tool.name == name and (unknown := sorted(set(arguments) - set(tool.input_schema["properties"]))):
                raise ToolError(f"{name} has no argument {', '.join(unknown)}; see its input schema.")
        return await super().call_tool(name, arguments, context)


def make_server() -> MCPServer[Any]:
    server = _Server("ralph", version=VERSION, instructions=_INSTRUCTIONS)
    tools: list[Callable[..., Any]] = [start_job, resume_job, get_status, get_result, list_jobs]
    tools += [get_diff, add_note, skip_task, redo_task, revert_task, stop_job, cancel_job]
    for function in tools:
        hints = ToolAnnotations(
            read_only_hint=function in (get_status, get_result, get_diff, list_jobs),
            destructive_hint=function in (resume_job, skip_task, revert_task, cancel_job),
            idempotent_hint=function not in (start_job, resume_job, add_note, redo_task),
            open_world_hint=function is resume_job,
        )
        title = function.__name__.replace("_", " ").capitalize()
        server.tool(title=title, description=inspect.getdoc(function), annotations=hints)(_as_tool(function))
    return server
