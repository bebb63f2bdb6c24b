// A job's diff, undoing it, landing what was held back from it, and allowing what it was denied.
import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { auditRecords, buttonOf, doubleClick, openJob, rig, says } from "./rig.mjs";

writeFileSync("notes.txt", "precious\n");
const site = createServer((_, response) => response.end("reached")).listen(0, "127.0.0.1").unref();

// Any allowed host gives the sandbox a proxy, which then sees what is refused. Nothing is sent to this one.
await rig({ flags: ["--allow-host", "unused.test"] }, async ({ url, open, exec }) => {
  const page = await open(url);
  await openJob(page, await exec("rm notes.txt; echo junk >junk.txt"));
  await buttonOf(page, "Diff").click();
  await says(page, "#job .diff", "-precious");
  await doubleClick(page, buttonOf(page, "Undo this job"), () => says(page, "#job .banner", "Undone"));
  assert.deepEqual([readFileSync("notes.txt", "utf8"), existsSync("junk.txt")], ["precious\n", false]);
  assert.equal(auditRecords().filter((record) => record.command === "undo").length, 1);

  // A later edit is overwritten only when the person says so again.
  await openJob(page, await exec("echo agent >notes.txt"));
  await exec("echo later >>notes.txt");
  await buttonOf(page, "Diff").click();
  await doubleClick(page, buttonOf(page, "Undo this job"), () => says(page, "#job .banner", "Nothing was undone"));
  assert.equal(readFileSync("notes.txt", "utf8"), "agent\nlater\n");
  await buttonOf(page, "Undo anyway").click();
  await says(page, "#job .banner", "Undone.");
  assert.equal(readFileSync("notes.txt", "utf8"), "precious\n");

  await exec("echo 'use nix' >.envrc");
  await page.getByRole("link", { name: "Changes" }).click();
  await says(page, "#page-changes", "+use nix");
  assert.equal(existsSync(".envrc"), false);
  await buttonOf(page, "Apply").click();
  await says(page, "#page-changes", "No longer pending");
  assert.equal(readFileSync(".envrc", "utf8"), "use nix\n");

  const host = "127.0.0.1:" + site.address().port;
  const fetch = `curl -sf --noproxy '' http://${host}/`;
  const denied = await exec(fetch);
  const watcher = await open((await exec("true", { pty: true })).viewer_url);
  await openJob(watcher, denied);
  await says(watcher, "#receipt", "bulkhead allow");
  assert.equal(await buttonOf(watcher, "Allow until the server ends").count(), 0);
  await openJob(page, denied);
  await buttonOf(page, "Allow until the server ends").click();
  await page.locator("#receipt button:disabled").waitFor();
  assert.equal((await exec(fetch)).stdout, "reached");
  await page.getByRole("link", { name: "Grants" }).click();
  await doubleClick(page, buttonOf(page, "Take back"), () => says(page, "#page-grants", "Taken back"));
  assert.notEqual((await exec(fetch)).exit_code, 0);
});
