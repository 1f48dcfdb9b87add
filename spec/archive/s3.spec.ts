// The archive on a real S3 server.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it, vi } from "vitest";
import { archive, restore, snapshots } from "../../lib/archive/index.js";
import { S3Target } from "../../lib/archive/s3-target.js";
import { BUCKET, CREDENTIALS, clientOf, environmentOf, S3_PROGRAMS, startMinio } from "../../tools/bench/minio.js";
import { fill, range, refusal, testStore, texts } from "../support/stores.js";
import { freshPath, launch, ok, run, textsOf } from "../tools/support.js";
import { DAY, restoredTexts } from "./support.js";

describe.skipIf(!S3_PROGRAMS)(`MinIO${S3_PROGRAMS ? "" : " (skipped: BLKSTORE_S3 names no folder)"}`, () => {
  let [home, server] = ["", undefined];
  beforeAll(async () => {
    home = mkdtempSync(join(tmpdir(), "blkstore-minio-"));
    server = await startMinio(home);
  });
  afterAll(async () => {
    await server?.stop();
    rmSync(home, { recursive: true, force: true });
  });
  const at = (path, more = {}) => ({ url: `s3://${path}`, client: clientOf(server.endpoint, more) });

  it("takes snapshots, expires them and restores, apart from its neighbours", async () => {
    const [fixture, neighbour] = [await testStore({}, { blockSize: 200_000 }), await testStore()];
    const place = at(`${BUCKET}/shop/ü b`);
    await archive(neighbour.store, at(`${BUCKET}/shop`));
    for (const _ of range(1, 3)) {
      fixture.now += 20 * DAY;
      await fill(fixture.stream, 300, { length: 1000 });
      await archive(fixture.store, place);
    }
    expect(await snapshots(place)).toHaveLength(2);
    expect(await restoredTexts(place)).toEqual(await texts(fixture.stream));
    expect(await restoredTexts(at(`${BUCKET}/shop/`))).toEqual([]);
  });

  it("lists and deletes more objects than fit in one request", async () => {
    const target = await S3Target.open(BUCKET, ["many"], clientOf(server.endpoint));
    const names = range(1000, 2004).map((each) => `data/${each}`);
    for (let from = 0; from < names.length; from += 20)
      await Promise.all(names.slice(from, from + 20).map((name) => target.put(name, Buffer.alloc(0))));
    expect(await target.list("data")).toEqual(names);
    await target.delete(names);
    expect([await target.list("data"), await target.get(names[0])]).toEqual([[], undefined]);
  });

  it("names wrong credentials and a missing bucket, even when following or with ifMissing", async () => {
    const { store } = await testStore();
    const wrong = at(`${BUCKET}/x`, { credentials: { ...CREDENTIALS, secretAccessKey: "wrong" } });
    for (const [place, code, words] of [
      [wrong, "INVALID_CONFIG", "Check the credentials"],
      [at("no-such-bucket"), "NOT_FOUND", 'Create the bucket "no-such-bucket"'],
    ]) {
      expect((await refusal(archive(store, place, { follow: true }), code)).message).toContain(words);
      await refusal(restore(place, freshPath(), { ifMissing: true }), code);
    }
    const env = { ...environmentOf(server.endpoint), AWS_ACCESS_KEY_ID: "nobody" };
    const { status, err } = await run(["snapshots", `s3://${BUCKET}`], { env });
    expect([status, err]).toEqual([1, expect.stringContaining("Check the credentials")]);
  });

  it("loses no more than an interval and one upload when the writer is killed and its folder is removed", async () => {
    const [dir, url, env] = [freshPath(), `s3://${BUCKET}/killed`, environmentOf(server.endpoint)];
    for (const _ of range(1, 2)) {
      const { child, result, ended } = launch(process.execPath, ["spec/archive/writer.mjs", dir, url], env);
      await vi.waitFor(() => expect(result.out.split("\n").length).toBeGreaterThan(6), { timeout: 60_000 });
      child.kill("SIGKILL");
      // A snapshot starts once the one before has ended and the interval is over, so it has all that was stored by then.
      const safe = Number((await ended).out.match(/\d+/g).at(-2));
      rmSync(dir, { recursive: true });
      await ok(["restore", url, dir, "--if-missing"], { env });
      const numbers = (await textsOf(dir)).map(Number);
      expect(safe).toBeGreaterThan(0);
      expect(numbers.length).toBeGreaterThanOrEqual(safe);
      expect(numbers).toEqual(range(1, numbers.length));
    }
  });
});
