// An event-sourced service: each account is a subject, commands use optimistic concurrency, and a
// projection keeps every balance.
//
//   node docs/examples/bank.mjs DIR
import { FileStore, parseSubjectToken, subjectToken } from "blkstore";

const store = await FileStore.open(process.argv[2] ?? "./bank-data");
const events = await store.stream("ACCOUNTS", { subjects: ["account.*"] });

// A name comes from a user. As a token, "*" is only a name, and an email address is one token.
const subjectOf = (name) => `account.${subjectToken(name)}`;
const nameOf = (subject) => parseSubjectToken(subject.split(".")[1]);

/** Replays one account. Its version is the sequence of its last event, or 0. */
async function load(name) {
  const account = { balance: 0, version: 0 };
  for await (const event of events.read({ subjects: subjectOf(name) })) {
    account.balance += event.json().amount;
    account.version = event.seq;
  }
  return account;
}

/** Stores the events that `decide` returns, all or none, unless one of the accounts changed meanwhile. */
async function execute(names, decide) {
  for (;;) {
    const accounts = await Promise.all(names.map(load));
    const messages = decide(...accounts).map((event, i) => ({
      subject: subjectOf(names[i]),
      data: JSON.stringify(event),
      expectLastSubjectSeq: accounts[i].version,
    }));
    try {
      return await events.appendBatch(messages);
    } catch (error) {
      if (error.code !== "WRONG_LAST_SEQ") throw error;
    }
  }
}

class InsufficientFunds extends Error {}

const deposit = (name, amount) => execute([name], () => [{ type: "deposited", amount }]);

const transfer = (from, to, amount) =>
  execute([from, to], (payer) => {
    if (payer.balance < amount) throw new InsufficientFunds();
    return [
      { type: "sent", amount: -amount, to },
      { type: "received", amount, from },
    ];
  });

// The projection is saved together with its position, so after a crash it applies no event twice.
const snapshots = await store.stream("PROJECTIONS", { maxMessagesPerSubject: 1 });
const view = (await snapshots.last("balances"))?.json() ?? { seq: 0, balances: {} };

async function catchUp() {
  for await (const event of events.read({ from: view.seq + 1 })) {
    view.balances[event.subject] = (view.balances[event.subject] ?? 0) + event.json().amount;
    view.seq = event.seq;
  }
  await snapshots.append("balances", JSON.stringify(view));
}

console.log(`The projection resumes after event ${view.seq}`);
await deposit("ada", 90);

// Five transfers race for money that covers three.
const outcomes = await Promise.allSettled(Array.from({ length: 5 }, () => transfer("ada", "bob@example.com", 30)));
const failures = outcomes.filter(({ status }) => status === "rejected");
for (const { reason } of failures) if (!(reason instanceof InsufficientFunds)) throw reason;
console.log(`${outcomes.length - failures.length} transfers made, ${failures.length} refused`);

await catchUp();
for (const [subject, balance] of Object.entries(view.balances)) console.log(`${nameOf(subject)}: ${balance}`);
await store.close();
