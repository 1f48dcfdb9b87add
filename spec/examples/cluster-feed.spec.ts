// Runs the example of an HTTP service under node:cluster, and kills the worker that holds its store.

import { readdirSync } from "node:fs";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { expect, it, vi } from "vitest";
import { tempFolder } from "../support/folders.js";
import { launch } from "../tools/support.js";

it("the cluster's feed resumes where it stopped, after the holder of the store is killed", async () => {
  const folder = tempFolder();
  const { result } = launch(process.execPath, ["docs/examples/cluster-feed.mjs", folder, 0]);
  const listening = (count) => vi.waitFor(() => expect(result.out.match(/port/g)).toHaveLength(count), 60_000);
  await listening(2);
  const port = Number(/port (\d+)/.exec(result.out)[1]);
  const send = (method, headers, body = undefined) =>
    new Promise((resolve, reject) =>
      request({ host: "127.0.0.1", port, path: "/events", method, headers, agent: false }, resolve)
        .on("error", reject)
        .end(body),
    );
  const post = async (body) => Number(await text(await send("POST", { "Idempotency-Key": body }, body)));
  const read = async (lastSeen, count) => {
    let received = "";
    for await (const chunk of await send("GET", { "Last-Event-ID": lastSeen })) {
      received += chunk;
      if (received.split("\n\n").length > count) break;
    }
    return received;
  };

  expect([await post("one"), await post("two")]).toEqual([1, 2]);
  expect(await read(0, 2)).toBe("id: 1\ndata: one\n\nid: 2\ndata: two\n\n");
  const claim = readdirSync(folder).find((name) => /^LOCK\.(kernel|fallback)\./.test(name));
  process.kill(Number(claim.split(".")[3]), "SIGKILL");
  await listening(3);
  const resumed = read(2, 2);
  expect([await post("two"), await post("three"), await post("four")]).toEqual([2, 3, 4]);
  expect(await resumed).toBe("id: 3\ndata: three\n\nid: 4\ndata: four\n\n");
  expect(result.err).toBe("");
});
