// Written by `bulkhead agent opencode` at each start. It reports tool calls as other clients' hooks do.
import { execFile } from "node:child_process"

const [program, ...args] = ["COMMAND"]

// The sandbox holds without these reports, so one that fails stops nothing.
const report = (event, call) =>
  new Promise((resolve) => {
    const relay = execFile(program, [...args, event], (error, stdout) => resolve(error ? {} : (JSON.parse(stdout || "{}").hookSpecificOutput ?? {})))
    relay.stdin?.on("error", () => {})
    relay.stdin?.end(JSON.stringify(call))
  })

export const BulkheadAgent = async ({ directory }) => {
  const open = new Set() // calls that have begun
  const added = new Map() // what the model is told of calls that failed
  const after = async (id, call) => (open.delete(id) ? (await report("after", { cwd: directory, ...call })).additionalContext : undefined)
  return {
    "tool.execute.before": async ({ tool, callID }, { args }) => {
      const answer = await report("before", { cwd: directory, tool_name: tool, tool_input: args })
      if (answer.permissionDecision === "deny") throw new Error(answer.permissionDecisionReason)
      open.add(callID)
    },
    "tool.execute.after": async ({ tool, callID, args }, output) => {
      const news = await after(callID, { tool_name: tool, tool_input: args, tool_response: output?.output })
      if (news && typeof output.output === "string") output.output += `\n\n${news}`
      else if (news) output.content?.push({ type: "text", text: news })
    },
    // A tool that throws gets no hook after it.
    "experimental.chat.messages.transform": async (_, { messages }) => {
      for (const part of messages.flatMap((message) => message.parts)) {
        if (part.type !== "tool" || part.state.status !== "error") continue
        const news = await after(part.callID, { tool_name: part.tool, tool_input: part.state.input, error: part.state.error })
        if (news) added.set(part.callID, news)
        if (added.has(part.callID)) part.state = { ...part.state, error: `${part.state.error}\n\n${added.get(part.callID)}` }
      }
    },
    event: async ({ event }) => {
      if (event.type === "session.idle") await report("idle", {})
    },
  }
}
