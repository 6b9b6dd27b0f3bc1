// Writes once.cjs and its types from once.mjs. The package serves that one file to both `import` and `require`,
// so that a program which uses both has one NoEffect class.
import { readFileSync, writeFileSync } from "node:fs";

const file = (name) => new URL(name, import.meta.url);
const notice = (source) => `// Made from ${source} by \`npm run build\`. Do not edit it.\n`;
const source = readFileSync(file("once.mjs"), "utf8");
const classes = [...source.matchAll(/^export class (\w+)/gm)].map(([, name]) => name);
const body = source
  .replace(/^import (.+) from (.+);$/gm, (_line, names, module) => `const ${names.replace(" as ", ": ")} = require(${module});`)
  .replace(/^export /gm, "");
writeFileSync(file("once.cjs"), `${notice("once.mjs")}"use strict";\n${body}\nmodule.exports = { ${classes.join(", ")} };\n`);
writeFileSync(file("once.d.cts"), notice("once.d.mts") + readFileSync(file("once.d.mts"), "utf8"));
