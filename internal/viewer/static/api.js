// Requests to the server.
const { token = "", role } = document.documentElement.dataset;

export const canControl = role === "control";

/** An answer of the server's that says no. Any other failure of a request is a lost connection. */
export class Refusal extends Error {
  /** @param {{error: string | {message: string}, code?: string, cause?: string}} answer */
  constructor({ error, code, cause }) {
    super(typeof error === "string" ? error : error.message);
    this.code = code;
    /** The message without its fix, which may name a flag where the page has a button. */
    this.why = cause ?? this.message;
  }
}

/**
 * The address of a route, for a socket or a download, which can carry the token in no header.
 * @param {string} path
 * @param {Record<string, string>} [query]
 */
export function address(path, query) {
  return `${location.origin}/api/${path}?${new URLSearchParams({ token, ...query })}`;
}

/**
 * @param {string} path
 * @param {object} [body] makes it a POST
 * @returns {Promise<any>}
 */
export async function api(path, body) {
  const response = await fetch("/api/" + path, {
    method: body ? "POST" : "GET",
    headers: { Authorization: "Bearer " + token },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("The server did not answer, so this may not have been done.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer);
  return answer;
}

/** @param {string} id */
export function jobPath(id) {
  return "jobs/" + encodeURIComponent(id);
}

/**
 * Returns a function that asks for load to run. One load runs at a time, so that a slow answer cannot overwrite a newer
 * one, and a request that comes meanwhile is served by one more.
 * @param {() => Promise<unknown>} load
 * @param {(refusal: Refusal) => void} refused
 */
export function oneAtATime(load, refused) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted) {
      wanted = false;
      await load().catch((error) => {
        if (error instanceof Refusal) refused(error);
        else console.warn(error); // a lost connection shows in the header
      });
    }
    running = false;
  };
}
