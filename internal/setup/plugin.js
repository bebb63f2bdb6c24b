// Written by `bulkhead setup opencode`, and removed by `bulkhead setup opencode --remove`.
import { execFile } from "node:child_process"

const [program, ...args] = ["COMMAND"]

// Whatever goes wrong, the promise is rejected, and the call is refused.
const ask = (call) =>
  new Promise((resolve, reject) => {
    const hook = execFile(program, args, { cwd: call.cwd }, (error, stdout) =>
      error ? reject(new Error(`Bulkhead is missing or has failed, so this tool is closed. ${error.message}`)) : resolve(stdout))
    hook.stdin?.on("error", () => {})
    hook.stdin?.end(JSON.stringify(call))
  })

export const Bulkhead = async ({ directory, worktree }) => ({
  config: async (config) => {
    // The last rule that matches wins.
    const { bash, ...rules } = typeof config.permission === "string" ? { "*": config.permission } : (config.permission ?? {})
    config.permission = { ...rules, "NAME_*": "allow", bash: "deny" }
  },
  "tool.execute.before": async ({ tool }, output) => {
    const answer = JSON.parse(await ask({ cwd: directory, worktree, tool_name: tool, tool_input: output.args }))
    if (answer.decision === "deny") throw new Error(answer.reason)
  },
})
