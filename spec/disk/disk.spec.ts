import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { afterEach, describe, expect, it, vi } from "vitest";
import { nodeDisk } from "../../lib/disk/node-disk.js";
import { tempFolder } from "../support/folders.js";
import { SimulatedDisk } from "../support/simulated-disk.js";

const failure = (call) => call.then(undefined, (error) => error.code);

// One contract for both, since what the simulation proves holds only if it behaves as the real disk does.
describe.each([
  ["the real disk", () => [nodeDisk, tempFolder()]],
  ["the simulated disk", () => [new SimulatedDisk(), "/"]],
])("%s", (_name, setUp) => {
  it.each([100, 2 ** 20])("writes and reads %i bytes at a position", async (size) => {
    const [disk, folder] = setUp();
    const bytes = randomBytes(size + 7).subarray(7);
    const file = await disk.open(join(folder, "f"), "create");
    expect(await file.write(bytes, 5000)).toBe(size);
    await file.sync();
    const into = Buffer.alloc(size + 10, 1);
    expect(await file.read(into, 4998)).toBe(size + 2);
    expect(into.equals(Buffer.concat([Buffer.alloc(2), bytes, Buffer.alloc(8, 1)]))).toBe(true);
    expect([await file.length(), await file.read(into, size + 5000)]).toEqual([size + 5000, 0]);
    await file.close();
  });

  it("keeps contents in write mode, empties in create mode, and regrows with zeros", async () => {
    const [disk, folder] = setUp();
    const path = join(folder, "f");
    const file = await disk.open(path, "create");
    await file.write(Buffer.from("abcd"), 0);
    await file.truncate(2);
    await file.truncate(3);
    const [again, into] = [await disk.open(path, "write"), Buffer.alloc(3, 1)];
    await again.read(into, 0);
    expect(into.toString()).toBe("ab\0");
    const emptied = await disk.open(path, "create");
    expect(await disk.stat(path)).toMatchObject({ isFolder: false, fileBytes: 0 });
    await Promise.all([file, again, emptied].map((open) => open.close()));
  });

  it("renames, lists and removes, with the system's codes", async () => {
    const [disk, folder] = setUp();
    const [outer, a, b] = ["d", "d/a", "d/b"].map((name) => join(folder, name));
    expect(await failure(disk.makeFolder(a))).toBe("ENOENT");
    await disk.makeFolder(outer);
    expect(await failure(disk.makeFolder(outer))).toBe("EEXIST");
    for (const mode of ["read", "write"]) expect(await failure(disk.open(a, mode))).toBe("ENOENT");
    for (const path of [a, b]) await (await disk.open(path, "create")).close();
    await disk.rename(a, b);
    await disk.syncFolder(outer);
    expect(await disk.list(outer)).toEqual(["b"]);
    expect(await failure(disk.list(b))).toBe("ENOTDIR");
    expect(await failure(disk.removeFolder(outer))).toBe("ENOTEMPTY");
    await disk.unlink(b);
    await disk.removeFolder(outer);
    expect(await failure(disk.stat(outer))).toBe("ENOENT");
  });

  it("tells whether a path still leads to an open file", async () => {
    const [disk, folder] = setUp();
    const [a, b] = ["a", "b"].map((name) => join(folder, name));
    const file = await disk.open(a, "create");
    await file.write(Buffer.from("abc"), 0);
    await file.sync(true);
    expect(file.lengthAt(a)).toBe(3);
    await disk.rename(a, b);
    expect([file.lengthAt(a), file.lengthAt(b)]).toEqual([undefined, 3]);
    const other = await disk.open(a, "create");
    expect([file.lengthAt(a), other.lengthAt(a)]).toEqual([undefined, 0]);
    await Promise.all([file.close(), other.close()]);
  });

  it("refuses calls on a closed file, whose number another file may now have", async () => {
    const [disk, folder] = setUp();
    const closed = await disk.open(join(folder, "a"), "create");
    await closed.close();
    const other = await disk.open(join(folder, "b"), "create");
    expect(await failure(closed.write(Buffer.from("x"), 0))).toBe("EBADF");
    await closed.close();
    expect(await other.length()).toBe(0);
    await other.close();
  });
});

describe("the real disk alone", () => {
  afterEach(() => vi.restoreAllMocks());

  it("finishes calls under way before it closes", async () => {
    const file = await nodeDisk.open(join(tempFolder(), "f"), "create");
    const writes = Array.from({ length: 8 }, (_, index) => file.write(Buffer.alloc(2 ** 20), index * 2 ** 20));
    await file.close();
    expect(await Promise.all(writes)).toEqual(Array(8).fill(2 ** 20));
  });

  it.skipIf(process.platform === "win32").each([
    ["EINVAL", undefined],
    ["EIO", "EIO"],
  ])("answers a folder sync's %s with %s", async (code, expected) => {
    vi.spyOn(fs, "fsync").mockImplementation((_fd, done) => done(Object.assign(new Error(code), { code })));
    expect(await failure(nodeDisk.syncFolder(tempFolder()))).toBe(expected);
  });

  it("moves reads to the threadpool once they are slow", async () => {
    const file = await nodeDisk.open(join(tempFolder(), "f"), "create");
    const slowRead = vi.spyOn(fs, "readSync").mockImplementation(() => {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
      return 0;
    });
    for (let read = 0; read < 20; read++) expect(await file.read(Buffer.alloc(1), 0)).toBe(0);
    expect(slowRead.mock.calls.length).toBeLessThanOrEqual(3);
    await file.close();
  });
});
