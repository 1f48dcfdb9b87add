import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, onTestFinished } from "vitest";
import { FileStore, type MessageStream, StoreError, type Stream } from "../../lib/index.js";
import { type MirrorOptions, mirror } from "../../lib/nats/index.js";
import { tempFolder } from "../support/folders.js";
import { IS_LONG } from "../support/scale.js";
import { range, testStore, texts as textsOf } from "../support/stores.js";
import { eventually, NEEDS_SERVERS, PEERS } from "./support/servers.js";
import { clusterStore, failure, fill, localStore, ownServer, readAll } from "./support/stores.js";

async function sourceOf(count: number) {
  const source = await (await localStore()).stream("S");
  await fill(source, count, ["a", "b", "c"]);
  return source;
}

/** A source that lost its last 5 messages to a restore after `target` had them, and has grown past them since. */
async function restoredSource(target: MessageStream) {
  const [fixture, backup] = [await testStore(), tempFolder()];
  await fill(fixture.stream, 10);
  await fixture.store.backup(backup);
  await mirror(fixture.stream, target);
  fixture.now += 60_000;
  await fill(fixture.stream, 5);
  await mirror(fixture.stream, target);
  const restored = await FileStore.open(backup, { now: () => fixture.now + 1000 });
  onTestFinished(() => restored.close());
  const source = await restored.stream("S");
  await fill(source, 8);
  return source;
}

/** Follows until the test ends. */
function follow(source: Stream, target: MessageStream, options?: MirrorOptions) {
  const stop = new AbortController();
  const ended = mirror(source, target, { follow: true, signal: stop.signal, ...options }).catch((error) => error);
  onTestFinished(async () => {
    stop.abort("stopped");
    expect(await ended).toBe("stopped");
  });
}

const holds = (target: MessageStream, count: number) => eventually(async () => (await target.state()).lastSeq >= count);

describe("mirror into any stream", () => {
  it("copies each message once though answers are lost, and goes on where it stopped", async () => {
    const [source, target] = [await sourceOf(700), await (await localStore()).stream("T")];
    let calls = 0;
    const lossy = {
      state: () => target.state(),
      get: (seq: number) => target.get(seq),
      async appendBatch(...args: Parameters<Stream["appendBatch"]>) {
        if (++calls % 3 !== 1) await target.appendBatch(...args);
        if (calls % 3 !== 0) throw new StoreError("IO", "Lost.");
      },
    };
    await mirror(source, lossy as never);
    await fill(source, 2);
    const progress: number[][] = [];
    await mirror(source, target, { onProgress: (...step) => progress.push(step) });
    expect(await textsOf(target)).toEqual(await textsOf(source));
    expect([progress[0], progress.at(-1)]).toEqual([
      [700, 702],
      [702, 702],
    ]);
  });

  it("refuses a source that has used the copied sequences again, even if the last of them is removed", async () => {
    const target = await (await localStore()).stream("T");
    const source = await restoredSource(target);
    await expect(mirror(source, target)).rejects.toMatchObject(failure("INVALID_ARGUMENT", /restore/));
    await source.delete(15);
    await expect(mirror(source, target)).rejects.toMatchObject(failure("INVALID_ARGUMENT", /restore/));
  });

  it("refuses a target whose end it cannot place", async () => {
    const store = await localStore();
    const [source, written, taken] = [await sourceOf(2), await store.stream("A"), await store.stream("B")];
    await fill(written, 1);
    await mirror(await sourceOf(1), taken);
    await expect(mirror(source, written)).rejects.toMatchObject(failure("INVALID_ARGUMENT", /no mirror wrote/));
    await expect(mirror(source, taken)).rejects.toMatchObject(failure("INVALID_ARGUMENT", /another stream/));
    await expect(mirror(source, source)).rejects.toMatchObject(failure("INVALID_ARGUMENT", /itself/));
  });
});

describe.skipIf(!PEERS)(`mirror into JetStream${NEEDS_SERVERS}`, () => {
  it("carries keys, ids, headers and tombstones, and obeys none of them", async () => {
    const source = await (await localStore()).stream("S");
    await source.append("a", "1", {
      key: "k",
      id: "one",
      headers: { "Nats-Expected-Last-Sequence": "7", A: ["1", "2"] },
    });
    await source.append("a", null, { key: "k", ttlMs: 3_600_500 });
    const target = await (await clusterStore(await ownServer("newest"))).stream("S");
    await mirror(source, target);
    const content = async (stream: MessageStream) =>
      (await readAll(stream)).map((m) => [m.subject, m.text(), m.key, m.id, m.headers, m.tombstone]);
    expect(await content(target)).toEqual(await content(source));
    expect((await target.get(2))?.ttlMs).toBeGreaterThan(3_500_000);
  });

  it("knows its place in a target that has dropped every copy, across gaps in the source", async () => {
    const source = await sourceOf(30);
    await source.purge({ subject: "b" });
    const target = await (await clusterStore(await ownServer("newest"))).stream("S");
    await mirror(source, target);
    for (const text of ["first", "second"]) {
      await target.purge({ all: true });
      await source.append("a", text);
      await mirror(source, target);
      expect(await textsOf(target)).toEqual([text]);
    }
  });

  it.runIf(IS_LONG)("feeds a full work queue as its worker makes room", async () => {
    const source = await sourceOf(450);
    await source.purge({ subject: "b" });
    const target = await (await clusterStore(await ownServer("newest"))).stream("S", {
      retention: "workqueue",
      maxMessages: 200,
    });
    await expect(mirror(source, target)).rejects.toMatchObject(failure("STREAM_FULL"));
    await fill(source, 600);
    follow(source, target);
    const done: string[] = [];
    for await (const job of (await target.consumer("worker")).consume({ signal: AbortSignal.timeout(60_000) })) {
      await job.ack();
      if (done.push(job.text()) === 900) break;
    }
    expect(done).toEqual(await textsOf(source));
  });

  it.each([false, true])("refuses a restored source, whether or not the copies are gone (%s)", async (areGone) => {
    const target = await (await clusterStore(await ownServer("newest"))).stream("S", { retention: "workqueue" });
    const source = await restoredSource(target);
    if (areGone) await target.purge({ all: true });
    await expect(mirror(source, target)).rejects.toMatchObject(failure("INVALID_ARGUMENT", /restore/));
  });

  it("stops before a message that is over the server's limit, and names it", async () => {
    const source = await sourceOf(2);
    await Promise.all([source.append("big", "x".repeat(2000)), source.append("a", "4")]);
    const target = await (await clusterStore(await ownServer("newest", { rest: "max_payload: 2000" }))).stream("S");
    await expect(mirror(source, target)).rejects.toMatchObject(failure("MESSAGE_TOO_LARGE", /max_payload.*message 3/));
    await source.delete(3);
    await mirror(source, target);
    expect(await textsOf(target)).toEqual(["1", "2", "4"]);
  });

  it("stores nothing past another writer's message", async () => {
    const [source, server] = [await sourceOf(300), await ownServer("newest")];
    const target = await (await clusterStore(server)).stream("S");
    const onProgress = (done: number) => done === 0 && void target.append("intruder", "!");
    await expect(mirror(source, target, { onProgress })).rejects.toMatchObject(
      failure("INVALID_ARGUMENT", /no mirror wrote/),
    );
    expect(await textsOf(target)).toEqual(["!"]);
  });

  it.runIf(IS_LONG)("follows through an outage longer than the duplicate window, or gives up if told to", async () => {
    const [source, server] = [await sourceOf(100), await ownServer("newest")];
    const store = await clusterStore(server, { requestTimeoutMs: 500 });
    const [target, other] = [await store.stream("S", { duplicateWindowMs: 100 }), await store.stream("T")];
    follow(source, target);
    await holds(target, 100);
    await fill(source, 3000);
    await server.stop();
    await expect(mirror(source, other, { outageMs: 200 })).rejects.toMatchObject(failure("IO", new RegExp(server.url)));
    await fill(source, 100);
    await server.start();
    await holds(target, 3200);
    expect(await textsOf(target)).toEqual(await textsOf(source));
  });

  it.runIf(IS_LONG)("goes on after its process is killed", async () => {
    const [folder, server] = [tempFolder(), await ownServer("newest")];
    const source = await (await localStore({}, folder)).stream("S");
    await fill(source, 6000, ["a", "b", "c"]);
    await source.purge({ subject: "b" });
    const target = await (await clusterStore(server)).stream("S", { duplicateWindowMs: 100 });
    const built = (path: string) => JSON.stringify(new URL(`../../dist/lib/${path}`, import.meta.url).href);
    const program = `
      const [{ FileStore }, { NatsStore, mirror }] = [await import(${built("index.js")}), await import(${built("nats/index.js")})];
      const [local, cluster] = [await FileStore.open(process.argv[1], { readOnly: true }), await NatsStore.connect({ servers: process.argv[2] })];
      let windows = 0;
      const onProgress = () => ++windows === 3 && setTimeout(() => process.kill(process.pid, "SIGKILL"), 8);
      await mirror(await local.stream("S"), await cluster.stream("S"), { follow: true, onProgress });`;
    for (const _ of range(1, 3)) {
      const child = spawn(process.execPath, ["--input-type=module", "-e", program, folder, server.url], {
        stdio: "inherit",
      });
      onTestFinished(() => void child.kill());
      expect(await once(child, "exit")).toEqual([null, "SIGKILL"]);
      await sleep(100);
    }
    await mirror(source, target);
    expect(await textsOf(target)).toEqual(await textsOf(source));
  });

  it.each(["limits", "workqueue"] as const)(
    "carries delayed messages, and keeps its place as they come due under %s",
    async (retention) => {
      const source = await (await localStore()).stream("S");
      const target = await (await clusterStore(await ownServer("newest"))).stream("S", { retention });
      const worker = await target.consumer("worker");
      const [done, stop] = [[] as string[], new AbortController()];
      const working = worker.work((job) => done.push(Date.now() >= (job.deliverAt ?? 0) ? job.text() : "early"), {
        signal: stop.signal,
      });
      await source.append("a", "never", { delayMs: 3_600_000 });
      for (const round of [1, 2]) {
        await source.append("a", `late ${round}`, { delayMs: 700 });
        await source.append("a", `now ${round}`);
        await mirror(source, target);
        await eventually(() => done.length >= 2 * round);
        await worker.drained();
      }
      await mirror(source, target);
      await worker.drained();
      stop.abort();
      await working;
      expect(done.sort()).toEqual(["late 1", "late 2", "now 1", "now 2"]);
      expect(await worker.state()).toMatchObject({ pending: 1, delayed: 1, ackPending: 0 });
    },
  );
});
