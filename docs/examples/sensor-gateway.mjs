// A sensor gateway on a fixed disk budget. Readings pile up while the uplink is down, the oldest give
// way, and the rest go out in batches once it is back.
//
//   node docs/examples/sensor-gateway.mjs DIR
import { FileStore, subjectToken } from "blkstore";

const BUDGET = 1024 * 1024;
const [SENSORS, ROUNDS] = [50, 1000];

// A sensor names itself, so its id may hold dots, spaces or wildcards.
const subjectOf = (id) => `sensor.${subjectToken(id)}`;

const store = await FileStore.open(process.argv[2] ?? "./gateway-data", { maxDiskBytes: BUDGET });
// Readings that have waited an hour are compressed harder, so that a long outage loses fewer of them.
const readings = await store.stream("READINGS", {
  subjects: ["sensor.*"],
  blockSize: 32 * 1024,
  cold: { afterMs: 3_600_000 },
});
// Alarms share the budget, but are never evicted.
const alarms = await store.stream("ALARMS", { discard: "new" });
await alarms.append("alarm.uplink", "the uplink is down");
const uplink = await readings.consumer("uplink", { ack: "all" });

const producer = await readings.producer({ lingerMs: 20, bufferBytes: 256 * 1024 });
for (let round = 0; round < ROUNDS; round++) {
  for (let sensor = 0; sensor < SENSORS; sensor++) {
    const reading = { round, celsius: 15 + Math.random() * 10 };
    await producer.ready();
    producer.send(subjectOf(`hall-a/${sensor}`), JSON.stringify(reading));
  }
}
await producer.close();

const { messages } = await readings.state();
const { diskBytes, logicalBytes } = await store.usage();
console.log(`took ${SENSORS * ROUNDS} readings and kept the newest ${messages}`);
console.log(`${logicalBytes} bytes of messages lie in ${diskBytes} of the ${BUDGET} allowed`);
console.log(`sensor 7 last reported in round ${(await readings.last(subjectOf("hall-a/7"))).json().round}`);

/** Stands in for a request to a server. */
async function upload(batch) {
  return batch.length;
}

let uploaded = 0;
for (;;) {
  const batch = await uplink.fetch({ max: 500 });
  if (batch.length === 0) break;
  uploaded += await upload(batch);
  // With ack "all", the last message's ack covers the batch.
  await batch.at(-1).ack();
}
console.log(`uploaded ${uploaded}, ${(await uplink.state()).pending} to go`);
console.log(`alarms kept: ${(await alarms.state()).messages}`);
await store.close();
