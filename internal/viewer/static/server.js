// What does not change while the server runs.
import { api } from "./api.js";

/** @type {{workspace: string, profile: string, reviewing: boolean, guarantees: [name: string, meaning: string][]}} */
export const server = await api("server");
