// An application that must compile against the built package under the strictest options. It is never run.

import { type Bucket, type Consumer, FileStore, type Message, type Stream, work } from "blkstore";
import { archive, restore } from "blkstore/archive";
import { importNats, mirror, NatsStore, natsUsage } from "blkstore/nats";
import { decode, encode } from "blkstore/s2";

declare const [store, stream, consumer, bucket, message]: [FileStore, Stream, Consumer, Bucket, Message];
declare function maybe<T>(value: T): T | undefined;
const signal = maybe(AbortSignal.abort());

// Payloads go to the web's APIs as they are.
new Response(message.data);
new Blob([(await consumer.fetch())[0].data]);
new Response((await bucket.get("k"))?.data);

// A config that is read holds no null, and can be passed back.
consumer.config.ackWaitMs satisfies number;
consumer.config.maxAckPending satisfies number;
consumer.config.maxDeliver satisfies number | undefined;
stream.config.maxAgeMs satisfies number | undefined;
await stream.consumer("copy", consumer.config);
await store.stream("COPY", stream.config);

// An option may be undefined.
await FileStore.open("data", { shared: maybe(true), encryption: maybe({ passphrase: "p" }), onEvent: undefined });
await stream.update({ maxAgeMs: maybe(1), compaction: { minLagMs: maybe(1) } });
await stream.append(message.subject, message.data, { key: message.key, headers: message.headers, id: message.id });
await stream.appendBatch([{ subject: "a", data: "", ttlMs: message.ttlMs }], { id: maybe("id") });
await stream.last("a", { key: message.key });
await stream.purge({ subject: "a", erase: maybe(true) });
await stream.schedule("s", { cron: "* * * * *", subject: "a", timezone: maybe("UTC") });
await (await stream.producer({ id: maybe("id") })).send("a", "", { cursor: maybe("1") });
stream.read({ from: maybe(1), signal });
await consumer.fetch({ max: maybe(1), signal });
await work([consumer], (job) => job.nak({ delayMs: maybe(1) }), { signal });
await bucket.put("k", "v", { ttlMs: maybe(1) });
await archive(store, "to", { keepMs: maybe(1), signal });
await restore("from", "to", { at: maybe(1) });
await NatsStore.connect({ servers: "s", replicas: maybe(1) });
await mirror(stream, stream, { follow: maybe(true) });
await importNats("from", store, { natsKey: maybe("k") });
await natsUsage("from", { natsKey: maybe("k") });
decode(encode(message.data, { level: maybe(1) }), { maxBytes: maybe(1) });

// A condition may not, since the call would refuse it.
// @ts-expect-error
await stream.purge({ subject: maybe("a"), keep: 1 });
// @ts-expect-error
await stream.redrive({ limit: maybe(1) });
// @ts-expect-error
await bucket.put("k", "v", { ifRevision: maybe(1) });
// @ts-expect-error
await bucket.delete("k", { ifRevision: maybe(1) });
// @ts-expect-error
await bucket.batch([{ key: "k", value: "v", ifRevision: maybe(1) }]);
