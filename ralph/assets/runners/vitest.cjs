// Loaded into every node of a check. In Vitest, it asks for a JUnit report as well.
const fs = require("fs");
const path = require("path");

const isVitest = /[\\/]vitest(\.m?js)?$/.test(process.argv[1] || "");
const has = (option) => process.argv.some((word) => word === option || word.startsWith(`${option}=`));
// A Vitest that a test starts is not the suite. And a plain --outputFile cannot stand beside ours.
if (isVitest && !process.env.RALPH_INSIDE_TESTS && !has("--outputFile") && !has("--outputFile.junit")) {
  process.env.RALPH_INSIDE_TESTS = "1";
  const report = path.join(__dirname, `vitest-${process.pid}`);
  fs.writeFileSync(`${report}.folder`, process.cwd());
  const usual = has("--reporter") ? [] : ["--reporter=default"];
  const wanted = require("./only.json").map((file) => path.basename(file).replace(/^-+/, ""));
  const end = process.argv.includes("--") ? process.argv.indexOf("--") : process.argv.length;
  process.argv.splice(end, 0, ...usual, "--reporter=junit", `--outputFile.junit=${report}.xml`, ...wanted);
}
