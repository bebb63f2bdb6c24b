// An answer that comes after the agent has stopped waiting is audited, and counts when the command is sent again.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { auditRecords, buttonOf, profile, rig, says } from "./rig.mjs";

// With no viewer open yet, the call does not wait. `bulkhead viewer` then starts one.
await rig({ flags: profile('extends = "workspace"\n[rules]\nask = ["tee"]\n'), onDemand: true }, async ({ open, exec }) => {
  assert.equal((await exec("echo late | tee")).code, "approval_unavailable");
  const url = String(spawnSync(process.env.BULKHEAD, ["viewer", "--print"]).stdout).match(/http\S+/)[0];
  const page = await open(url + "#approvals");
  await says(page, "#page-approvals", "The agent has stopped waiting");
  await buttonOf(page, "Approve once").click();
  await says(page, "#page-approvals", "It takes effect if the agent sends the same again");
  assert.equal(auditRecords().filter((record) => record.details?.approved).length, 1);
  assert.equal((await exec("echo late | tee")).stdout, "late\n");
});
