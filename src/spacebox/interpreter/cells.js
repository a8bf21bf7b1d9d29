// Runs the cells that node_kernel.py sends, as a REPL does: with top-level await, and the last value as result.
"use strict";
const { createRequire } = require("node:module");
const fs = require("node:fs");
const inspector = require("node:inspector");
const net = require("node:net");
const path = require("node:path");
const readline = require("node:readline");
const util = require("node:util");
const vm = require("node:vm");
const ts = require("/usr/share/nodejs/typescript");

const [dialect, fd] = process.argv.slice(2);
const link = new net.Socket({ fd: Number(fd) });
const session = new inspector.Session();
session.connect();
// So that all output is in its pipe before the outcome is sent.
for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true);

let lent = {};
let finish = () => {};
const assign = (variables) => {
  for (const [name, value] of Object.entries(variables)) {
    if (value === null) delete process.env[name];
    else process.env[name] = value;
  }
};
// V8's generator cannot be seeded again, and `crypto` has a state that is copied too.
function reseed() {
  const words = new Uint32Array(2048);
  let used = words.length;
  Math.random = function random() {
    if (used === words.length) {
      const source = fs.openSync("/dev/urandom");
      fs.readSync(source, words);
      fs.closeSync(source);
      used = 0;
    }
    return ((words[used++] >>> 5) * 2 ** 26 + (words[used++] >>> 6)) / 2 ** 53;
  };
}
const own = {
  reseed,
  assign: (text) => assign(JSON.parse(text)),
  lend(text) {
    lent = Object.fromEntries(Object.keys(JSON.parse(text)).map((name) => [name, process.env[name] ?? null]));
    own.assign(text);
  },
  takeBack: () => assign(lent),
  load: (name) => loader()(name),
};
Object.defineProperty(globalThis, "__spacebox", { value: own });

const here = () => path.join(process.cwd(), "cell.js");
const loader = () =>
  vm.runInThisContext("(name) => import(name)", {
    filename: here(),
    importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER,
  });
globalThis.require = createRequire(here());
process.removeAllListeners("warning");

// A script cannot import or export, so those become declarations, which also outlast the cell.
function declarationOf(node, source) {
  const loaded = `await __spacebox.load(${node.moduleSpecifier.getText(source)})`;
  const { name, namedBindings: bindings, isTypeOnly } = node.importClause ?? {};
  if (isTypeOnly) return "";
  const names = (bindings?.elements ?? []).map(
    (each) => `${(each.propertyName ?? each.name).getText(source)}: ${each.name.text}`,
  );
  if (name) names.push(`default: ${name.text}`);
  return `var {${names}} = ${loaded};` + (bindings?.name ? ` var ${bindings.name.text} = ${loaded};` : "");
}

function withoutModuleSyntax(code) {
  const source = ts.createSourceFile(dialect === "typescript" ? "cell.ts" : "cell.js", code, ts.ScriptTarget.Latest);
  const edits = [];
  (function visit(node) {
    if (ts.isImportDeclaration(node)) return void edits.push([node, declarationOf(node, source)]);
    if (ts.isExportDeclaration(node)) return void edits.push([node, ""]);
    if (node.kind === ts.SyntaxKind.ExportKeyword) edits.push([node, ""]);
    if (node.kind === ts.SyntaxKind.ImportKeyword) edits.push([node, "__spacebox.load"]);
    if (!ts.isModuleDeclaration(node)) ts.forEachChild(node, visit);
  })(source);
  return edits.reduceRight((text, [node, by]) => text.slice(0, node.getStart(source)) + by + text.slice(node.end), code);
}

function asScript(code) {
  code = withoutModuleSyntax(code);
  if (dialect !== "typescript") return code;
  const options = { compilerOptions: { target: "ES2022", module: "ESNext" }, reportDiagnostics: true };
  const { outputText, diagnostics } = ts.transpileModule(code, options);
  if (diagnostics.length) throw new SyntaxError(ts.flattenDiagnosticMessageText(diagnostics[0].messageText, "\n"));
  return outputText;
}

function failure(error) {
  if (!util.types.isNativeError(error)) return { ename: "Error", evalue: util.format("%s", error), traceback: [] };
  const traceback = String(error.stack).split("\n").filter((line) => !/node:|cells\.js/.test(line));
  return { ename: error.name, evalue: error.message, traceback };
}

function result(value) {
  if (value === undefined) return {};
  const bundle = { "text/plain": util.inspect(value, { maxArrayLength: null, maxStringLength: null }) };
  try {
    if (Array.isArray(value) || value?.constructor === Object) bundle["application/json"] = JSON.parse(JSON.stringify(value));
  } catch {
    // It has its text alone.
  }
  return bundle;
}

function valueOf({ objectId, unserializableValue, value }) {
  if (unserializableValue) return vm.runInThisContext(unserializableValue);
  if (!objectId) return value;
  session.post("Runtime.callFunctionOn", { objectId, functionDeclaration: "function () { __spacebox.value = this }" });
  return own.value;
}

const interrupted = { ename: "KeyboardInterrupt", evalue: "", traceback: [] };

function run(code) {
  let ended = false;
  const end = (outcome) => {
    if (!ended) link.write(JSON.stringify(outcome) + "\n");
    ended = true;
  };
  finish = end;
  try {
    const expression = asScript(code);
    own.evaluate = () =>
      session.post("Runtime.evaluate", { expression, replMode: true, objectGroup: "cell" }, (fault, reply) => {
        if (fault) return end(interrupted);
        const value = valueOf(reply.exceptionDetails?.exception ?? reply.result);
        session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
        if (reply.exceptionDetails) end(failure(value));
        else Promise.resolve(value).then((each) => end(result(each))).catch((error) => end(failure(error)));
      });
    vm.runInThisContext("__spacebox.evaluate()", { breakOnSigint: true });
  } catch (error) {
    end(error.code === "ERR_SCRIPT_EXECUTION_INTERRUPTED" ? interrupted : failure(error));
  }
}

process.on("SIGINT", () => finish(interrupted));
for (const event of ["uncaughtException", "unhandledRejection"]) process.on(event, (error) => console.error(error));
readline.createInterface({ input: link }).on("line", (line) => run(JSON.parse(line))).on("close", () => process.exit());
