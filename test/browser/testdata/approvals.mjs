// An answer goes to the question that the person read, and to no other.
import assert from "node:assert/strict";
import { auditRecords, buttonOf, disconnected, doubleClick, profile, rig, says, slowClick } from "./rig.mjs";

await rig({ flags: profile('extends = "workspace"\n[rules]\nask = ["tee"]\n') }, async ({ url, open, call, exec, agent }) => {
  const page = await open(url + "#approvals");
  const card = (text) => page.locator("#page-approvals .card", { hasText: text });

  // However often one spot is clicked, one command is approved.
  const first = exec("echo '<b id=planted>first</b>' | tee", { purpose: "To greet" });
  await card("To greet").waitFor();
  const second = exec("echo second | tee");
  await card("second").waitFor();
  await doubleClick(page, buttonOf(card("first"), "Approve once"), () => first);
  assert.equal((await call("sandbox_info", { job_id: (await first).job_id })).approval.via, "viewer");
  assert.equal(await page.locator("#planted").count(), 0);

  // A slow click lands, though another question comes meanwhile. That one is long, and all of it lies above its buttons.
  let long;
  await buttonOf(card("second"), "Refuse").click({ trial: true });
  await slowClick(page, buttonOf(card("second"), "Refuse"), () => {
    long = exec("echo long | tee" + "\n".repeat(80) + "echo the very end");
    return card("81 lines").waitFor();
  });
  assert.equal((await second).code, "approval_denied");
  const subject = card("81 lines").locator("pre");
  assert.ok(await subject.evaluate((node) => node.scrollHeight <= node.clientHeight));
  const [text, approve] = [await subject.boundingBox(), await buttonOf(card("81 lines"), "Approve once").boundingBox()];
  assert.ok(approve.y >= text.y + text.height);
  await buttonOf(card("81 lines"), "Refuse").click();
  await long;

  // A call that is cancelled while the page is cut off leaves a dead card, and the same command is asked about afresh.
  await page.getByRole("link", { name: "Approvals" }).click();
  const cancel = new AbortController();
  const cancelled = agent.callTool({ name: "exec", arguments: { command: "echo again | tee" } }, undefined, { signal: cancel.signal });
  await card("again").waitFor();
  await disconnected(page, () => {
    cancel.abort();
    return assert.rejects(cancelled);
  });
  await card("No longer open").waitFor();
  assert.ok(await buttonOf(card("No longer open"), "Approve once").isDisabled());
  const again = exec("echo again | tee");
  await buttonOf(card("The agent is waiting"), "Refuse").click();
  assert.equal((await again).code, "approval_denied");
  await says(page, "#page-approvals", "Nothing is waiting");
  assert.equal(auditRecords().filter((record) => record.details?.approved).length, 1);
});
