import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { headers, type NatsConnection } from "@nats-io/transport-node";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import type { Headers, StreamConfig } from "../../lib/index.js";
import { tempFolder } from "../support/folders.js";
import { Random } from "../support/random.js";
import { sized } from "../support/scale.js";
import { range } from "../support/stores.js";
import { NEEDS_SERVERS, PEERS, Server } from "./support/servers.js";
import { localStore, readAll } from "./support/stores.js";

const SEEDS = range(1, Number(process.env.BLKSTORE_FUZZ_RUNS ?? sized(1, 16)));
const STEPS = 150;
const CODES: Record<number, string> = { 10054: "MESSAGE_TOO_LARGE", 10071: "WRONG_LAST_SEQ", 10077: "STREAM_FULL" };

const outcomeOf = (call: Promise<unknown>) => call.catch((error) => CODES[error.code] ?? error.code ?? error);

function randomLimits(random: Random) {
  const maybe = (value: number) => (random.chance(0.4) ? value : null);
  const config = {
    maxMessages: maybe(1 + random.below(25)),
    maxBytes: maybe(300 + random.below(6000)),
    maxMessagesPerSubject: maybe(1 + random.below(5)),
    maxMessageSize: maybe(400 + random.below(200)),
    discard: random.pick(["old", "old", "new"] as const),
  } satisfies StreamConfig;
  const theirs = {
    max_msgs: config.maxMessages ?? -1,
    max_bytes: config.maxBytes ?? -1,
    max_msgs_per_subject: config.maxMessagesPerSubject ?? -1,
    max_msg_size: config.maxMessageSize ?? -1,
    discard: config.discard,
  };
  return { config, theirs };
}

// The server is driven by the official client alone, so that nothing of ours stands on both sides.
describe.skipIf(!PEERS)(`a FileStore beside a live nats-server${NEEDS_SERVERS}`, () => {
  let server: Server;
  let nats: NatsConnection;
  beforeAll(async () => {
    server = await Server.start("newest");
    nats = await server.connect();
  });
  afterAll(async () => {
    await nats.close();
    await server.remove();
  });

  it.each(SEEDS)("gives the same answers, state and logical bytes with seed %i", async (seed) => {
    const [random, name, folder] = [new Random(seed), `S${seed}`, tempFolder()];
    const [client, { streams }] = [jetstream(nats), await jetstreamManager(nats)];
    const initial = randomLimits(random);
    await streams.add({ name, subjects: [`${name}.>`], allow_rollup_hdrs: true, ...initial.theirs });
    const open = () => localStore({ sync: { intervalMs: 60_000 } }, folder);
    let store = await open();
    let stream = await store.stream(name, { blockSize: 4096, ...initial.config });
    let lastSeq = 0;
    const subject = () => `${name}.${random.pick(["a", "b", "ü"])}.${random.below(2)}`;
    const filter = () => random.pick([subject(), `${name}.a.*`, `${name}.*.1`, `${name}.>`]);
    const someSeq = () => Math.max(1, lastSeq + 1 - random.below(20));

    // Each step gives its description, our answer and the server's.
    type Step = () => [unknown, Promise<unknown>, Promise<unknown>];
    const append: Step = () => {
      const [to, data] = [subject(), "x".repeat(random.pick([0, 20, 120, 500]) + random.below(20))];
      // JetStream counts its instructions in a message's size and we do not, so ours carries the same bytes as headers.
      const wire: Headers = random.chance(0.3) ? { Tag: ["one", "twö"] } : {};
      const options = random.pick([{}, {}, {}, {}, {}, { rollup: true }, { id: `id${random.below(30)}` }]);
      if ("id" in options) wire["Nats-Msg-Id"] = `${options.id}`;
      if ("rollup" in options) wire["Nats-Rollup"] = "sub";
      const theirs = headers();
      for (const [header, values] of Object.entries(wire))
        for (const value of [values].flat()) theirs.append(header, value);
      // The server acknowledges a message that is over maxBytes, and empties the stream for it. We must refuse it.
      const headerBytes = Buffer.byteLength(theirs.toString());
      const bytes = 30 + Buffer.byteLength(to) + data.length + (headerBytes > 0 ? 4 + headerBytes : 0);
      const published =
        bytes > (stream.config.maxBytes ?? Infinity)
          ? Promise.resolve("MESSAGE_TOO_LARGE")
          : client.publish(to, data, { headers: theirs }).then(({ seq, duplicate }) => ({ seq, duplicate }));
      return [
        { append: to, bytes: data.length, wire },
        stream.append(to, data, { ...options, headers: wire }),
        published,
      ];
    };
    const remove: Step = () => {
      const seq = someSeq();
      return [{ delete: seq }, stream.delete(seq), streams.deleteMessage(name, seq, false).catch(() => false)];
    };
    const purge: Step = () => {
      const only = random.chance(0.7) ? filter() : undefined;
      const { seq, keep } = random.pick<{ seq?: number; keep?: number }>([
        {},
        { seq: someSeq() },
        { keep: 1 + random.below(6) },
      ]);
      const given = Object.entries({ subject: only, beforeSeq: seq, keep }).filter(([, value]) => value !== undefined);
      const options = given.length > 0 ? Object.fromEntries(given) : { all: true as const };
      const request = nats.request(`$JS.API.STREAM.PURGE.${name}`, JSON.stringify({ filter: only, seq, keep }));
      return [
        { purge: options },
        stream.purge(options),
        request.then((reply) => reply.json<{ purged: number }>().purged),
      ];
    };
    const update: Step = () => {
      const { config, theirs } = randomLimits(random);
      return [{ update: config }, stream.update(config), streams.update(name, theirs).then(() => {})];
    };
    const last: Step = () => {
      const only = filter();
      const theirs = streams.getMessage(name, { last_by_subj: only });
      return [
        { last: only },
        stream.last(only).then((message) => message?.seq),
        theirs.then((message) => message?.seq),
      ];
    };

    for (let step = 0; step < STEPS; step++) {
      const [what, ...calls] = (random.chance(0.75) ? append : random.pick([remove, remove, purge, update, last]))();
      const context = `seed ${seed}, step ${step}: ${JSON.stringify(what)} with ${JSON.stringify(stream.config)}`;
      const [ours, theirs] = await Promise.all(calls.map(outcomeOf));
      expect(ours, context).toEqual(theirs);

      if (random.chance(0.02)) {
        await store.close();
        store = await open();
        stream = await store.stream(name);
      }
      const { state } = await streams.info(name, { subjects_filter: ">" });
      lastSeq = state.last_seq;
      // A purge to a sequence that empties a stream whose newest message was deleted leaves the server's first behind.
      const firstSeq = state.messages === 0 && lastSeq > 0 ? lastSeq + 1 : state.first_seq;
      const expected = { messages: state.messages, bytes: state.bytes, firstSeq, lastSeq };
      expect(await stream.state(), context).toMatchObject(expected);
      expect(Object.fromEntries(await stream.subjects()), context).toEqual(state.subjects ?? {});
    }

    expect((await stream.usage()).logicalBytes).toBe((await streams.info(name)).state.bytes);
    const held = (await Promise.all(range(1, lastSeq).map((seq) => streams.getMessage(name, { seq })))).filter(
      (m) => !!m,
    );
    const read = (await readAll(stream)).map((message) => [message.seq, message.subject, message.text()]);
    expect(read).toEqual(held.map((message) => [message.seq, message.subject, message.string()]));
  });
});
