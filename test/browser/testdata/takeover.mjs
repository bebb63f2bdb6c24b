// A person types a password into an agent's terminal.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { auditRecords, disconnected, doubleClick, jobsGoBy, openJob, rig, says, shown } from "./rig.mjs";

await rig({}, async ({ url, open, call, exec }) => {
  const prompt = await exec(`read -s -p 'Password: ' word; echo; echo "\${#word} letters"; read more`, { pty: true });
  const { job_id } = prompt;
  const agentIsRefused = async () => {
    for (const attempt of [{ input: "guess\n" }, { signal: "interrupt" }, { signal: "terminate" }, { cols: 50, rows: 10 }]) {
      assert.equal((await call("interact", { job_id, wait_ms: 0, ...attempt })).code, "taken_over", JSON.stringify(attempt));
    }
  };

  // The model's link can only watch.
  const watcher = await open(prompt.viewer_url);
  await shown(watcher, "Password:");
  assert.equal(await watcher.locator("#take").isVisible(), false);

  const page = await open(url);
  await openJob(page, prompt);
  await doubleClick(page, page.locator("#take"), () => says(page, "#typing", "You have the keyboard"));
  await says(watcher, "#typing", "A person has taken over");
  await page.keyboard.type("dum");
  await agentIsRefused();

  // Neither newer jobs, a lost connection, another page nor a reload hands it back.
  await jobsGoBy(page);
  await page.keyboard.type("my");
  await jobsGoBy(page);
  await disconnected(page, async () => {
    await says(page, "#typing", "The terminal is still yours");
    await agentIsRefused();
  });
  await openJob(page, await exec("true"));
  await page.getByRole("link", { name: "You have a terminal" }).click();
  await says(page, "#command", "Password");
  await page.reload();
  await says(page, "#typing", "You have the keyboard");
  await agentIsRefused();
  await page.keyboard.type("word\n");
  await shown(watcher, "9 letters");

  // Handing back wakes the agent. A wait that had only run out would not say that the job wants input.
  const waiting = call("interact", { job_id, wait_ms: 50_000 });
  await jobsGoBy(page);
  await page.keyboard.press("Control+]");
  const woken = await waiting;
  assert.equal(woken.waiting_for_input, true);
  assert.match(JSON.stringify(woken), /has handed it back/);
  assert.match(JSON.stringify(woken), /9 letters/);
  await says(page, "#typing", "The agent has this terminal");
  const result = await call("interact", { job_id, input: "\n", wait_ms: 50_000 });
  assert.equal(result.exit_code, 0);

  // The answer is kept nowhere.
  assert.doesNotMatch(JSON.stringify([woken, result]), /dummyword/);
  const inputs = auditRecords().filter((record) => record.kind === "input");
  assert.ok(inputs.some((record) => record.hidden));
  assert.doesNotMatch(inputs.map((record) => record.input).join(""), /dummy/);
  assert.equal(inputs.filter((record) => record.reason === "took over the terminal").length, 1);
  assert.equal(spawnSync("grep", ["-r", "dummyword", process.env.HOME]).status, 1);

  // The agent can still kill a terminal that a person has.
  const stuck = await exec("read -s word", { pty: true });
  await openJob(page, stuck);
  await page.click("#take");
  await says(page, "#typing", "You have the keyboard");
  assert.equal((await call("interact", { job_id: stuck.job_id, signal: "kill", wait_ms: 50_000 })).status, "exited");
  await page.locator("#reminder").waitFor({ state: "hidden" });
});
