// Draws the disk report for a terminal.

import { printable } from "../internal.js";
import { bar, columns, indent, paint, type Style, section, table } from "../terminal/layout.js";
import { counted, formatPercent, formatSize } from "../units.js";
import { adviceFor } from "./advice.js";
import { blockTable, type Cells, estimateTable, partTable, sizeTable, UNKNOWN } from "./cells.js";
import { isKnown, PART_NAMES, PARTS, type Part, type Report, type Summary, summarise } from "./model.js";

const BAR_CELLS = 36;
const LINE_OF_TEXT = /\S.{0,74}(?= |$)|\S+/g;
const PART_STYLES: Record<Part, Style> = {
  active: "cyan",
  sealed: "blue",
  removed: "yellow",
  metadata: "dim",
  leftovers: "magenta",
};

/** The report as lines for a terminal. */
export function textReport(report: Report, options: { blocks?: boolean } = {}): string[] {
  const { streams, total } = summarise(report);
  const estimates = estimateTable(report);
  const owner = report.owner === "nats-server" ? " of nats-server" : "";
  const headline = `${formatSize(total.diskBytes)} on disk in ${counted(streams.length, "stream")}${owner}`;
  const listed = options.blocks ? report.usage.streams : [];
  return [
    `${paint("bold", printable(report.dir))}: ${headline}`,
    "",
    ...indent(draw(sizeTable([...streams, total]))),
    ...section(report.physicalOnly ? "Size on disk" : "Logical size against disk", comparison(streams, total)),
    ...section("Where the bytes are", whereabouts(report, total)),
    ...(streams.length > 1 ? ["", ...indent(draw(partTable(report, streams)))] : []),
    ...listed.flatMap((stream) => section(`Blocks of ${printable(stream.name)}`, draw(blockTable(report, stream)))),
    ...section("What each codec would save on payloads, from a sample", estimates ? draw(estimates) : []),
    ...section("What to do", advice(report)),
  ];
}

function draw({ align, heading, rows }: Cells): string[] {
  const inert = rows.map((row) => row.map(printable));
  return table(align, heading, inert);
}

function comparison(streams: Summary[], total: Summary): string[] {
  const shown = streams.length > 1 ? [...streams, total] : streams;
  const largest = Math.max(total.logicalBytes ?? 0, shown.at(-1)?.diskBytes ?? 0);
  const row = (label: string, style: Style, bytes: number) => [
    label,
    formatSize(bytes),
    paint(style, bar(bytes, largest, BAR_CELLS)),
  ];
  const rows = shown.flatMap(({ name, logicalBytes, diskBytes }) => {
    const sizes = logicalBytes === undefined ? [] : [row("logical", "dim", logicalBytes)];
    sizes.push(row("on disk", "green", diskBytes));
    return sizes.map((cells, at) => [at === 0 ? printable(name) : "", ...cells]);
  });
  return columns("llrl", rows);
}

function whereabouts(report: Report, { parts, diskBytes }: Summary): string[] {
  const rows = PART_NAMES.map((part) => {
    if (!isKnown(report, part)) return [PARTS[part], UNKNOWN];
    const drawn = paint(PART_STYLES[part], bar(parts[part], diskBytes, BAR_CELLS));
    return [PARTS[part], formatSize(parts[part]), formatPercent(parts[part] / (diskBytes || 1)), drawn];
  });
  return columns("lrrl", rows);
}

function advice(report: Report): string[] {
  const lines = adviceFor(report).flatMap(({ stream, text, command }) => [
    ...wrap(printable(stream === undefined ? `${text}.` : `${stream}: ${text}.`)),
    ...(command ? [`  ${paint("cyan", printable(command))}`] : []),
  ]);
  return lines.length > 0 ? lines : ["Nothing: no space is waiting to be given back."];
}

/** Breaks a paragraph between words, with a hanging indent. */
function wrap(text: string): string[] {
  const [first, ...rest] = text.match(LINE_OF_TEXT) ?? [];
  return [first ?? "", ...indent(rest)];
}
