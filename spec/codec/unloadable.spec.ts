// A codec whose package is missing on this machine.

import { describe, expect, it, vi } from "vitest";
import { refusal, testStore, texts } from "../support/stores.js";

vi.mock("../../lib/util/packages.js", async (original) => {
  const real = await original<typeof import("../../lib/util/packages.js")>();
  const loadPackage = (name) => {
    if (name === "lz4-napi" && globalThis.lz4IsInstalled !== true) throw new Error("Cannot find module");
    return real.loadPackage(name);
  };
  return { ...real, loadPackage };
});

describe("a codec that cannot load", () => {
  it("is refused when it is set, and nothing changes", async () => {
    const { store, stream } = await testStore();
    const error = await refusal(store.stream("NEW", { compression: "lz4" }), "UNSUPPORTED");
    expect(error.message).toContain("lz4");
    await refusal(stream.update({ compression: "lz4", maxMessages: 1 }), "UNSUPPORTED");
    expect([await store.streamNames(), stream.config]).toEqual([["S"], {}]);
  });

  it("is refused for a batch before it is acknowledged", async () => {
    const { stream } = await testStore({ sync: { intervalMs: 1000 } }, { compression: "producer" });
    await refusal(stream.appendBatch([{ subject: "a", data: "x" }], { compression: "lz4" }), "UNSUPPORTED");
    await stream.append("a", "next");
    await stream.flush();
    expect(await texts(stream)).toEqual(["next"]);
  });

  it("is reported by a stream that has it already, which opens and can be given another", async () => {
    globalThis.lz4IsInstalled = true;
    // The other machine has its own copy of the library, which remembers that the codec has loaded.
    vi.resetModules();
    const elsewhere = await import("../../lib/index.js");
    const fixture = await testStore();
    await fixture.reopen(async () => {
      const store = await elsewhere.FileStore.open(fixture.dir);
      await (await store.stream("S", { compression: "lz4" })).append("a", "kept");
      await store.close();
      globalThis.lz4IsInstalled = false;
    });
    expect(fixture.eventsOf("error")).toMatchObject([{ stream: "S", error: { code: "UNSUPPORTED" } }]);
    const stream = await fixture.store.stream("S", { compression: "lz4", maxMessages: 10 });
    await refusal(stream.seal(), "UNSUPPORTED");
    await stream.update({ compression: "s2" });
    await stream.seal();
    expect(await texts(stream)).toEqual(["kept"]);
  });
});
