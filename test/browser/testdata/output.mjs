// A job's output is whole and in order, however it is looked at.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { buttonOf, disconnected, openJob, rig, says, screenText, shown } from "./rig.mjs";

await rig({}, async ({ url, open, call, exec }) => {
  const page = await open(url);

  // A finished job keeps the order of its two streams. Each line waits until the server has had the one before.
  const mixed = await exec("echo out1; read; echo err1 >&2; read; echo out2; read; echo err2 >&2", { stdin: "" });
  for (let i = 0; i < 3; i++) await call("interact", { job_id: mixed.job_id, input: "\n", wait_ms: 50_000 });
  await openJob(page, mixed);
  await shown(page, "err2");
  assert.deepEqual((await screenText(page)).match(/\w+/g), ["out1", "err1", "out2", "err2"]);
  await buttonOf(page, "Log").click();
  await says(page, ".log", "err2");
  assert.deepEqual(await page.locator(".log code").allInnerTexts(), ["out1", "err1", "out2", "err2"]);

  // A long log says that the screen lacks its start, and has it.
  await openJob(page, await exec("seq -f 'line %g.' 30000"));
  await shown(page, "line 30000.");
  await says(page, ".tabs", "Earlier output is not on this screen");
  await buttonOf(page, "Log").click();
  await says(page, ".log", "line 1.");
  await buttonOf(page, "Next").click();
  await says(page, ".tools", "501–1,000 of 30,000 lines");
  await buttonOf(page, "Last").click();
  await says(page, ".log", "line 30000.");
  await page.getByLabel("Search the output").fill("LINE 12345.");
  await says(page, ".tools", "1 found");
  await buttonOf(page, "12345").click();
  await says(page, ".log", "line 12344.");
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "Download" }).click()]);
  assert.equal(readFileSync(await download.path(), "utf8"), Array.from({ length: 30000 }, (_, i) => `line ${i + 1}.\n`).join(""));

  // Neither `clear` nor a narrower window loses text.
  await openJob(page, await exec("echo before; clear; echo after", { pty: true }));
  await shown(page, "after");
  await page.locator("#terminal").click();
  await page.keyboard.press("Shift+PageUp");
  await shown(page, "before");
  const wide = "0123456789".repeat(10) + "end";
  await openJob(page, await exec("printf " + wide));
  await shown(page, "end");
  await page.setViewportSize({ width: 800, height: 800 });
  await page.waitForFunction(() => document.querySelector("#terminal .xterm-rows").firstChild.textContent.length < 80);
  assert.equal((await screenText(page)).replace(/\s/g, ""), wide);
  await page.setViewportSize({ width: 1280, height: 800 });

  // What a full-screen program drew at one size is not replayed at another. It marks its last column, and then its last row.
  const draw = String.raw`printf '\e[?1049h\e[1;999HA'; read -s; printf '\e[999;1HB'; read -s; printf C; read -s`;
  const program = await exec(draw, { pty: true, cols: 40, rows: 8 });
  const { job_id } = program;
  const drawn = async () => {
    await shown(page, "BC");
    const rows = (await page.locator("#terminal .xterm-rows > div").allTextContents()).map((row) => row.trimEnd());
    assert.deepEqual([rows[0].indexOf("A"), rows.indexOf("BC"), rows.length], [39, 11, 12]);
  };
  await openJob(page, program);
  await call("interact", { job_id, cols: 90, rows: 12, wait_ms: 0 });
  await call("interact", { job_id, input: "\n" });
  await shown(page, "B");
  await disconnected(page, () => call("interact", { job_id, input: "\n" }));
  await drawn();
  await page.reload();
  await drawn();
});
