// Draws the disk report for a terminal, in 80 columns.

import { printable } from "../internal.js";
import { bar, columns, indent, paint, type Style, section, widthOf, wrap } from "../terminal/layout.js";
import { counted, formatPercent, formatSize } from "../units.js";
import { adviceFor, shellWord } from "./advice.js";
import {
  blockTable,
  budgetTable,
  type Cells,
  coldTable,
  detailTable,
  estimateTable,
  partTable,
  sizeTable,
  subjectTable,
  UNKNOWN,
} from "./cells.js";
import {
  DETAIL_NAMES,
  DETAILS,
  isKnown,
  largestFirst,
  PART_NAMES,
  PARTS,
  type Part,
  type Report,
  type Summary,
  summarise,
} from "./model.js";
import { growthTable, outlook } from "./outlook.js";

const WIDTH = 80;
/** What is left of a line within a section. */
const INDENTED_WIDTH = WIDTH - 2;
const BAR_CELLS = 30;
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
  const owner = report.owner === "nats-server" ? " of nats-server" : "";
  const headline = `${formatSize(total.diskBytes)} on disk in ${counted(streams.length, "stream")}${owner}`;
  const detailed = streams.filter(({ details }) => details && Object.values(details).some((bytes) => bytes > 0));
  const byStream = streams.length > 1 ? [draw(partTable(report, streams)), draw(detailTable(detailed))] : [];
  return [
    ...wrap(`${printable(report.dir)}: ${headline}`, WIDTH).map((line) => paint("bold", line)),
    "",
    ...indent(draw(sizeTable([...streams, total]))),
    ...section("Budget", draw(budgetTable(report))),
    ...section("Over time", overTime(report)),
    ...section(report.physicalOnly ? "Size on disk" : "Logical size against disk", comparison(streams, total)),
    ...section("Where the bytes are", whereabouts(report, total)),
    ...byStream.flatMap((lines) => (lines.length > 0 ? ["", ...indent(lines)] : [])),
    ...largestFirst(report).flatMap((stream) => {
      const subjects = report.subjects?.get(stream.name) ?? [];
      return [
        ...streamSection("Subjects", stream.name, subjects.length > 0 ? subjectTable(subjects) : undefined),
        ...streamSection("Blocks", stream.name, options.blocks ? blockTable(report, stream) : undefined),
      ];
    }),
    ...section("What each codec would save on payloads, from a sample", draw(estimateTable(report))),
    ...section("What cold blocks would save, from a sample", draw(coldTable(report))),
    ...section("What to do", advice(report)),
  ];
}

function streamSection(what: string, name: string, cells: Cells | undefined): string[] {
  if (!cells) return [];
  const title = wrap(`${what} of ${printable(name)}`, WIDTH);
  return ["", ...title.map((line) => paint("bold", line)), ...indent(draw(cells))];
}

function draw(cells: Cells | undefined): string[] {
  if (!cells) return [];
  const heading = cells.heading.map((title) => paint("dim", title));
  return fitted(cells.align, [heading, ...cells.rows.map((row) => row.map(printable))]);
}

/** Lines rows up. A first cell that would push its row past the margin goes on a line of its own, as in `df`. */
function fitted(align: string, rows: string[][]): string[] {
  const rest = columns(
    align,
    rows.map(([, ...cells]) => ["", ...cells]),
  );
  const room = INDENTED_WIDTH - rest.reduce((widest, line) => Math.max(widest, widthOf(line)), 0);
  const isLong = rows.map(([first]) => widthOf(first) > Math.max(room, "Subject".length));
  const lines = columns(
    align,
    rows.map(([first, ...cells], at) => [isLong[at] ? "" : first, ...cells]),
  );
  return lines.flatMap((line, at) => (isLong[at] ? [...wrap(rows[at][0], INDENTED_WIDTH), line] : line));
}

function overTime(report: Report): string[] {
  const sentences = outlook(report).flatMap((sentence) => ["", ...wrap(printable(sentence), INDENTED_WIDTH)]);
  return sentences.length > 0 ? [...draw(growthTable(report)), ...sentences] : [];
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
  return fitted("llrl", rows);
}

function whereabouts(report: Report, { parts, details, diskBytes }: Summary): string[] {
  const sizes = (bytes: number): string[] => [formatSize(bytes), formatPercent(bytes / (diskBytes || 1))];
  const rows = PART_NAMES.map((part) =>
    isKnown(report, part)
      ? [PARTS[part], ...sizes(parts[part]), paint(PART_STYLES[part], bar(parts[part], diskBytes, BAR_CELLS))]
      : [PARTS[part], UNKNOWN],
  );
  if (details) {
    rows.push([paint("dim", "Within the blocks:")]);
    rows.push(...DETAIL_NAMES.map((detail) => [`  ${DETAILS[detail]}`, ...sizes(details[detail])]));
  }
  return columns("lrrl", rows);
}

function advice(report: Report): string[] {
  const lines = adviceFor(report).flatMap(({ stream, text, commands }) => {
    const [first, ...rest] = wrap(
      printable(stream === undefined ? `${text}.` : `${stream}: ${text}.`),
      INDENTED_WIDTH - 2,
    );
    return ["", first, ...indent([...rest, ...commands.flatMap(commandLines).map((line) => paint("cyan", line))])];
  });
  return lines.length > 0 ? lines.slice(1) : ["Nothing: no space to speak of is waiting to be given back."];
}

/** Breaks a command between its words, as a shell allows. It fills lines from the end, which keeps a flag by its value. */
function commandLines(words: string[]): string[] {
  const lines: string[] = [];
  for (const word of words.map(shellWord).map(printable).toReversed()) {
    if (lines.length > 0 && widthOf(`${word} ${lines[0]}`) <= INDENTED_WIDTH - 2) lines[0] = `${word} ${lines[0]}`;
    else lines.unshift(lines.length > 0 ? `${word} \\` : word);
  }
  return lines;
}
