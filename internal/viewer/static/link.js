import { address } from "./api.js";

/** A socket that connects again until the server closes it on purpose. */
export class Link {
  #delay = 0;
  #retry = 0;
  /** @type {WebSocket | undefined} */
  #socket;

  /**
   * @param {string} path
   * @param {{query?: () => Record<string, string>, message: (data: string | ArrayBuffer) => void, open: (open: boolean) => void}} handlers
   */
  constructor(path, handlers) {
    const connect = () => {
      const socket = new WebSocket(address(path, handlers.query?.()).replace("http", "ws"));
      this.#socket = socket;
      socket.binaryType = "arraybuffer";
      socket.onmessage = (event) => handlers.message(event.data);
      socket.onopen = () => {
        this.#delay = 0;
        handlers.open(true);
      };
      socket.onclose = (event) => {
        handlers.open(false);
        this.#delay = Math.min(2 * this.#delay + 250, 5_000);
        if (event.code !== 1000) this.#retry = setTimeout(connect, this.#delay);
      };
    };
    connect();
  }

  /**
   * Reports whether the order went out.
   * @param {object} order
   */
  send(order) {
    if (this.#socket?.readyState !== WebSocket.OPEN) return false;
    this.#socket.send(JSON.stringify(order));
    return true;
  }

  close() {
    clearTimeout(this.#retry);
    if (!this.#socket) return;
    this.#socket.onclose = this.#socket.onmessage = this.#socket.onopen = null;
    this.#socket.close();
  }
}
