import { expect, it } from "vitest";
import { freshPath, json, numbers, ok, withStore } from "./support.js";

it("shows a stream's schedules with its settings", async () => {
  const dir = await numbers(1);
  const yearly = { cron: "0 9 1 1 *", timezone: "Asia/Tokyo", subject: "report" };
  await withStore(dir, async (store) => {
    await (await store.stream("S")).schedule("yearly", { ...yearly, data: Uint8Array.of(255) });
  });
  for (const command of ["info", "config"])
    expect(await ok([command, dir, "S"])).toMatch(/yearly +0 9 1 1 \* +Asia\/Tokyo +report +\d{4}-01-01T00:00:00/);
  expect((await json(["info", dir, "S"])).schedules).toMatchObject([{ ...yearly, name: "yearly", base64: "/w==" }]);
});

it("carries schedules through an export, unless settings are left out", async () => {
  const [dir, copy] = [await numbers(1), freshPath()];
  const yearly = { cron: "0 9 1 1 *", timezone: "Asia/Tokyo", subject: "report", key: "k", headers: { A: "b" } };
  await withStore(dir, async (store) => {
    await (await store.stream("S")).schedule("bytes", { ...yearly, data: Uint8Array.of(255) });
    await (await store.stream("S")).schedule("text", { ...yearly, data: "é" });
  });
  const input = await ok(["export", dir, "S"]);
  expect(await ok(["import", copy, "S"], { input })).toBe("Imported 1 message and 2 schedules into S.\n");
  expect((await json(["config", copy, "S"])).schedules).toMatchObject([
    { ...yearly, name: "bytes", base64: "/w==" },
    { ...yearly, name: "text", data: "é" },
  ]);
  await ok(["import", copy, "T", "--no-settings"], { input });
  expect(await json(["config", copy, "T"])).toEqual({});
});
