import { describe, expect, it } from "vitest";
import { SimulatedClock } from "./simulated-clock.js";
import { SimulatedDisk } from "./simulated-disk.js";

async function put(disk, path, text) {
  const file = await disk.open(path, "create");
  await file.write(Buffer.from(text), 0);
  await file.sync();
  await disk.syncFolder("/");
  return file;
}

/** Every distinct state that a power cut leaves after `history`, with runs of one byte shortened to one. */
async function outcomes(history, options = {}) {
  const seen = new Set();
  for (let seed = 0; seed < 400; seed++) {
    const disk = new SimulatedDisk({ seed, ...options });
    const files = [...((await history(disk)) ?? disk).powerCut().snapshot()];
    const shown = files.map(([path, bytes]) => `${path}=${bytes.toString().replace(/(.)\1+/g, "$1")}`);
    seen.add(shown.sort().join(" ").replaceAll("\0", "0"));
  }
  return [...seen].sort();
}

describe("a power cut", () => {
  it("keeps what was synced, and loses, tears or zeroes the rest", async () => {
    const seen = await outcomes(async (disk) => {
      await (await put(disk, "/f", "a")).write(Buffer.alloc(9000, "b"), 1);
    });
    expect(seen).toEqual(expect.arrayContaining(["/f=a", "/f=ab", "/f=a0", "/f=a0b", "/f=ab0b"]));
    expect(seen.filter((state) => !state.startsWith("/f=a"))).toEqual([]);
  });

  it("keeps any subset of unsynced names, and a rename whole", async () => {
    const seen = await outcomes(async (disk) => {
      await put(disk, "/f", "old");
      await put(disk, "/g", "new");
      await put(disk, "/h", "x");
      await disk.rename("/g", "/f");
      await disk.unlink("/h");
    });
    expect(seen).toEqual(["/f=new", "/f=new /h=x", "/f=old /g=new", "/f=old /g=new /h=x"]);
  });

  it("can lose a write made while a sync was under way", async () => {
    const seen = await outcomes(async (disk) => {
      const file = await put(disk, "/f", "a");
      await Promise.all([file.sync(), file.write(Buffer.from("b"), 0)]);
    });
    expect(seen).toEqual(["/f=a", "/f=b"]);
  });

  it("can lose pages of a failed sync that reads still showed and a later sync seemed to save", async () => {
    const seen = await outcomes(async (disk) => {
      const file = await put(disk, "/f", "a");
      await file.write(Buffer.from("b"), 1);
      disk.intercept = () => "EIO";
      await expect(file.sync()).rejects.toMatchObject({ code: "EIO" });
      disk.intercept = undefined;
      await file.sync();
      expect(disk.snapshot().get("/f").toString()).toBe("ab");
    });
    expect(seen).toEqual(["/f=a0", "/f=ab"]);
  });

  it("can lose what a kill left in the cache", async () => {
    const seen = await outcomes(async (disk) => {
      await (await put(disk, "/f", "a")).write(Buffer.from("b"), 0);
      const next = disk.kill();
      expect(next.snapshot().get("/f").toString()).toBe("b");
      return next;
    });
    expect(seen).toEqual(["/f=a", "/f=b"]);
  });

  it.each([
    ["file", "/f.tmp=b /f="],
    ["temporary", "/f.tmp= /f=a"],
    ["folder", ""],
  ])("shows that %s syncs were suppressed", async (suppress, loss) => {
    const history = async (disk) => void (await Promise.all([put(disk, "/f", "a"), put(disk, "/f.tmp", "b")]));
    expect(await outcomes(history)).toEqual(["/f.tmp=b /f=a"]);
    expect(await outcomes(history, { suppress })).toContain(loss);
  });
});

it("fills up, and frees a file's room once it is unlinked and closed", async () => {
  const disk = new SimulatedDisk({ capacity: 3 * 4096 });
  const peak = disk.watchPeak("/");
  const file = await disk.open("/f", "create");
  expect(await file.write(Buffer.alloc(10_000), 0)).toBe(8192);
  await expect(file.write(Buffer.alloc(1), 8192)).rejects.toMatchObject({ code: "ENOSPC" });
  await disk.unlink("/f");
  await expect(disk.makeFolder("/d")).rejects.toMatchObject({ code: "ENOSPC" });
  await file.close();
  await disk.makeFolder("/d");
  expect([disk.usedBytes, peak()]).toEqual([2 * 4096, 3 * 4096]);
});

it("halts before the chosen call, and frees the lock of a killed process", async () => {
  const disk = new SimulatedDisk();
  await disk.lock("/");
  await expect(disk.lock("/")).rejects.toMatchObject({ code: "LOCKED" });
  const halted = disk.haltAfter(1);
  await disk.makeFolder("/made");
  void disk.makeFolder("/never");
  await halted;
  const next = disk.kill();
  await next.lock("/");
  expect((await next.list("/")).sort()).toEqual(["LOCK", "made"]);
});

it("orders and fails concurrent calls by the seed alone", async () => {
  const run = async (seed) => {
    const disk = new SimulatedDisk({ seed });
    disk.faultRate = 0.3;
    const log = [];
    const make = async (name) => log.push(name + (await disk.makeFolder(`/${name}`).catch((error) => error.code)));
    await Promise.all([..."abcdefgh"].map(make));
    return log;
  };
  expect(await run(1)).toEqual(await run(1));
  expect(await run(1)).not.toEqual(await run(2));
});

it("fires timers as time passes, but not when the wall clock jumps", async () => {
  const clock = new SimulatedClock({ now: 1000 });
  const fired = [];
  for (const delay of [30, 10, 99]) clock.after(delay, () => fired.push(clock.now()));
  clock.after(20, () => fired.push("cancelled"))();
  clock.jump(500);
  await clock.advance(50);
  expect([fired, clock.now(), clock.pendingTimers]).toEqual([[1510, 1530], 1550, 1]);
});
