// A reporter for Vitest. It writes a file of its own, whatever the project's outputFile says.
import fs from "node:fs";

const OUTCOMES = { pass: "passed", fail: "failed" };

function* rowsOf(task, file, names) {
  const errors = task.result?.errors || [];
  const detail = errors.map((error) => error.stack || error.message).join("\n").slice(0, 600);
  // A file or a suite counts only where it fails for a reason of its own.
  if (!task.tasks) yield [file, names.join(" > "), OUTCOMES[task.result?.state] || "skipped", detail];
  else if (errors.length) yield [file, names.join(" > "), "failed", detail];
  for (const inner of task.tasks || []) yield* rowsOf(inner, file, [...names, inner.name]);
}

export default class Reporter {
  // From Vitest 3 on.
  onTestRunEnd(modules) {
    this.onFinished(modules.map((module) => module.task));
  }

  onFinished(files = []) {
    const rows = files.flatMap((file) => [...rowsOf(file, file.filepath, [])]);
    const lines = rows.map((row) => JSON.stringify(row) + "\n");
    fs.writeFileSync(new URL(`vitest-${process.pid}.jsonl`, import.meta.url), lines.join(""));
  }
}
