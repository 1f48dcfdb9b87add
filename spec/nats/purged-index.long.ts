// Imports a 2.9 stream of several blocks after a purge has left its first index miscounted.

import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { expect, it } from "vitest";
import { Random } from "../support/random.js";
import { range } from "../support/stores.js";
import { holdingsOf } from "./support/history.js";
import { holdingsIn, imported } from "./support/imports.js";
import { NEEDS_SERVERS, PEERS } from "./support/servers.js";
import { officialClient, ownServer } from "./support/stores.js";

it.skipIf(!PEERS)(`25,000 orders from 2.9 match the restarted server${NEEDS_SERVERS}`, async () => {
  const server = await ownServer("2.9");
  const nats = await officialClient(server);
  const [client, { streams }, random] = [jetstream(nats), await jetstreamManager(nats), new Random(1)];
  await streams.add({ name: "ORDERS", subjects: ["orders.*"], max_msgs_per_subject: 3 });
  for (const _ of range(1, 50)) {
    await Promise.all(range(1, 500).map(() => client.publish(`orders.${random.below(10_000)}`, "x".repeat(300))));
  }
  await streams.purge("ORDERS", { seq: 1234 });
  await server.stop();
  const { store, notices } = await imported(server.folder);
  await server.start();
  const expected = await holdingsOf(await officialClient(server));
  expect(expected.ORDERS.firstSeq).toBeGreaterThanOrEqual(1234);
  expect([await holdingsIn(store), notices]).toEqual([expected, []]);
});
