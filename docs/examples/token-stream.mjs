// Answers that arrive a token at a time, and that a browser can resume after a lost connection or a reload.
//
//   node docs/examples/token-stream.mjs DIR PORT
//
// POST / starts an answer and returns its path. In the browser, `new EventSource(path)` gets each token and then an
// event "end" or "deleted". DELETE removes the answer, and stops it if it is still being written.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { FileStore, subjectToken } from "blkstore";

const store = await FileStore.open(process.argv[2] ?? "./token-data");
const answers = await store.stream("ANSWERS", { maxAgeMs: 86_400_000 });

// Each answer is a subject, and a message's key is the name of its event.
const subjectOf = (path) => `answer.${subjectToken(path)}`;
const isLast = ({ key }) => key === "end" || key === "deleted";

/** Once the answer has been deleted, the expectation fails, so that no token comes after that. */
async function write(subject, seq) {
  const append = (key, token) => answers.append(subject, JSON.stringify(token), { key, expectLastSubjectSeq: seq });
  for (const token of ["Four", " lines", "\nof", " text"])
    ({ seq } = await sleep(100).then(() => append("message", token)));
  await append("end", "");
}

async function serve(request, response) {
  if (request.method === "POST") {
    const path = `/${randomUUID()}`;
    const { seq } = await answers.append(subjectOf(path), '""', { key: "start" });
    write(subjectOf(path), seq).catch((error) => error.code === "WRONG_LAST_SEQ" || console.error(error));
    return response.writeHead(201).end(path);
  }
  const subjects = subjectOf(request.url);
  const last = await answers.last(subjects);
  if (!last) return response.writeHead(404).end();
  if (request.method === "DELETE") {
    // A rollup removes the tokens, and tells those who are listening.
    await answers.append(subjects, '""', { key: "deleted", rollup: true });
    return response.writeHead(204).end();
  }
  // The browser sends the id of its last event when it connects again, and gives up on a 204.
  const seen = Number(request.headers["last-event-id"] ?? 0);
  if (!Number.isSafeInteger(seen) || seen < 0) return response.writeHead(400).end();
  if (isLast(last) && seen >= last.seq) return response.writeHead(204).end();
  const gone = new AbortController();
  response.on("close", () => gone.abort());
  response.writeHead(200, { "Content-Type": "text/event-stream", "Cache-Control": "no-store" });
  for await (const event of answers.read({ subjects, from: seen + 1, follow: true, signal: gone.signal })) {
    response.write(`id: ${event.seq}\nevent: ${event.key}\ndata: ${event.text()}\n\n`);
    if (isLast(event)) break;
  }
  response.end();
}

const server = createServer((request, response) =>
  serve(request, response).catch((error) => {
    if (error.name !== "AbortError") console.error(error);
    response.destroy();
  }),
);
server.listen(Number(process.argv[3] ?? 8080), "127.0.0.1", () =>
  console.log(`http://127.0.0.1:${server.address().port}`),
);
