import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { buttonOf, openJob, profile, rig, says, shown } from "./rig.mjs";

const rules = '[rules]\nask = ["git push"]\nblock = ["git push --force"]\n';
writeFileSync("prices.py", "def total(prices, tax):\n    return sum(prices) + tax\n");
writeFileSync("test_prices.py", "import unittest\nfrom prices import total\n\nclass Total(unittest.TestCase):\n    def test_tax(self):\n        self.assertEqual(total([40, 60], 0.25), 125)\n");
execSync("git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm 'Add prices'; echo 0.25 >../outside/rates.csv");

/** Visits each view, light and dark. A view is a name, and a function that brings it up. */
async function photograph(open, url, views) {
  for (const colorScheme of ["light", "dark"]) {
    const page = await open(url, { colorScheme });
    for (const [name, show] of Object.entries(views)) {
      await show(page);
      assert.equal(await page.evaluate(() => document.documentElement.dataset.theme), colorScheme);
      for (const width of colorScheme === "light" ? [420, 1280] : [1280]) {
        await page.setViewportSize({ width, height: 800 });
        const fits = () => [document.documentElement, document.querySelector("main")].every((node) => node.scrollWidth <= node.clientWidth);
        await page.waitForFunction(fits).catch(() => assert.fail(`${name} is wider than a window of ${width}`));
        await page.evaluate(() => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn))));
        await page.waitForFunction(() => !document.querySelector(".action[aria-disabled=true]"));
        await page.screenshot({ path: `${process.argv[2]}/${name}-${width < 1280 ? "narrow" : colorScheme}.png` });
      }
    }
    await page.close();
  }
}

const visit = (name, text) => async (page) => {
  await page.evaluate((hash) => (location.hash = hash), name);
  await says(page, "#page-" + name, text);
};

await rig({ flags: profile('extends = "workspace"\n' + rules), quiet: true }, async ({ url, open, call, exec }) => {
  const failed = await exec("python3 -B -m unittest");
  const edit = await exec("sed -i 's/+ tax/* (1 + tax)/' prices.py");
  const denied = await exec(`cat ../outside/rates.csv`);
  await exec("git push --force");
  await exec("sudo -n true");
  await exec("sudo -n id");
  execSync('"$BULKHEAD" allow --allow-host pypi.org');
  await exec("python3 -B -u -m http.server 8000", { wait_ms: 0 });
  const shell = await exec("bash --norc", { pty: true, cols: 110, rows: 17, env: ["PROMPT_COMMAND=PS1='\\[\\e[1;36m\\]\\W\\[\\e[0m\\] $ '"] });
  await call("interact", { job_id: shell.job_id, input: "git --no-pager diff\n" });
  await call("interact", { job_id: shell.job_id, input: "python3 -B -m unittest\n" });
  exec("git push origin main", { purpose: "Publish the fix" }).catch(() => {}); // it waits for a person

  const tab = (job, name, text) => async (page) => {
    await openJob(page, job);
    await buttonOf(page, name).dispatchEvent("click");
    await says(page, "#job", text);
  };
  await photograph(open, url, {
    terminal: tab(shell, "Screen", "OK"),
    log: tab(failed, "Log", /of \d+ lines/),
    diff: tab(edit, "Diff", "This job changed"),
    denial: tab(denied, "Screen", "To allow it"),
    approvals: visit("approvals", "Publish the fix"),
    grants: visit("grants", "pypi.org"),
    alerts: visit("alerts", "sudo -n true"),
    audit: visit("audit", "the log was sound"),
  });
});

await rig({ flags: ["--profile", "review"], quiet: true }, async ({ url, open, exec }) => {
  await exec(String.raw`sed -i 's/def total/def gross/' prices.py; sed -i 's/total/gross/' test_prices.py; printf '\0' >logo.png; echo 'use nix' >.envrc`);
  writeFileSync("test_prices.py", "# Edited on the host.\n", { flag: "a" });
  await photograph(open, url, { changes: visit("changes", "def gross") });
});
