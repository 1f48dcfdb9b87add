import { existsSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { holdingsBeside, sample } from "../nats/support/imports.js";
import { SAMPLE_KEY } from "../nats/support/samples.js";
import { NEEDS_SERVERS, PEERS } from "../nats/support/servers.js";
import { clusterStore, ownServer, readAll } from "../nats/support/stores.js";
import { freshPath, json, numbers, ok, run } from "./support.js";

it("reports on nats-server's folder as the server does, and suggests no command of ours", async () => {
  const folder = sample("newest", "stopped");
  const { messages, bytes } = holdingsBeside(folder).ORDERS;
  const { streams } = await json(["du", folder]);
  expect(streams.find(({ name }) => name === "ORDERS")).toMatchObject({ messages, logicalBytes: bytes });
  expect(await ok(["du", folder])).not.toContain("blkstore ");
});

it("imports an encrypted folder with the key from the environment", async () => {
  const [folder, dir] = [sample("newest", "aes"), freshPath()];
  const args = ["import-nats", folder, dir, "--rename", "ORDERS=OLD"];
  expect(await run(args)).toMatchObject({ status: 1, err: expect.stringContaining("BLKSTORE_NATS_KEY") });
  expect(existsSync(dir)).toBe(false);
  const { streams } = await json(args, { env: { BLKSTORE_NATS_KEY: SAMPLE_KEY } });
  expect(streams).toMatchObject([{ name: "OLD", messages: holdingsBeside(folder).ORDERS.messages }]);
});

it("has no default server for mirror", async () => {
  expect(await run(["mirror", freshPath(), "S"])).toMatchObject({
    status: 2,
    err: expect.stringContaining("--server"),
  });
});

describe.skipIf(!PEERS)(`mirror${NEEDS_SERVERS}`, () => {
  it("logs in from the environment, and copies each message once", async () => {
    const token = "for-this-test";
    const server = await ownServer("newest", { rest: `authorization { token: "${token}" }` });
    const args = ["mirror", await numbers(3), "S", "--server", server.url];
    const env = { BLKSTORE_NATS_TOKEN: token };
    await ok(args, { env });
    expect(await ok(args, { env })).toBe("The cluster's S now holds 3 messages.\n");
    const copied = await readAll(await (await clusterStore(server, { token })).stream("S"));
    expect(copied.map((message) => message.text())).toEqual(["1", "2", "3"]);
  });
});
