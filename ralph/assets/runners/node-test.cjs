// A reporter for `node --test`.
const fs = require("fs");
const path = require("path");

// What a test starts in turn is not the suite.
const isInsideTests = Boolean(process.env.RALPH_INSIDE_TESTS);

module.exports = async function* report(events) {
  const rows = [];
  const parents = [];
  for await (const { type, data } of events) {
    if (type === "test:start") parents.splice(data.nesting, Infinity, data.name);
    if ((type !== "test:pass" && type !== "test:fail") || !data.file) continue;
    const file = data.file.startsWith("file:") ? require("url").fileURLToPath(data.file) : data.file;
    const error = data.details.error;
    const isFile = path.resolve(data.name) === file;
    // A file or a suite counts only where it fails for a reason of its own.
    const failsByItself = error && error.failureType !== "subtestsFailed";
    if ((isFile || data.details.type === "suite") && !failsByItself) continue;
    const name = isFile ? "" : [...parents.slice(0, data.nesting), data.name].join(" > ");
    const outcome = data.skip || data.todo ? "skipped" : type === "test:pass" ? "passed" : "failed";
    const detail = error ? String((error.cause && error.cause.stack) || error.message).slice(0, 600) : "";
    rows.push(JSON.stringify([file, name, outcome, detail]) + "\n");
  }
  if (!isInsideTests) fs.appendFileSync(path.join(__dirname, `node-${process.pid}.jsonl`), rows.join(""));
};
