// A server with its viewer, an agent that speaks MCP to it, and a person's browser.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { chromium } from "playwright-core";

/** Unless quiet, other jobs start and end all through the test, as they do under a busy agent. */
export async function rig({ flags = [], quiet = false, onDemand = false }, test) {
  const viewer = onDemand ? [] : ["--viewer", "127.0.0.1:0"];
  const transport = new StdioClientTransport({ command: process.env.BULKHEAD, args: ["serve", ...viewer, ...flags], env: process.env, stderr: "pipe" });
  const printed = new Promise((resolve) => transport.stderr.on("data", (text) => resolve(String(text).match(/http\S+/)?.[0])));
  const agent = new Client({ name: "test", version: "1" });
  await agent.connect(transport);
  const url = onDemand ? undefined : await printed;
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"] });
  const faults = [];
  const open = async (address, options = {}) => {
    const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
    page.setDefaultTimeout(40_000);
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
    page.on("request", (request) => request.url().startsWith(new URL(address).origin) || faults.push("an outside request: " + request.url()));
    await interpose(page);
    await page.goto(address);
    return page;
  };
  const call = async (name, args) => (await agent.callTool({ name, arguments: args })).structuredContent;
  const exec = (command, more = {}) => call("exec", { command, wait_ms: 50_000, ...more });
  let busy = !quiet;
  const background = (async () => {
    for (let n = 0; busy; n++) {
      await exec(`sleep 0.1; echo background ${n}`);
      await sleep(300);
    }
  })();
  try {
    await test({ url, open, call, exec, agent });
    assert.deepEqual(faults, []);
  } finally {
    busy = false;
    await background;
    await browser.close();
    await agent.close();
  }
}

/** Waits for text in the terminal. */
export const shown = (page, text) => page.locator("#terminal .xterm-rows", { hasText: text }).waitFor();

export const screenText = async (page) => (await page.locator("#terminal .xterm-rows").innerText()).replaceAll("\u00a0", " ");

export const says = (page, selector, text) => page.locator(selector, { hasText: text }).first().waitFor();

export const buttonOf = (scope, name) => scope.getByRole("button", { name, exact: true });

export async function openJob(page, { job_id }) {
  await page.evaluate((id) => (location.hash = "jobs/" + id), job_id);
  await says(page, "#receipt", job_id);
}

/** Returns the flags for a profile with this text. */
export function profile(text) {
  const path = process.env.HOME + "/careful.toml";
  writeFileSync(path, text);
  return ["--profile", path];
}

export const auditRecords = () => JSON.parse(spawnSync(process.env.BULKHEAD, ["audit", "export"], { maxBuffer: 1 << 28 }).stdout);

/** Waits until two more jobs have come and the page has heard of them, so that whatever they would move has moved. */
export async function jobsGoBy(page) {
  const newest = async () => (await (await page.waitForResponse(/api\/jobs\?/)).json()).total;
  for (const first = await newest(); (await newest()) < first + 2; );
}

/** Presses, lets something happen, and only then lets go. */
export async function slowClick(page, target, meanwhile) {
  await target.hover();
  await page.mouse.down();
  await meanwhile();
  await page.mouse.up();
}

/** Clicks twice on one spot, as a double click does. Then, once all is still, it clicks there again, as a slow hand does. */
export async function doubleClick(page, target, settled) {
  await target.click({ trial: true });
  const { x, y, width, height } = await target.boundingBox();
  await page.mouse.dblclick(x + width / 2, y + height / 2, { delay: 60 });
  await settled();
  await page.waitForFunction(() => !document.querySelector(".action[aria-disabled=true]"));
  await page.mouse.click(x + width / 2, y + height / 2);
}

const lines = new WeakMap();

async function interpose(page) {
  const line = { down: false, ends: [] };
  lines.set(page, line);
  await page.routeWebSocket(/api/, (socket) => (line.down ? socket.close({ code: 1012 }) : line.ends.push(socket, socket.connectToServer())));
}

/** Cuts the page's sockets, and keeps them cut while something happens. */
export async function disconnected(page, meanwhile) {
  const line = lines.get(page);
  line.down = true;
  await Promise.all(line.ends.splice(0).map((end) => end.close({ code: 1012 })));
  await says(page, "#connection", "Reconnecting");
  await meanwhile();
  line.down = false;
  await says(page, "#connection", "Live");
}
