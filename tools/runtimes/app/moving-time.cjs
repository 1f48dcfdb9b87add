// Checks that a test framework's fake timers move the store's time, as docs/platforms.md says they do.

const assert = require("node:assert/strict");

/** `advance` moves the fake timers and the fake date on by some milliseconds. */
exports.movingTime = async ({ FileStore }, advance) => {
  const store = await FileStore.memory();
  const stream = await store.stream("JOBS");
  const consumer = await stream.consumer("worker", { ackWaitMs: 30_000 });
  await stream.append("job", "first");
  await stream.append("note", "brief", { ttlMs: 60_000 });
  assert.equal((await stream.get(1)).timestamp, Date.now());
  assert.equal((await consumer.fetch()).length, 2);
  assert.equal((await consumer.fetch()).length, 0);

  await advance(30_001);
  const again = await consumer.fetch();
  assert.equal(again.map((delivery) => delivery.deliveryCount).join(), "2,2");
  await advance(30_000);
  assert.equal(await stream.get(2), undefined);
  await store.close();
};
