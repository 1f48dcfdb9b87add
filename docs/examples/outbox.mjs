// A projection and an outbox that apply each event once, wherever the process is killed. Each stores its position in
// the same commit as its result.
//
//   node docs/examples/outbox.mjs DIR
import { FileStore } from "blkstore";

const store = await FileStore.open(process.argv[2] ?? "./outbox-data");
const orders = await store.stream("ORDERS");
await orders.append("order.placed", JSON.stringify({ customer: "ada", amount: 30 }));

// The projection keeps each customer's total. With `follow: true`, either read would go on to wait for more.
const totals = await store.bucket("totals");
const numberAt = async (key) => (await totals.get(key))?.json() ?? 0;

async function project() {
  for await (const event of orders.read({ from: (await numberAt("position")) + 1 })) {
    const { customer, amount } = event.json();
    const key = `total.${customer}`;
    await totals.batch([
      { key, value: String((await numberAt(key)) + amount) },
      { key: "position", value: String(event.seq) },
    ]);
  }
}

// The outbox turns each event into one job. Its worker may still run twice, so the job's key is for the mail service,
// as an idempotency key.
const outbox = await store.stream("OUTBOX", { retention: "workqueue" });

async function relay() {
  const producer = await outbox.producer({ id: "receipts" });
  for await (const event of orders.read({ from: Number(producer.cursor ?? 0) + 1 }))
    await producer.send("mail.receipt", event.data, { key: `receipt-${event.seq}`, cursor: String(event.seq) });
  await producer.close();
}

await Promise.all([project(), relay()]);
console.log(`ada has spent ${await numberAt("total.ada")}; receipts to send: ${(await outbox.state()).messages}`);
await store.close();
