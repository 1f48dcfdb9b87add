// A call that the holder is in the middle of when it starts to close.

import { expect, it } from "vitest";
import { simulatedOpeners } from "./simulated.js";

it("gives a consumer its config, whichever disk call of its creation the closing starts at", async () => {
  for (let calls = 0, wasReached = true; wasReached; calls++) {
    const { processes, inTime } = await simulatedOpeners(2);
    const [holder, client] = processes;
    const stream = await client.store.stream("S");
    let [left, closing] = [calls, undefined];
    holder.disk.intercept = () => {
      if (left-- === 0) closing = holder.store.close();
    };
    const consumer = await inTime(stream.consumer("c", { maxDeliver: 3 }));
    expect(consumer.config, `at call ${calls}`).toMatchObject({ maxDeliver: 3 });
    wasReached = closing !== undefined;
    await inTime(Promise.resolve(closing));
  }
});
