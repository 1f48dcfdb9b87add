// A seeded history that makes each call on two stores, which must answer alike unless the second says UNSUPPORTED.

import { expect } from "vitest";
import type { Bucket, Consumer, Delivery, MessageStore, MessageStream } from "../../../lib/index.js";
import { Random } from "../../support/random.js";
import { collect, range } from "../../support/stores.js";
import { eventually } from "./servers.js";

const HOUR = 3_600_000;
const STEADY_KEYS = ["steady.a", "steady.b", "steady.c"];

/** What one store's half of the history has in hand. */
interface Side {
  store: MessageStore;
  stream: MessageStream;
  bucket: Bucket;
  consumer: Consumer;
  deliveries: Delivery[];
}
type Call = (side: Side) => Promise<unknown>;
type Step = [description: unknown, call: Call, prepare?: Call];

const given = <T extends object>(options: T) =>
  Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)) as T;
const view = (message) =>
  message && {
    ...given({ seq: message.seq, subject: message.subject, key: message.key, id: message.id }),
    ...given({ headers: message.headers, ttlMs: message.ttlMs, deliveryCount: message.deliveryCount }),
    text: message.tombstone ? null : message.text(),
  };
const entryView = (entry) => entry && [entry.key, entry.revision, entry.deleted, entry.text()];
const outcomeOf = (call: Call, side: Side) =>
  call(side).then(
    (value) => ({ value }),
    (error) => ({ code: error.code ?? error }),
  );

/** Reads a field of a consumer's state that a server may not know. */
export function fieldOrRefusal(state: object, field: string) {
  try {
    return state[field];
  } catch (error) {
    return error.code;
  }
}

function stepsOf(random: Random, lastSeq: () => number, isRecent: boolean) {
  const maybe = <T>(value: T, chance = 0.25) => (random.chance(chance) ? value : undefined);
  const subject = () => `${random.pick(["a", "b", "ü"])}.${random.below(2)}`;
  const filter = () => random.pick([subject(), "a.*", "*.1", ">"]);
  const seq = () => Math.max(0, lastSeq() + 2 - random.below(12));
  const key = () => random.pick(["k", "k.1", "ann@example", "*"]);
  const message = () =>
    given({
      subject: subject(),
      data: random.pick([null, "", "x", `${random.below(1000)}`]),
      key: maybe(key()),
      headers: maybe(random.pick([{ A: "1" }, { "Nats-Rollup": "all", B: [" x", "y"] }])),
      ttlMs: maybe(random.pick([HOUR, 1_000_000 * HOUR, 3_000_000 * HOUR]), 0.1),
    });

  const writes: (() => Step)[] = [
    () => {
      const conditions = { expectLastSeq: maybe(seq(), 0.1), expectLastSubjectSeq: maybe(seq(), 0.1) };
      const extras = given({ ...conditions, id: maybe(`id ${random.below(9)}`), rollup: maybe(true, 0.05) });
      const { subject, data, ...options } = { ...message(), ...extras };
      // The server counts a delivery whose message a rollup has removed until it is answered, as the manual says.
      const answer: Call = async ({ deliveries }) => {
        for (const each of options.rollup ? deliveries : []) if (each.subject === subject) await each.ack();
      };
      return [{ append: subject, data, options }, ({ stream }) => stream.append(subject, data, options), answer];
    },
    () => {
      const batch = range(0, random.below(isRecent ? 4 : 2)).map(message);
      return [{ batch }, ({ stream }) => stream.appendBatch(batch)];
    },
  ];
  const onStream: (() => Step)[] = [
    () => {
      const at = seq();
      return [{ delete: at }, ({ stream }) => stream.delete(at)];
    },
    () => {
      const bounds = random.pick([{ beforeSeq: seq() }, { keep: random.below(6) }, { keep: undefined }, {}]);
      const options = { ...given({ subject: maybe(filter(), 0.6), key: maybe(key()) }), ...bounds };
      return [{ purge: options }, ({ stream }) => stream.purge(options)];
    },
    () => {
      const options = given({
        subjects: maybe(random.pick([filter(), [filter(), filter()]]), 0.5),
        key: maybe(key(), 0.15),
        from: maybe(seq()),
        to: maybe(seq()),
        limit: maybe(random.below(4)),
        reverse: maybe(true),
        lastPerSubject: maybe(true),
        onGap: maybe("throw" as const, 0.05),
      });
      return [{ read: options }, async ({ stream }) => (await collect(stream.read(options))).map(view)];
    },
    () => {
      const [only, options] = [maybe(filter(), 0.7), given({ key: maybe(key()) })];
      return [{ last: only, options }, async ({ stream }) => view(await stream.last(only, options))];
    },
    () => {
      const only = filter();
      return [{ subjects: only }, async ({ stream }) => Object.fromEntries(await stream.subjects(only))];
    },
    () => {
      const config = random.pick([
        { maxMessages: random.pick([null, 10, 30]) },
        { maxMessagesPerSubject: random.pick([null, 1, 3]) },
        { discard: random.pick(["old", "new"] as const) },
        { maxAgeMs: random.pick([null, 2 * HOUR, 3_000_000 * HOUR]) },
        { compression: "fields" as const },
      ]);
      return [{ update: config }, ({ stream }) => stream.update(config)];
    },
    () => {
      const options = { delayMs: HOUR, ttlMs: HOUR };
      return [{ append: options }, ({ stream }) => stream.append("a.0", "", options)];
    },
  ];
  const fetch = (): Step => {
    const max = 1 + random.below(4);
    return [
      { fetch: max },
      async ({ consumer, deliveries }) => {
        const fetched = await consumer.fetch({ max });
        deliveries.push(...fetched);
        return fetched.map(view).sort((a, b) => a.seq - b.seq);
      },
    ];
  };
  const reply = (): Step => {
    const [back, how] = [1 + random.below(6), random.pick(["ack", "ack", "nak", "nak", "term", "release"])];
    return [
      { [how]: back },
      async ({ deliveries, consumer }) => {
        // From its third delivery on, only a local message takes turns with new ones.
        if (how === "nak" && deliveries.at(-back)?.deliveryCount === 2 && !consumer.config.maxDeliver) return [];
        await deliveries.at(-back)?.[how]();
        // The two need not hand out several redeliveries in one order, so each is taken as soon as it is due.
        const again = how === "nak" ? await consumer.fetch({ max: 1, waitMs: 30 }) : [];
        deliveries.push(...again);
        return [deliveries.at(-back - again.length)?.seq, again.map(view)];
      },
    ];
  };
  const onConsumer: (() => Step)[] = [
    () => {
      const start = random.pick([undefined, "all", "new", "last", "lastPerSubject", { from: seq() }] as const);
      return [{ reset: start ?? null }, ({ consumer }) => consumer.reset(start)];
    },
    () => {
      const config = random.pick([{ paused: random.chance(0.3) }, { maxAckPending: 3 + random.below(20) }]);
      return [{ consumer: config }, async ({ stream }) => (await stream.consumer("c", config)).config];
    },
  ];
  const onBucket: (() => Step)[] = [
    () => {
      const [name, value, options] = [key(), `${random.below(99)}`, given({ ifRevision: maybe(random.below(3)) })];
      return [{ put: name, options }, ({ bucket }) => bucket.put(name, value, options)];
    },
    () => {
      const name = key();
      return [{ deleteKey: name }, ({ bucket }) => bucket.delete(name)];
    },
    () => {
      const name = key();
      return [{ history: name }, async ({ bucket }) => (await bucket.history(name)).map(entryView)];
    },
    () => [{ entries: true }, async ({ bucket }) => (await collect(bucket.entries())).map(entryView)],
  ];
  const kinds = [writes, writes, writes, onStream, onStream, [fetch], [fetch], [reply], [reply], [reply], onBucket];
  return () => random.pick(random.chance(0.04) ? onConsumer : random.pick(kinds))();
}

/** Overwrites some keys without pause until it is stopped, and checks that every listing meanwhile has each once. */
async function listUnderWrites(store: MessageStore, history: number, isOver: () => boolean) {
  const bucket = await store.bucket("BUSY", { history });
  for (const key of STEADY_KEYS) await bucket.put(key, "");
  const write = async () => {
    for (let n = 0; !isOver(); n++) await bucket.put(STEADY_KEYS[n % 2], `${n}`);
  };
  const list = async () => {
    while (!isOver()) {
      expect((await collect(bucket.keys())).sort()).toEqual(STEADY_KEYS);
      expect((await bucket.history(STEADY_KEYS[0])).length).toBeGreaterThan(0);
      await bucket.put("steady.c", "");
    }
  };
  await Promise.all([write(), list()]);
}

/** Runs the history of a seed, and returns how many calls were compared. */
export async function runTwins(stores: MessageStore[], seed: number, steps: number, isRecent: boolean) {
  const random = new Random(seed);
  const retention = random.pick(["limits", "workqueue"] as const);
  const config = {
    ackWaitMs: HOUR,
    ...random.pick([{}, { subjects: ["a.*", "b.1"] }]),
    ...random.pick([{}, { maxDeliver: 1 }, { maxDeliver: 2 }, { maxDeliver: 2, deadLetter: "DEAD" }]),
  };
  const history = random.pick([1, 3]);
  const [local, remote] = await Promise.all(
    stores.map(async (store): Promise<Side> => {
      const stream = await store.stream("S", { retention });
      const [bucket, consumer] = [await store.bucket("B", { history }), await stream.consumer("c", config)];
      return { store, stream, bucket, consumer, deliveries: [] };
    }),
  );
  const holdings = async ({ store, stream, consumer }: Side) => {
    const { messages, firstSeq, lastSeq } = await stream.state();
    const state = await consumer.state();
    const letters = (await collect((await store.stream("DEAD")).read())).map((each) => ({ ...view(each), id: 0 }));
    const [pending, ackPending, exhausted] = ["pending", "ackPending", "exhausted"].map((field) =>
      fieldOrRefusal(state, field),
    );
    return { messages, firstSeq, lastSeq, pending, ackPending, exhausted, letters };
  };

  let [lastSeq, compared, isOver] = [0, 0, false];
  const nextStep = stepsOf(random, () => lastSeq, isRecent);
  const busy = listUnderWrites(remote.store, history, () => isOver);
  busy.catch(() => {});
  const log = [JSON.stringify({ seed, retention, config, history })];
  try {
    for (let step = 0; step < steps; step++) {
      const [what, call, prepare] = nextStep();
      for (const side of [local, remote]) await prepare?.(side);
      const theirs = await outcomeOf(call, remote);
      log.push(`${step} ${JSON.stringify(what)} ${JSON.stringify(theirs).slice(0, 200)}`);
      const context = [log[0], ...log.slice(1).slice(-12)].join("\n");
      // A refusal must change nothing, which the next comparison shows.
      if (!("code" in theirs && theirs.code === "UNSUPPORTED")) {
        expect(theirs, context).toEqual(await outcomeOf(call, local));
        compared++;
      }
      const expected = await holdings(local);
      lastSeq = expected.lastSeq;
      // A consumer on the server hears of a removal a moment after the stream.
      await eventually(async () => {
        const found = await holdings(remote);
        for (const field of ["pending", "exhausted"])
          if (found[field] === "UNSUPPORTED") found[field] = expected[field];
        expect(found, context).toEqual(expected);
      }, 2000);
    }
  } finally {
    isOver = true;
    await busy;
  }
  return compared;
}
