// The list of jobs, and stopping one.
import assert from "node:assert/strict";
import { buttonOf, disconnected, doubleClick, jobsGoBy, openJob, rig, says, screenText, shown, slowClick } from "./rig.mjs";

await rig({}, async ({ url, open, call, exec }) => {
  const reader = await exec("while read line; do echo \"got $line\"; done", { stdin: "" });
  const { job_id } = reader;
  const page = await open(url);

  // The pane stays on the job that it opened with.
  await says(page, "#command", /./);
  const first = await page.locator("#command").innerText();
  await jobsGoBy(page);
  assert.equal(await page.locator("#command").innerText(), first);

  // A click that lasts while jobs come and go opens the job on which it began.
  await slowClick(page, page.locator("#jobs a", { hasText: "while read" }), () => jobsGoBy(page));
  await says(page, "#command", "while read");
  await says(page, "#jobs-total", "more when the pointer leaves");
  await page.locator("#command").hover();
  await says(page, "#jobs-total", /^\d+ jobs/);

  // Output is live, and a lost connection neither drops nor repeats any.
  await call("interact", { job_id, input: "one\n" });
  await shown(page, "got one");
  await disconnected(page, () => call("interact", { job_id, input: "two\n" }));
  await shown(page, "got two");
  assert.deepEqual((await screenText(page)).match(/got \w+/g), ["got one", "got two"]);

  // Stop ends the job that is shown, though a newer one starts during the click, and the agent learns who did it.
  let newer;
  await page.locator("#stop").click({ trial: true });
  await slowClick(page, page.locator("#stop"), async () => {
    newer = await exec("sleep 600", { wait_ms: 0 });
    await says(page, "#jobs", "sleep 600");
  });
  const stopped = await call("interact", { job_id, wait_ms: 50_000 });
  assert.equal(stopped.reason, "killed");
  assert.match(JSON.stringify(stopped), /a person stopped/);
  assert.equal((await call("interact", { job_id: newer.job_id, wait_ms: 0 })).status, "running");

  // What a command leaves behind is shown as running, and can be stopped.
  const runaway = await exec("sleep 601 >/dev/null 2>&1 & echo $!");
  await openJob(page, runaway);
  await says(page, "#facts", "Still running in the background");
  await doubleClick(page, page.locator("#stop"), () => says(page, "#facts .tag", "Exit 0"));
  assert.notEqual((await exec("kill -0 " + runaway.stdout.trim())).exit_code, 0);
  assert.equal((await call("interact", { job_id: newer.job_id, wait_ms: 0 })).status, "running");

  // Markup stays text, in the command, the output, the log and the receipt.
  const markup = "<img src=x id=planted onerror=alert(1)>";
  await openJob(page, await exec(`echo '${markup}'; touch '/usr/${markup}'`));
  await shown(page, markup);
  await says(page, "#receipt", markup);
  await says(page, "#jobs", markup);
  await buttonOf(page, "Log").click();
  await says(page, ".log", markup);
  assert.equal(await page.locator("#planted").count(), 0);

  // History can be searched and walked with no mouse.
  await page.keyboard.press("/");
  await page.keyboard.type("sleep 60");
  await says(page, "#jobs-total", /^2 jobs/);
  await page.locator("#jobs a").first().focus();
  await page.keyboard.press("ArrowDown");
  await says(page, "#command", "sleep 600");
});
