// Defines the command `put`.

import { type Command, InvalidArgumentError, Option } from "commander";
import { Failure, UsageError } from "../failure.js";
import { peek } from "../input/peek.js";
import { FORMATS, type InputOptions } from "../input/record.js";
import { checkName, checkSubject } from "../internal.js";
import { type OpenOptions, withStream } from "../open.js";
import { notify, printResult } from "../terminal/output.js";
import { withProgress } from "../terminal/progress.js";
import type { EntryOptions } from "../transfer/entries.js";
import { parseDuration, parseList, parseOrdinal } from "../units.js";
import { checkInput, inputArgument, JSON_OPTION, streamCommand } from "./define.js";

interface PutOptions extends OpenOptions, EntryOptions, Omit<InputOptions, "fields" | "onNotice" | "onBad"> {
  resume?: boolean;
}

export function definePut(program: Command): void {
  streamCommand(program, "put", {
    summary: "store each record of a JSON, CSV or text file",
    details: "A JSON record is stored as written, and a CSV row as a JSON object of strings.",
    examples: [
      "blkstore put ./data ORDERS orders.jsonl.gz --subject-field subject",
      "blkstore put ./data STOCK stock.csv --subject stock --key-field sku",
      "tail -F app.log | blkstore put ./data LOGS --subject logs.app",
      "blkstore put ./data LOGS app.jsonl --subject 'logs.{service}.{level}' --time-field time --keep-bad logs.text",
    ],
  })
    .addArgument(inputArgument())
    .addOption(
      new Option(
        "-s, --subject <subject>",
        "the subject; {field} stands for that field's value, as one token",
      ).conflicts(["subjectField", "subjectPrefix", "subjectToken"]),
    )
    .option("--subject-field <name>", "the field or column that holds the subject; a.b reaches into JSON")
    .option("--subject-prefix <text>", "goes before that field's value, with a dot")
    .option("--subject-token", "escape that value as one subject token, so that it may be any text")
    .addOption(new Option("-k, --key <key>", "the key of every message").conflicts("keyField"))
    .option("--key-field <name>", "the field or column that holds the key")
    .option("--time-field <name>", "the field or column that holds the timestamp: ISO 8601, or a count since 1970")
    .addOption(
      new Option("--time-unit <unit>", "of such a count; default: by its digits").choices(["s", "ms", "us", "ns"]),
    )
    .option("--time-zone <offset>", "for times that name no zone: UTC, or such as +02:00", parseZone)
    .option("--time-tolerance <duration>", "raise a time that is out of order by this much; default: 1m", parseDuration)
    .option("--resume", "go on after the records that an earlier put of this input stored")
    .option("--skip-bad", "report each bad record and go on, instead of stopping at the first")
    .option("--keep-bad <subject>", "JSON Lines: store each bad line, such as a stack trace's, on this subject")
    .addOption(new Option("--format <format>", "default: from the file's name or its first line").choices(FORMATS))
    .option("--encoding <name>", "for text that is neither UTF-8 nor UTF-16, such as windows-1252", parseEncoding)
    .option("--delimiter <character>", 'CSV: what separates cells, such as ";" or tab', parseDelimiter)
    .option("--quotes", "CSV: quotes enclose values, even if a tab-separated file leaves that in doubt")
    .option("--no-quotes", "CSV: quotes are only text")
    .option("--header-line <n>", "CSV: the line of the column names", parseOrdinal)
    .addOption(new Option("--no-header", "CSV: there are no column names; needs --columns").conflicts("headerLine"))
    .option("--columns <names>", "CSV: the columns to store, in this order and spelling", parseList)
    .option("--literal", "tidy nothing: keep spaces, blank lines, letter case and rows of totals")
    .option(...JSON_OPTION)
    .action(put);
}

async function put(dir: string, name: string, file: string, options: PutOptions): Promise<void> {
  checkName(name, "stream");
  checkInput(file);
  const [{ readRecords }, { Entries }, { Load }] = await Promise.all([
    import("../input/index.js"),
    import("../transfer/entries.js"),
    import("../transfer/load.js"),
  ]);
  const entries = new Entries(options);
  checkCombination(options, entries.reading.fields);
  const load = new Load(name, entries.times);
  await withProgress(`Storing in ${name}`, async (job) => {
    const records = readRecords(file, { ...options, ...entries.reading }, job);
    try {
      // An input that is missing, or wrong from its start, makes no store.
      const [, groups] = await peek(entries.of(records), () => true);
      await withStream(dir, name, "create", options, (stream) =>
        load.run(stream, entries.admitted(groups, stream.config), options.resume),
      );
    } catch (error) {
      throw load.explain(error);
    }
  });
  const { bad, kept, keyless } = entries.counts;
  if (load.outcome.stored + load.outcome.skipped === 0) {
    if (bad > 0) throw new Failure("Every record is bad, so nothing was stored.");
    notify("The input holds no records.");
  }
  const counts = { ...(options.skipBad && { bad }), ...(kept > 0 && { kept }), ...(keyless > 0 && { keyless }) };
  await printResult(options, { ...load.outcome, ...counts, ...entries.times?.outcome }, load.summary + entries.summary);
}

function checkCombination(options: PutOptions, fields: string[]): void {
  const { format, header, columns, keepBad, timeField, timeUnit, timeZone, timeTolerance } = options;
  if (keepBad !== undefined) checkSubject(keepBad);
  if (format === "lines" && fields.length > 0)
    throw new UsageError("Plain lines have no fields: use a fixed --subject and --key, and no --time-field.");
  if (!header && !columns) throw new UsageError("With --no-header, name the columns: --columns id,name,price.");
  if (timeField === undefined && (timeUnit ?? timeZone ?? timeTolerance) !== undefined)
    throw new UsageError("--time-unit, --time-zone and --time-tolerance need --time-field.");
}

function parseZone(text: string): string {
  if (/^(utc|z)$/i.test(text)) return "Z";
  if (/^[+-](0\d|1[0-4]):?[0-5]\d$/.test(text)) return text;
  throw new InvalidArgumentError("Write UTC, or an offset such as +02:00.");
}

function parseEncoding(label: string): string {
  try {
    return new TextDecoder(label).encoding;
  } catch {
    throw new InvalidArgumentError("Name one such as windows-1252, latin2, shift_jis or utf-16le.");
  }
}

function parseDelimiter(text: string): string {
  if (/^(tab|\\t)$/i.test(text)) return "\t";
  if (!/^[^"\r\n]$/u.test(text)) throw new InvalidArgumentError('Give one character other than a quote, or "tab".');
  return text;
}
