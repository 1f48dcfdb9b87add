import { describe, expect, it } from "vitest";
import * as units from "../../tools/cli/units.js";

describe("sizes", () => {
  it.each([
    ["4096", 4096],
    ["1,048,576", 1_048_576],
    ["512MiB", 512 * 2 ** 20],
    ["512m", 512 * 2 ** 20],
    ["1.5 GB", 1.5e9],
    ["2 kb", 2000],
    ["4Gi", 4 * 2 ** 30],
    ["100 bytes", 100],
  ])("reads %s", (text, bytes) => expect(units.parseSize(text)).toBe(bytes));

  it.each(["", "-1", "1,5 GB", "1,500 GB", "1.5", "1e3", "ten", "5 MX", "99999PB"])("refuses %j", (text) =>
    expect(() => units.parseSize(text)).toThrow(),
  );

  it("never shows 1024 of a unit", () => {
    expect([0, 1023, 1024, 1_048_575].map(units.formatSize)).toEqual(["0 B", "1023 B", "1.0 KiB", "1.0 MiB"]);
  });
});

describe("times", () => {
  it.each([
    ["7d", 604_800_000],
    ["1h30m", 5_400_000],
    ["1.5 hours", 5_400_000],
    ["2 Weeks", 1_209_600_000],
    ["250ms", 250],
    ["0", 0],
  ])("reads %s, and shows it in a form that reads back", (text, ms) => {
    expect(units.parseDuration(text)).toBe(ms);
    expect(units.parseDuration(units.formatDuration(ms))).toBe(ms);
  });

  it.each(["", "7", "1M", "1 month", "-1d", "1h30", "7d!"])("refuses %j", (text) =>
    expect(() => units.parseDuration(text)).toThrow(/with its unit/),
  );

  it.each([
    ["2026-03-31", "2026-03-31T00:00:00.000Z"],
    ["1767225600250", "2026-01-01T00:00:00.250Z"],
    ["2026-03-31 14:00", "2026-03-31T14:00:00.000Z"],
    ["2026-03-31T14:00:05.5+02:00", "2026-03-31T12:00:05.500Z"],
  ])("reads the date %s", (text, iso) => expect(units.parseTime(text).toISOString()).toBe(iso));

  it.each(["01/02/2026", "2026-02-30", "2026-03-31T25:00", "1700000000"])("refuses the date %s", (text) =>
    expect(() => units.parseTime(text)).toThrow(/Write a date/),
  );
});

it("never rounds a share to all or nothing", () => {
  expect([0, 0.001, 0.62, 0.9999, 1].map(units.formatPercent)).toEqual(["0%", "<1%", "62%", "99.9%", "100%"]);
});
