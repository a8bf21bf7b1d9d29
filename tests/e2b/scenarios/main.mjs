// Runs the scenario that the argument names, on the JavaScript SDKs beside this file.
import assert from "node:assert/strict";
import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { Sandbox, Template, TimeoutError } from "e2b";

const scenarios = {
  async sandboxes() {
    const box = await Sandbox.create("seed", { envs: { WORD: "hello" }, metadata: { by: "node" } });
    await box.files.write("a/note.txt", "from a file");
    assert.equal((await box.commands.run("echo $WORD $(cat a/note.txt)")).stdout, "hello from a file\n");
    await assert.rejects(box.commands.run("sleep 100", { timeoutMs: 1000 }), TimeoutError);
    assert.equal(await (await fetch(await box.downloadUrl("a/note.txt"))).text(), "from a file");

    let heard;
    const change = new Promise((resolve) => (heard = resolve));
    const watch = await box.files.watchDir("a", heard);
    await box.files.remove("a/note.txt");
    assert.deepEqual([(await change).name, (await change).type], ["note.txt", "remove"]);
    await watch.stop();

    await box.pause();
    const [listed] = await Sandbox.list({ query: { metadata: { by: "node" } } }).nextItems();
    assert.deepEqual([listed.sandboxId, listed.state], [box.sandboxId, "paused"]);
    const [fork] = await (await Sandbox.connect(box.sandboxId)).fork();
    assert.equal(await fork.files.exists("a"), true);
    await box.kill();
    assert.equal(await box.isRunning(), false);
  },

  async templates() {
    await Template.build(Template().fromTemplate("seed").runCmd("echo built > mark"), "by-node");
    assert.equal(await (await Sandbox.create("by-node")).files.read("mark"), "built\n");
  },

  async interpreter() {
    const box = await Interpreter.create();
    await box.runCode("x = 6");
    assert.equal((await box.runCode("x * 7")).text, "42");
    const context = await box.createCodeContext({ language: "javascript" });
    assert.deepEqual((await box.runCode("console.log(1)", { context })).logs.stdout, ["1\n"]);
    assert.equal((await box.runCode("[float('nan')]")).results[0].text, "[nan]");
  },
};

await scenarios[process.argv[2]]();
process.exit(0);
