// Apply means what was read, and no more.
import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { buttonOf, disconnected, doubleClick, rig, says } from "./rig.mjs";

writeFileSync("shared.txt", "1\n2\n3\n4\n5\n");

await rig({ flags: ["--profile", "review"] }, async ({ url, open, exec }) => {
  const page = await open(url + "#changes");
  const file = (name) => page.locator("#page-changes .file").filter({ has: page.locator(".title", { hasText: name }) });
  await says(page, "#page-changes", "Nothing is pending");

  // The page follows what commands write, also across a lost connection. No file hides those after it.
  await disconnected(page, () => exec(String.raw`head -c 2000000 /dev/urandom >a.bin; seq 400000 >a.txt; echo one >b1; echo two >b2; echo latin >$'caf\xe9'`));
  await file("b2").getByText("+two").waitFor();
  await file("a.bin").getByText("A binary file").waitFor();
  await file("a.txt").getByText("too long for the page").waitFor();
  for (const name of ["a.bin", "a.txt"]) {
    page.once("dialog", (dialog) => dialog.accept());
    await buttonOf(file(name), "Discard").click();
    await file(name).getByText("No longer pending").waitFor();
  }

  // However often one spot is clicked, one file is applied.
  await doubleClick(page, buttonOf(file("b1"), "Apply"), () => file("b1").getByText("No longer pending").waitFor());
  await buttonOf(file(String.raw`"caf\351"`), "Apply").click();
  await file("caf").getByText("No longer pending").waitFor();
  assert.equal(readFileSync(Buffer.from("caf\xe9", "latin1"), "utf8"), "latin\n");
  assert.deepEqual([existsSync("b1"), existsSync("b2"), existsSync("a.bin")], [true, false, false]);

  // A page that has not heard of a change cannot apply it, and one that has asks first.
  await page.getByRole("link", { name: "Changes" }).click();
  await says(page, "#page-changes", "1 path held");
  const lost = page.waitForEvent("requestfailed"); // the page asks once at a time, so no earlier answer comes after this
  await page.route("**/api/changes", (route) => route.abort());
  await lost;
  await exec("echo unseen >>b2");
  await buttonOf(file("b2"), "Apply").click();
  await says(page, "#message", "no longer those that you were shown");
  await page.unroute("**/api/changes");
  await file("b2").getByText("+unseen").waitFor();
  const asked = page.waitForEvent("dialog").then(async (dialog) => (await dialog.dismiss(), dialog.message()));
  await buttonOf(page, "Apply all").click();
  assert.match(await asked, /b2/);
  assert.equal(existsSync("b2"), false);

  // A conflict fails to apply, which the audit page shows, and a merge keeps both sides.
  await exec("sed -i s/1/agent/ shared.txt");
  await file("shared.txt").getByText("+agent").waitFor();
  writeFileSync("shared.txt", "1\n2\n3\n4\nperson\n");
  await page.getByRole("link", { name: "Changes" }).click();
  await file("shared.txt").getByText("The host's copy has changed too").waitFor();
  await buttonOf(page, "Apply all").click();
  await says(page, "#message", "bulkhead changes merge");
  await buttonOf(file("shared.txt"), "Merge").click();
  await says(page, "#message", "has the edits of both sides");
  await buttonOf(file("shared.txt"), "Apply").click();
  await file("shared.txt").getByText("No longer pending").waitFor();
  assert.equal(readFileSync("shared.txt", "utf8"), "agent\n2\n3\n4\nperson\n");
  await page.getByRole("link", { name: "Audit log" }).click();
  await page.getByLabel("Search the log").fill("changes apply");
  await page.getByRole("cell", { name: /^failed: .*shared.txt/ }).waitFor();
});
