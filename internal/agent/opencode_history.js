// Carries one project's conversations from opencode's database on the host to the one in a sandbox.
//
//   export PICKED HOST_DATABASE   on the host, with the workspace on stdin
//   import PICKED                 in the sandbox; PICKED lies beside the database, and is used up
import { Database } from "bun:sqlite"
import { existsSync, renameSync, unlinkSync } from "node:fs"
import { dirname } from "node:path"

const [mode, picked, source] = process.argv.slice(2)
const quoted = (name) => `"${name.replaceAll('"', '""')}"`
const columns = (db, table, schema) => db.query("select name from pragma_table_info(?, ?)").all(table, schema).map((row) => row.name)

// Only what is listed here leaves the host. Other tables hold logins, or may come to.
const here = "(select id from main.session)"
const rows = {
  session: "directory = ?1 or substr(directory, 1, length(?1) + 1) = ?1 || '/'",
  project: "id in (select project_id from main.session)",
  message: `session_id in ${here}`,
  part: `session_id in ${here}`,
  todo: `session_id in ${here}`,
  session_message: `session_id in ${here}`,
  session_input: `session_id in ${here}`,
  session_context_epoch: `session_id in ${here}`,
  event_sequence: `aggregate_id in ${here}`,
  migration: "true",
  data_migration: "true",
  __drizzle_migrations: "true",
}

// A conversation can go on on the host after it was copied, so a row may be there already.
function keepingTheLater(table, shared) {
  const clock = table === "event_sequence" ? '"seq"' : '"time_updated"'
  if (!shared.includes(clock)) return ""
  return `on conflict do update set ${shared.map((name) => `${name} = excluded.${name}`)} where excluded.${clock} > ${table}.${clock}`
}

function copy(db, filtered, workspace) {
  for (const [table, wanted] of Object.entries(rows)) {
    const ours = columns(db, table, "main")
    const shared = columns(db, table, "other").filter((name) => ours.includes(name)).map(quoted)
    if (shared.length === 0 || (!filtered && wanted === "true")) continue
    const select = `select ${shared} from other.${table} where ${filtered ? wanted : "true"}`
    const insert = db.query(`insert or ignore into main.${table} (${shared}) ${select} ${keepingTheLater(table, shared)}`)
    filtered && table === "session" ? insert.run(workspace) : insert.run()
  }
}

const database = `${dirname(picked)}/opencode.db`
if (mode === "export") {
  const workspace = await Bun.stdin.text()
  const db = new Database(picked)
  db.run("attach ? as other", [source])
  db.transaction(() => {
    for (const { sql } of db.query("select sql from other.sqlite_master where sql is not null and name not like 'sqlite_%'").all()) db.run(sql)
    copy(db, true, workspace)
  })()
  db.close()
} else if (existsSync(database)) {
  const db = new Database(database)
  db.run("pragma busy_timeout = 5000")
  db.run("attach ? as other", [picked])
  db.transaction(() => copy(db, false))()
  db.close()
  unlinkSync(picked)
} else {
  renameSync(picked, database)
}
