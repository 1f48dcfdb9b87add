import { expect, it } from "vitest";
import { pair } from "../shared/support.js";
import { DAY, put, Rig } from "./rig.js";

it.each(["holder", "client"])("refuses a condition that is present and undefined, in the %s", async (role) => {
  const store = (await pair())[role];
  const [stream, bucket] = [await store.stream("S"), await store.bucket("b")];
  await put(stream, "a b");
  await bucket.put("k", "kept");
  const ifRevision = undefined;
  const calls = [
    ...["subject", "key", "beforeSeq", "olderThan", "keep"].flatMap((name) => [
      () => stream.purge({ subject: ">", keep: 0, [name]: undefined }),
      () => stream.purge({ all: true, [name]: undefined }),
    ]),
    () => bucket.put("k", "lost", { ifRevision }),
    () => bucket.delete("k", { ifRevision }),
    () => bucket.batch([{ key: "k", value: null, ifRevision }]),
  ];
  for (const call of calls) await expect(call()).rejects.toThrow(/The condition \w+ .* is undefined/);
  expect((await bucket.get("k")).text()).toBe("kept");
  expect(await stream.purge({ subject: "*", all: undefined, erase: undefined })).toBe(2);
});

it("counts olderThan from arrival after the clock was once ahead", async () => {
  const rig = await Rig.open();
  rig.clock.jump(400 * DAY);
  await put(rig.stream, "a");
  rig.clock.jump(-400 * DAY);
  await put(rig.stream, "a b a a");
  rig.clock.jump(DAY);
  await put(rig.stream, "a");
  const olderThan = rig.clock.now();
  expect(await rig.stream.purge({ subject: "a", olderThan, keep: 2 })).toBe(2);
  expect(await rig.live()).toEqual([1, 3, 5, 6]);
  await rig.reopen();
  expect(await rig.stream.purge({ olderThan })).toBe(2);
  expect(await rig.live()).toEqual([1, 6]);
});
