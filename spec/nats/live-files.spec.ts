import { join } from "node:path";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { describe, expect, it } from "vitest";
import { importNats, natsUsage } from "../../lib/nats/index.js";
import { tempFolder } from "../support/folders.js";
import { Random } from "../support/random.js";
import { sample } from "../support/scale.js";
import { range } from "../support/stores.js";
import { holdingsOf } from "./support/history.js";
import { expectServersOwnAnswers, holdingsIn, imported } from "./support/imports.js";
import { KINDS, makeSample } from "./support/samples.js";
import { BINARIES, NEEDS_SERVERS, PEERS, type Version } from "./support/servers.js";
import { clusterStore, localStore, ownServer, readAll } from "./support/stores.js";

describe.skipIf(!PEERS).each(sample(Object.keys(BINARIES) as Version[], [2]))(
  `files fresh from %s${NEEDS_SERVERS}`,
  (version) => {
    it.each(sample(KINDS, [0, 2]))("give the server's own answers: %s", async (kind) => {
      const folder = join(tempFolder(), kind);
      // Enough to take a backup past one S2 chunk.
      await makeSample(version, kind, folder, kind === "backups" ? 7000 : 500);
      await expectServersOwnAnswers(folder, kind);
    });

    // After these histories 2.9.10 contradicts itself if it was killed or limits subjects, and 2.10.27 spoils
    // a compressed block when it erases in one. Neither leaves an answer to compare with.
    const signals = version === "2.9" ? (["SIGINT"] as const) : (["SIGINT", "SIGKILL"] as const);
    it.each(signals)("match the restarted server after random histories and %s", async (signal) => {
      const server = await ownServer(version);
      let nats = await server.connect();
      const [client, { streams }] = [jetstream(nats), await jetstreamManager(nats)];
      const play = async (seed: number) => {
        const [random, name] = [new Random(seed), `SEED${seed}`];
        const subject = () => `${name}.${random.below(5)}`;
        const limits = random.pick([{}, { max_msgs: 30 }, version === "2.9" ? {} : { max_msgs_per_subject: 4 }]);
        const compression = version !== "2.9" && random.chance(0.5) ? { compression: "s2" as const } : {};
        const mayErase = version !== "2.10" || !compression.compression;
        await streams.add({ name, subjects: [`${name}.*`], max_bytes: 120_000, ...limits, ...compression });
        for (let [step, lastSeq] = [0, 0]; step < 150; step++) {
          const near = Math.max(1, lastSeq - random.below(40));
          if (random.chance(0.85)) lastSeq = (await client.publish(subject(), "x".repeat(random.below(2500)))).seq;
          else if (random.chance(0.8))
            await streams.deleteMessage(name, near, random.chance(0.3) && mayErase).catch(() => false);
          else await streams.purge(name, random.pick([{ filter: subject() }, { seq: near }, { keep: 20 }]));
        }
      };
      await Promise.all(range(1, Number(process.env.BLKSTORE_FUZZ_RUNS ?? 8)).map(play));
      await nats.close();
      await server.stop(signal);
      const ours = await holdingsIn((await imported(server.folder)).store);
      await server.start();
      nats = await server.connect();
      expect(ours).toEqual(await holdingsOf(nats).finally(() => nats.close()));
    });
  },
);

describe.skipIf(!PEERS)(`an import from the newest server${NEEDS_SERVERS}`, () => {
  it("keeps a message over our default size, and says what it could not keep", async () => {
    const server = await ownServer("newest", { rest: "max_payload: 10MB" });
    const nats = await server.connect();
    const [client, manager] = [jetstream(nats), await jetstreamManager(nats)];
    const config = { subjects: ["a.>"], retention: "interest", max_age: 3600e9, allow_msg_ttl: true } as const;
    await manager.streams.add({ name: "S", ...config, subjects: [...config.subjects] });
    await manager.consumers.add("S", { durable_name: "c", ack_policy: "explicit" });
    await client.publish("a.*", "a wildcard");
    await client.publish("a.b", "for ever", { ttl: "never" });
    await client.publish("a.b", "a while", { ttl: "1m30s" });
    await client.publish("a.b", Buffer.alloc(9 * 1024 * 1024), { msgID: "x".repeat(2000) });
    await nats.close();
    await server.stop();

    const { store, notices } = await imported(server.folder);
    const stream = await store.stream("S");
    expect(await readAll(stream)).toMatchObject([{ seq: 2 }, { seq: 3, ttlMs: 90_000 }, { seq: 4 }]);
    expect(stream.config).toMatchObject({ retention: "limits", maxAgeMs: 3_600_000 });
    const topics = [/left out: 1.*sequence 1 on "a\.\*"/, /never/, /"interest"/, /Consumers/];
    expect(notices).toEqual(topics.map((topic) => expect.stringMatching(topic)));
  });

  it("brings back what NatsStore wrote, and catches up on a second run", async () => {
    const server = await ownServer("newest");
    const remote = await (await clusterStore(server)).stream("S");
    await remote.append("any.subject", null, { key: "k", id: "one", headers: { "Nats-X": " y" } });
    const store = await localStore();
    await importNats(server.folder, store);
    await remote.appendBatch(range(1, 2).map((n) => ({ subject: "b", data: String(n) })));
    await importNats(server.folder, store);
    const stream = await store.stream("S");
    expect(await readAll(stream)).toMatchObject((await readAll(remote)).map((message) => ({ ...message })));
    expect(stream.config.subjects).toBeUndefined();
    expect((await natsUsage(server.folder)).logicalBytes).toBe((await remote.state()).bytes);
  });
});
