// Loaded into every node of a check. It gives Jest and Vitest one more reporter, and selects test files.
const path = require("path");

const program = process.argv[1] || "";
const wanted = require("./only.json").map((file) => path.basename(file));
const has = (option) => process.argv.some((word) => word === option || word.startsWith(`${option}=`));

function addOptions(...words) {
  const end = process.argv.includes("--") ? process.argv.indexOf("--") : process.argv.length;
  process.argv.splice(end, 0, ...words);
}

// A test runner that a test starts is not the suite.
if (!process.env.RALPH_INSIDE_TESTS) {
  if (/[\\/](jest(\.js)?|react-scripts[\\/]scripts[\\/]test\.js)$/.test(program)) {
    process.env.RALPH_INSIDE_TESTS = "1";
    addOptions(...(has("--reporters") ? [] : ["--reporters=default"]), `--reporters=${path.join(__dirname, "jest.cjs")}`);
    process.argv.splice(2, 0, ...wanted.map((name) => name.replace(/[^\w]/g, ".")));
  } else if (/[\\/]vitest(\.m?js)?$/.test(program)) {
    process.env.RALPH_INSIDE_TESTS = "1";
    addOptions(...(has("--reporter") ? [] : ["--reporter=default"]), `--reporter=${path.join(__dirname, "vitest.mjs")}`);
    addOptions(...wanted.map((name) => name.replace(/^-+/, "")));
  } else if (process.env.NODE_TEST_CONTEXT) {
    // `node --test` starts a node for each test file.
    if (wanted.length && !wanted.includes(path.basename(program))) process.exit(0);
    process.env.RALPH_INSIDE_TESTS = "1";
  }
}
