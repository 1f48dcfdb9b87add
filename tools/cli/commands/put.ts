// Defines the command `put`.

import { type Command, InvalidArgumentError, Option } from "commander";
import type { StreamConfig } from "../../../lib/index.js";
import { BadLine, Failure, messageOf, UsageError } from "../failure.js";
import { collect, peek } from "../input/peek.js";
import { FORMATS, type InputOptions, type InputRecord, unlessBad } from "../input/record.js";
import { checkName, checkSubject, loadMessageCheck } from "../internal.js";
import { type OpenOptions, withStream } from "../open.js";
import { notify, printResult } from "../terminal/output.js";
import { withProgress } from "../terminal/progress.js";
import type { Entry } from "../transfer/load.js";
import { counted, parseList, parseOrdinal } from "../units.js";
import { checkInput, inputArgument, JSON_OPTION, streamCommand } from "./define.js";

interface PutOptions extends OpenOptions, Omit<InputOptions, "fields" | "onNotice" | "onBad"> {
  subject?: string;
  subjectField?: string;
  subjectPrefix?: string;
  key?: string;
  keyField?: string;
  subjectToken?: boolean;
  resume?: boolean;
  skipBad?: boolean;
}

type OnBad = InputOptions["onBad"];

export function definePut(program: Command): void {
  streamCommand(program, "put", {
    summary: "store each record of a JSON, CSV or text file",
    details: "A JSON record is stored as written, and a CSV row as a JSON object of strings.",
    examples: [
      "blkstore put ./data ORDERS orders.jsonl.gz --subject-field subject",
      "blkstore put ./data STOCK stock.csv --subject stock --key-field sku",
      "tail -F app.log | blkstore put ./data LOGS --subject logs.app",
    ],
  })
    .addArgument(inputArgument())
    .addOption(
      new Option("-s, --subject <subject>", "the subject of every message").conflicts([
        "subjectField",
        "subjectPrefix",
        "subjectToken",
      ]),
    )
    .option("--subject-field <name>", "the field or column that holds the subject; a.b reaches into JSON")
    .option("--subject-prefix <text>", "goes before that field's value, with a dot")
    .option("--subject-token", "escape that value as one subject token, so that it may be any text")
    .addOption(new Option("-k, --key <key>", "the key of every message").conflicts("keyField"))
    .option("--key-field <name>", "the field or column that holds the key")
    .option("--resume", "go on after the records that an earlier put of this input stored")
    .option("--skip-bad", "report each bad record and go on, instead of stopping at the first")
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
  const fields = [options.subjectField, options.keyField].filter((field) => field !== undefined);
  checkCombination(options, fields);
  const [{ readRecords }, { Load }] = await Promise.all([import("../input/index.js"), import("../transfer/load.js")]);

  const load = new Load(name);
  let bad = 0;
  const skip = (error: BadLine): void => {
    bad++;
    notify(`Skipped a bad record. ${error.message}`);
  };
  const onBad = options.skipBad ? skip : undefined;
  await withProgress(`Storing in ${name}`, async (job) => {
    const records = readRecords(file, { ...options, fields, onNotice: notify, onBad }, job);
    try {
      // An input that is missing, or wrong from its start, makes no store.
      const [, entries] = await peek(toEntries(records, options, onBad), () => true);
      await withStream(dir, name, "create", options, (stream) => {
        return load.run(stream, onBad ? admitted(entries, stream.config, onBad) : entries, options.resume);
      });
    } catch (error) {
      throw load.explain(error);
    }
  });
  if (load.outcome.stored + load.outcome.skipped === 0) {
    if (bad > 0) throw new Failure("Every record is bad, so nothing was stored.");
    notify("The input holds no records.");
  }
  const summary = bad > 0 ? `${load.summary} Skipped ${counted(bad, "bad record")}.` : load.summary;
  await printResult(options, onBad ? { ...load.outcome, bad } : load.outcome, summary);
}

function checkCombination({ subject, subjectField, format, header, columns }: PutOptions, fields: string[]): void {
  if (subject !== undefined) checkSubject(subject);
  else if (subjectField === undefined)
    throw new UsageError("Give the messages a subject: --subject or --subject-field.");
  if (format === "lines" && fields.length > 0)
    throw new UsageError("Plain lines have no fields: use --subject and --key.");
  if (!header && !columns) throw new UsageError("With --no-header, name the columns: --columns id,name,price.");
}

async function* toEntries(
  groups: AsyncIterable<InputRecord[]>,
  options: PutOptions,
  onBad: OnBad,
): AsyncGenerator<Entry[]> {
  const prefix = options.subjectPrefix?.replace(/\.?$/, ".") ?? "";
  const { subjectToken } = await import("../../../lib/index.js");
  const subjectOf = (value: string, line: number): string => {
    const subject = prefix + (options.subjectToken ? subjectToken(value) : value);
    const wayOut = options.subjectToken ? "" : " To make a subject of any text, pass --subject-token.";
    checkLine(line, () => checkSubject(subject), wayOut);
    return subject;
  };
  for await (const records of groups) {
    yield* collect<Entry>((entries) => {
      for (const { line, payload, values } of records) {
        const key = options.keyField === undefined ? options.key : values.at(-1);
        unlessBad({ onBad }, () =>
          entries.push({ line, data: payload, key, subject: options.subject ?? subjectOf(values[0], line) }),
        );
      }
    });
  }
}

/** Skips the entries that the stream's settings would refuse, because one refusal stops the producer for good. */
async function* admitted(groups: AsyncIterable<Entry[]>, config: StreamConfig, onBad: OnBad): AsyncGenerator<Entry[]> {
  const check = await loadMessageCheck(config);
  for await (const entries of groups) {
    yield* collect<Entry>((good) => {
      for (const entry of entries) {
        unlessBad({ onBad }, () => {
          checkLine(entry.line, () => check(entry.subject, entry.data, entry.key));
          good.push(entry);
        });
      }
    });
  }
}

/** Names the line in the error of one of the library's checks. */
function checkLine(line: number, check: () => void, wayOut = ""): void {
  try {
    check();
  } catch (error) {
    throw new BadLine(line, messageOf(error) + wayOut);
  }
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
