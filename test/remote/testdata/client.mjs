// Drives Bulkhead with the MCP SDK's client, as an agent would. Usage: client.mjs stdio BINARY [ARG...], or client.mjs http URL.
// The server's policy must have `deploy` approved by a person.
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [kind, target, ...args] = process.argv.slice(2);
const transport = kind === "stdio"
  ? new StdioClientTransport({ command: target, args, env: process.env })
  : new StreamableHTTPClientTransport(new URL(target), { requestInit: { headers: { Authorization: `Bearer ${process.env.TOKEN}` } } });
const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
const answers = [false, true];
client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
  assert.match(params.message, /deploy/);
  return { action: "accept", content: { confirmed: answers.shift() } };
});
await client.connect(transport);

const call = async (name, input, options) => (await client.callTool({ name, arguments: input }, undefined, { timeout: 180_000, ...options })).structuredContent;
async function exec(command) {
  let result = await call("exec", { command, wait_ms: 50_000 });
  while (result.status === "running") {
    const next = await call("interact", { job_id: result.job_id, wait_ms: 50_000 });
    result = { ...next, stdout: result.stdout + next.stdout, stderr: result.stderr + next.stderr };
  }
  return result;
}

const { tools } = await client.listTools();
assert.deepEqual(tools.map((tool) => tool.name).sort(), ["changes", "exec", "interact", "list_jobs", "read_output", "sandbox_info", "undo"]);

// The project's tests fail, are mended, and pass.
const failing = await exec("make test");
assert.notEqual(failing.exit_code, 0);
assert.match(failing.stderr, /leap\(1900\)/);
assert.equal((await exec("sed -i 's/year % 4 == 0/& \\&\\& (year % 100 != 0 || year % 400 == 0)/' leap.c")).exit_code, 0);
const passing = await exec("make -B test");
assert.equal(passing.exit_code, 0, passing.stderr);
assert.match(passing.stdout, /4 passed/);
assert.ok(!passing.isolation.missing.includes("fs_write"));
assert.match(JSON.stringify(await call("changes", {})), /leap\.c/);
assert.match(JSON.stringify(await call("read_output", { job_id: passing.job_id, grep: "passed" })), /4 passed/);

const escaping = await exec("echo x > ../outside/escaped");
assert.notEqual(escaping.exit_code, 0);

const prompt = await call("exec", { command: "read -p 'name? ' name; echo hello $name", pty: true, until: "name\\? ", wait_ms: 50_000 });
const greeted = await call("interact", { job_id: prompt.job_id, input: "world", keys: ["Enter"], until: "hello world", wait_ms: 50_000 });
assert.match(greeted.screen, /hello world/);

assert.ok((await exec("touch declined; deploy")).code);
assert.equal((await exec("touch approved; deploy")).status, "exited");

// Progress arrives while a call waits, and cancelling the call ends its job.
const cancel = new AbortController();
await assert.rejects(call("exec", { command: "sleep 600", wait_ms: 50_000 }, { signal: cancel.signal, onprogress: () => cancel.abort() }));
for (let listed = ""; !listed.includes("cancelled"); await new Promise((resolve) => setTimeout(resolve, 50))) {
  listed = JSON.stringify(await call("list_jobs", { query: "sleep 600" }));
}

await transport.terminateSession?.();
await client.close();
console.log("done");
