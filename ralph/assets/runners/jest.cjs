// Loaded into every node of a check. In Jest, it names itself as one more reporter.
const fs = require("fs");
const path = require("path");

const isJest = /[\\/](jest(\.js)?|react-scripts[\\/]scripts[\\/]test\.js)$/.test(process.argv[1] || "");
// A Jest that a test starts is not the suite.
if (isJest && !process.env.RALPH_INSIDE_TESTS) {
  process.env.RALPH_INSIDE_TESTS = "1";
  const usual = process.argv.some((word) => word.startsWith("--reporters")) ? [] : ["--reporters=default"];
  const end = process.argv.includes("--") ? process.argv.indexOf("--") : process.argv.length;
  process.argv.splice(end, 0, ...usual, `--reporters=${__filename}`);
  const wanted = require("./only.json").map((file) => path.basename(file).replace(/[^\w]/g, "."));
  process.argv.splice(2, 0, ...wanted);
}

const OUTCOMES = { passed: "passed", failed: "failed" };

module.exports = class Reporter {
  write(rows) {
    const lines = rows.map((row) => JSON.stringify(row) + "\n");
    fs.appendFileSync(path.join(__dirname, `jest-${process.pid}.jsonl`), lines.join(""));
  }

  onTestResult(_, { testFilePath, testResults, testExecError, failureMessage }) {
    const rows = testResults.map((test) => [
      testFilePath,
      [...test.ancestorTitles, test.title].join(" > "),
      OUTCOMES[test.status] || "skipped",
      test.failureMessages.join("\n").slice(0, 600),
    ]);
    if (testExecError) rows.push([testFilePath, "", "failed", String(failureMessage).slice(0, 600)]);
    this.write(rows);
  }

  onRunComplete() {
    this.write([]); // so that a run without tests leaves a report too
  }
};
