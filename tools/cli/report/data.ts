// The report for programs and spreadsheets.
import { printable } from "../internal.js";
import { adviceFor } from "./advice.js";
import {
  DETAIL_NAMES,
  type Figures,
  figuresOf,
  isKnown,
  largestFirst,
  PART_NAMES,
  type Report,
  stateOf,
  summarise,
} from "./model.js";

type Cell = string | number | boolean | undefined;

const FIGURES = ["messages", "logicalBytes", "fileBytes", "diskBytes", "saving"] as const;

/** What `store.usage()` returns, with null for what cannot be known, and with all that the report adds to it. */
export function jsonReport(report: Report): unknown {
  const { usage, physicalOnly, estimates, trials, subjects, forecast } = report;
  const advice = adviceFor(report);
  if (!physicalOnly) {
    return {
      ...usage,
      streams: usage.streams.map((each) => ({
        ...each,
        estimates: estimates?.get(each.name),
        coldEstimate: trials?.get(each.name)?.cold,
        growth: forecast?.streams.get(each.name),
        subjects: subjects?.get(each.name),
      })),
      forecast: forecast && { ...forecast, streams: undefined },
      advice,
    };
  }
  const unknown = { messages: null, logicalBytes: null };
  const streams = usage.streams.map((stream) => ({
    ...stream,
    ...unknown,
    reclaimableBytes: null,
    blockSize: null,
    compression: null,
    indexBytes: null,
    zeroedBytes: null,
    coldBytes: null,
    blocks: stream.blocks.map((block) => ({
      ...block,
      ...unknown,
      codecs: null,
      outdated: null,
      cold: null,
      indexBytes: null,
      zeroedBytes: null,
    })),
  }));
  return { ...usage, logicalBytes: null, streams, advice };
}

/** A row for each stream and one, with no name, for the total; or a row for each block or subject. Unknown is empty. */
export function csvReport(report: Report, options: { blocks?: boolean }): string[] {
  const rows = report.subjects ? subjectRows(report) : options.blocks ? blockRows(report) : streamRows(report);
  return rows.map((row) => row.map(csvCell).join(","));
}

function streamRows(report: Report): Cell[][] {
  const { streams, total } = summarise(report);
  const codecs = [...new Set([...(report.estimates?.values() ?? [])].flat().map(({ codec }) => codec))];
  const rows = [...streams, { ...total, name: "" }].map((summary) => [
    summary.name,
    ...figureCells(summary),
    ...PART_NAMES.map((part) => (isKnown(report, part) ? summary.parts[part] : undefined)),
    ...codecs.map((codec) => {
      const estimate = report.estimates?.get(summary.name)?.find((each) => each.codec === codec);
      return estimate && rounded(1 - estimate.compressedBytes / estimate.sampledBytes);
    }),
    ...DETAIL_NAMES.map((detail) => summary.details?.[detail]),
    (summary.name === "" ? report.usage : report.usage.streams.find(({ name }) => name === summary.name))?.maxDiskBytes,
  ]);
  const extra = [...PART_NAMES.map((part) => `${part}Bytes`), ...codecs.map((codec) => `${codec}Saving`)];
  return [["stream", ...FIGURES, ...extra, ...DETAIL_NAMES.map((detail) => `${detail}Bytes`), "maxDiskBytes"], ...rows];
}

function blockRows(report: Report): Cell[][] {
  const rows = largestFirst(report).flatMap(({ name, blocks }) =>
    blocks.map((block) => [
      ...[name, block.index, stateOf(block), block.codecs.join("+"), block.encrypted],
      ...figureCells(figuresOf(report, block)),
    ]),
  );
  return [["stream", "block", "state", "codecs", "encrypted", ...FIGURES], ...rows];
}

function subjectRows(report: Report): Cell[][] {
  const fields = ["subject", "messages", "logicalBytes", "estimatedDiskBytes"] as const;
  const rows = largestFirst(report).flatMap(({ name }) =>
    (report.subjects?.get(name) ?? []).map((each) => [name, ...fields.map((field) => each[field])]),
  );
  return [["stream", ...fields], ...rows];
}

function figureCells(figures: Figures): Cell[] {
  return FIGURES.map((name) => figures[name] && rounded(figures[name]));
}

function rounded(value: number): number {
  return Number(value.toFixed(4));
}

function csvCell(cell: Cell): string {
  if (typeof cell !== "string") return String(cell ?? "");
  // A spreadsheet would run a cell that starts like a formula, quoted or not.
  const text = printable(cell).replace(/^\s*[=+\-@＝＋－＠]/, "'$&");
  return /[",;]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
