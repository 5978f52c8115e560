// A reporter for Jest.
const fs = require("fs");
const path = require("path");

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
