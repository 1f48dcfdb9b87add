import { once } from "node:events";
import { createServer } from "node:http";
import { expect, it, onTestFinished, vi } from "vitest";
import { environmentOf } from "../../tools/bench/minio.js";
import { freshPath, json, numbers, ok, run, start, textsOf } from "../tools/support.js";

it("says how to install the AWS SDK if it is missing", async () => {
  const asModule = (code) => `data:text/javascript,${encodeURIComponent(code)}`;
  const hook = asModule(`export const resolve = (name, context, next) => next(name.replace("@aws-sdk/", "@absent/"))`);
  const register = asModule(`(await import("node:module")).register(${JSON.stringify(hook)})`);
  const server = createServer((_, answer) => answer.writeHead(404).end()).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const env = { ...environmentOf(`http://127.0.0.1:${server.address().port}`), NODE_OPTIONS: `--import=${register}` };
  const { status, err } = await run(["snapshots", "s3://bucket"], { env });
  expect([status, err]).toEqual([1, expect.stringContaining("npm install @aws-sdk/client-s3")]);
});

it("archives, lists and restores", async () => {
  const [dir, place, copy] = [await numbers(2), freshPath(), freshPath()];
  expect(await ok(["restore", place, copy, "--if-missing"])).toContain("holds no snapshot");
  const following = start(["archive", dir, place, "--follow", "--keep", "7d"]);
  await vi.waitFor(async () => expect(await json(["snapshots", place])).toHaveLength(1), { timeout: 60_000 });
  await ok(["put", dir, "S", "--subject", "a"], { input: "3\n" });
  following.child.kill("SIGTERM");
  expect(await following.ended).toMatchObject({ status: 0, out: expect.stringMatching(/^Added \d snapshots/) });

  const [first] = /^\d{4}\S+/m.exec(await ok(["snapshots", place]));
  await ok(["restore", place, copy, "--at", first]);
  expect(await textsOf(copy)).toEqual(["1", "2"]);
  expect(await ok(["restore", place, copy, "--if-missing"])).toContain("holds a store");
  const { status, err } = await run(["archive", await numbers(1), place]);
  expect([status, err]).toEqual([1, expect.stringContaining("another store")]);
});
