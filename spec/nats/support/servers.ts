import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, type NatsConnection } from "@nats-io/transport-node";

/** The folder of real servers. Tests that need them are skipped without it. */
export const PEERS = process.env.BLKSTORE_PEERS;
export const NEEDS_SERVERS = PEERS ? "" : " (skipped: BLKSTORE_PEERS names no folder of servers)";
export const BINARIES = { "2.9": "nats-server-2.9", "2.10": "nats-server-2.10", newest: "nats-server" };
export type Version = keyof typeof BINARIES;

export async function freePort() {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = listener.address() as AddressInfo;
  await once(listener.close(), "close");
  return port;
}

/** Repeats a step until it neither throws nor returns false. */
export async function eventually<T>(step: () => Promise<T> | T, withinMs = 30_000) {
  for (const deadline = Date.now() + withinMs; ; await sleep(25)) {
    try {
      const result = await step();
      if (result !== false) return result;
      throw new Error(`Still false after ${withinMs} ms: ${step}`);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** A real nats-server on loopback, with a folder of its own. */
export class Server {
  readonly #home = mkdtempSync(join(tmpdir(), "blkstore-nats-"));
  readonly folder = join(this.#home, "store");
  #process?: ChildProcess;
  #port = -1;
  /** What the server has printed since its last start. */
  log = "";

  constructor(
    public version: Version,
    private readonly settings: { jetstream?: string | false; rest?: string } = {},
  ) {}

  static async start(...args: ConstructorParameters<typeof Server>) {
    const server = new Server(...args);
    await server.start();
    return server;
  }

  get url() {
    return `nats://127.0.0.1:${this.#port}`;
  }

  /** After a stop, it comes back on the same port. */
  async start() {
    const { jetstream = "", rest = "" } = this.settings;
    const config = join(this.#home, "server.conf");
    const storage = jetstream === false ? "" : `jetstream { store_dir: ${JSON.stringify(this.folder)}\n${jetstream} }`;
    writeFileSync(config, `host: 127.0.0.1\nport: ${this.#port}\n${storage}\n${rest}\n`);
    const child = spawn(join(PEERS ?? "", BINARIES[this.version]), ["-c", config], {
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.#process = child;
    this.log = "";
    await new Promise<void>((resolve, reject) => {
      child.on("error", reject).on("exit", () => reject(new Error(`nats-server ended:\n${this.log}`)));
      child.stderr.on("data", (text) => {
        this.log += text;
        const port = /client connections on 127.0.0.1:(\d+)/.exec(this.log)?.[1];
        if (!port || !this.log.includes("Server is ready")) return;
        this.#port = Number(port);
        resolve();
      });
    });
  }

  connect(options = {}) {
    return connect({ ...options, servers: this.url, reconnect: false });
  }

  async stop(signal: "SIGINT" | "SIGKILL" = "SIGINT") {
    const child = this.#process;
    if (!child || child.exitCode !== null || child.signalCode !== null) return;
    child.kill(signal);
    await once(child, "exit");
  }

  async remove() {
    await this.stop("SIGKILL");
    rmSync(this.#home, { recursive: true, force: true });
  }
}

/** Three servers, named n0 to n2, that have elected a leader. With `leafAddress`, they are the domain "hub". */
export function startCluster(version: Version, leafAddress?: string) {
  // Servers that miss each other's first greeting wait half a minute for the next. Starting anew is quicker.
  return eventually(() => tryCluster(version, leafAddress), 60_000);
}

async function tryCluster(version: Version, leafAddress?: string) {
  const ports = [await freePort(), await freePort(), await freePort()];
  const routes = ports.map((port) => `"nats://127.0.0.1:${port}"`).join(", ");
  const servers = ports.map((port, i) => {
    const rest = `server_name: n${i}\ncluster { name: test, listen: "127.0.0.1:${port}", routes: [${routes}] }`;
    if (!leafAddress) return new Server(version, { rest });
    return new Server(version, {
      jetstream: "domain: hub",
      rest: i > 0 ? rest : `${rest}\nleafnodes { listen: "${leafAddress}" }`,
    });
  });
  let nats: NatsConnection | undefined;
  const ask = async (verb: string, body = {}) =>
    (await (nats as NatsConnection).request(`$JS.API.STREAM.${verb}`, JSON.stringify(body), { timeout: 1000 })).json<{
      error?: object;
      streams?: string[];
    }>();
  try {
    for (const server of servers) await server.start();
    nats = await servers[0].connect();
    let tries = 0;
    await eventually(async () => {
      const name = `READY${tries++}`;
      const { error } = await ask(`CREATE.${name}`, { name, num_replicas: 3 });
      if (error) throw new Error(JSON.stringify(error));
    }, 4000);
    await eventually(async () => {
      const { error, streams } = await ask("NAMES");
      await Promise.allSettled((streams ?? []).map((name) => ask(`DELETE.${name}`)));
      return !error && !streams?.length;
    });
    return servers;
  } catch (error) {
    await Promise.all(servers.map((server) => server.remove()));
    throw error;
  } finally {
    await nats?.close();
  }
}
