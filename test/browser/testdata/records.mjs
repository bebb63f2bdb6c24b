// Alerts and the audit log hide nothing, and vouch for nothing that they have not checked.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { buttonOf, doubleClick, rig, says } from "./rig.mjs";

await rig({}, async ({ url, open, exec }) => {
  const page = await open(url + "#alerts");
  await exec("sudo -n true first");
  await exec("sudo -n true second");
  const suppressed = page.locator("#page-alerts details", { hasText: "Privileged command" });
  await suppressed.locator("summary").click();
  await suppressed.getByText("sudo -n true second").waitFor();
  const alert = page.locator("#page-alerts div.card").first();
  await doubleClick(page, buttonOf(alert, "Acknowledge"), () => buttonOf(alert, "Acknowledged").waitFor());
  assert.equal(await buttonOf(page, "Acknowledged").count(), 1);

  await exec("echo genuine");
  await exec(`echo ${"long ".repeat(200)} '<b id=planted>tail</b>'`);
  for (let i = 0; i < 100; i++) await exec("true");
  await page.getByRole("link", { name: "Audit log" }).click();
  await says(page, "#verdict", "the log was sound");
  assert.equal(await page.getByRole("cell", { name: "echo genuine" }).count(), 0);
  await buttonOf(page, "Older").click();
  await page.getByRole("cell", { name: "echo genuine" }).first().waitFor();

  await page.getByLabel("Search the log").fill("TAIL");
  await page.waitForFunction(() => document.querySelectorAll("#page-audit tbody tr").length === 2);
  await page.getByText("more characters").first().click();
  await page.getByText("<b id=planted>tail</b>").first().waitFor();
  assert.equal(await page.locator("#planted").count(), 0);
});

const log = String(execSync("grep -rl --include='*.jsonl' 'echo genuine' ~")).trim();
writeFileSync(log, readFileSync(log, "utf8").replace("echo genuine", "echo forgery"));
mkdirSync(process.env.HOME + "/.config/bulkhead", { recursive: true });
writeFileSync(process.env.HOME + "/.config/bulkhead/config.toml", "[audit]\nenabled = false\n");

await rig({}, async ({ url, open }) => {
  const page = await open(url + "#audit");
  await says(page, "#page-audit", "Auditing is off");
  await says(page, "#verdict", "fails verification");
  await page.getByLabel("Search the log").fill("forgery");
  await page.getByRole("row", { name: /echo forgery.*Not to be trusted/ }).waitFor();
});
