// Defines the commands `import-nats` and `mirror`.

import { existsSync, readdirSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { type Command, InvalidArgumentError } from "commander";
import { UsageError } from "../failure.js";
import { checkOutside } from "../files.js";
import { quote } from "../internal.js";
import { type OpenOptions, using, withStore, withStream } from "../open.js";
import { readNatsLogin, withNatsKey } from "../secrets.js";
import { untilInterrupted } from "../terminal/interrupt.js";
import { notify, printResult } from "../terminal/output.js";
import { withProgress } from "../terminal/progress.js";
import { counted, parseList, parseOrdinal } from "../units.js";
import { describe, JSON_OPTION, NATS_KEY_OPTION, onStore, repeated, streamCommand } from "./define.js";

type ImportOptions = OpenOptions & { stream?: string[]; rename?: [string, string][]; natsKeyFile?: string };
type MirrorOptions = OpenOptions & { server: string; as?: string; replicas?: number; follow?: boolean; creds?: string };

export function defineNats(program: Command): void {
  const importing = describe(program.command("import-nats"), {
    summary: "copy streams in from the files of a stopped nats-server, or a backup",
    details: "It never writes to the source. If it is interrupted, run it again.",
    examples: [
      "blkstore import-nats /var/lib/nats/jetstream ./data",
      "blkstore import-nats ./orders-backup ./data --rename ORDERS=OLD",
    ],
  }).argument("<source>", "a store, account or stream folder, or a backup");
  onStore(importing)
    .option("--stream <name>", "only this stream; may be repeated", repeated)
    .option("--rename <old=new>", "give a stream another name; may be repeated", renaming)
    .option(...NATS_KEY_OPTION)
    .option(...JSON_OPTION)
    .action(runImport);

  streamCommand(program, "mirror", {
    summary: "copy a stream to a JetStream cluster, going on from what it holds",
    details: "To log in, pass --creds, or set BLKSTORE_NATS_TOKEN, or BLKSTORE_NATS_USER and BLKSTORE_NATS_PASSWORD.",
    examples: ["blkstore mirror ./data ORDERS --server nats://nats.example:4222 --replicas 3 --follow"],
  })
    .requiredOption("--server <urls>", "one or more servers, with commas between")
    .option("--as <name>", "the stream's name on the cluster; default: the same")
    .option("--replicas <n>", "for a stream that the cluster does not have yet", parseOrdinal)
    .option("-f, --follow", "keep copying as messages arrive")
    .option("--creds <file>", "a NATS credentials file")
    .option(...JSON_OPTION)
    .action(runMirror);
}

function renaming(text: string, earlier: [string, string][] = []): [string, string][] {
  const [, from, to] = /^(.+)=([^=]+)$/.exec(text) ?? [];
  if (!to) throw new InvalidArgumentError("Write the old name, = and the new name.");
  if (earlier.some(([old]) => old === from)) throw new InvalidArgumentError("That stream is renamed twice.");
  return [...earlier, [from, to]];
}

async function runImport(source: string, dir: string, options: ImportOptions): Promise<void> {
  checkOutside(dir, source);
  const { importNats } = await import("../../../lib/nats/index.js");
  const notices: { stream: string; message: string }[] = [];
  const onNotice = (notice: (typeof notices)[number]): void => {
    notices.push(notice);
    notify(`${notice.stream}: ${notice.message}`);
  };
  let opened = false;
  const isNew = !existsSync(resolve(dir));
  const streams = await withStore(dir, "create", options, async (store) => {
    opened = true;
    const choices = { streams: options.stream, rename: Object.fromEntries(options.rename ?? []), onNotice };
    await withNatsKey(options.natsKeyFile, (natsKey) =>
      withProgress("Importing", (job) => importNats(source, store, { ...job, ...choices, natsKey })),
    );
    const states = [];
    for (const name of await store.streamNames()) states.push({ name, ...(await (await store.stream(name)).state()) });
    return states;
  }).catch((error) => {
    // A wrong source or key leaves no empty store behind. A store that another process holds is not ours to remove.
    const folder = join(dir, "streams");
    if (isNew && opened && (!existsSync(folder) || readdirSync(folder).length === 0)) rmSync(dir, { recursive: true });
    throw error;
  });
  const lines = streams.map(({ name, messages }) => `  ${name}: ${counted(messages, "message")}`);
  await printResult(options, { streams, notices }, `Imported. ${quote(dir)} now holds:`, ...lines);
}

async function runMirror(dir: string, name: string, options: MirrorOptions): Promise<void> {
  const { server, as: target = name, replicas, follow } = options;
  if (server.includes("@"))
    throw new UsageError("Leave the login out of --server, where others can see it. See --help.");
  const servers = parseList(server);
  // The client would take an empty address for its own default.
  if (servers.includes("")) throw new UsageError("--server needs an address, such as nats://nats.example:4222.");
  const { mirror, NatsStore } = await import("../../../lib/nats/index.js");
  const work = withStream(dir, name, "read", options, async (from) => {
    const cluster = await NatsStore.connect({ servers, replicas, ...(await readNatsLogin(options.creds)) });
    const state = await using(cluster, async () => {
      const to = await cluster.stream(target);
      await withProgress(`Mirroring ${name}`, (job) => mirror(from, to, { ...job, follow }));
      return to.state();
    });
    await printResult(
      options,
      { stream: target, ...state },
      `The cluster's ${target} now holds ${counted(state.messages, "message")}.`,
    );
  });
  await (follow ? untilInterrupted(work) : work);
}
