// Charts made of plain boxes, so that they need no script and fit any width.
import type { BlockUsage, StreamUsage } from "../../../lib/index.js";
import { formatPercent, formatSize } from "../units.js";
import { UNKNOWN } from "./cells.js";
import { type Markup, markup } from "./markup.js";
import { isKnown, PART_NAMES, PARTS, type Report, type Summary, stateOf, sum } from "./model.js";

const MAX_COLUMNS = 120;

/** Each stream's logical size over its size on disk, all to one scale. */
export function comparisonChart(report: Report, streams: Summary[]): Markup {
  const largest = Math.max(1, ...streams.map((each) => Math.max(each.logicalBytes ?? 0, each.diskBytes)));
  const track = (bytes: number, fill: Markup): Markup =>
    markup`<div class="track"><span class="bar" style="width:${(100 * bytes) / largest}%">${fill}</span>${formatSize(bytes)}</div>`;
  const pairs = streams.map((stream) => {
    const logical =
      stream.logicalBytes !== undefined && track(stream.logicalBytes, segment("logical", "Logical size", 1));
    return markup`<div>${stream.name}</div><div>${logical}${track(stream.diskBytes, segments(stream))}</div>\n`;
  });
  const present = PART_NAMES.filter((part) => streams.some(({ parts }) => parts[part] > 0));
  const keys = [
    !report.physicalOnly && key("logical", "Logical size"),
    ...present.map((part) => key(part, PARTS[part])),
  ];
  return markup`<ul class="legend">${keys}</ul><div class="pairs">${pairs}</div>`;
}

/** The whole store as one bar, divided by where its bytes are. */
export function partsChart(report: Report, total: Summary): Markup {
  const keys = PART_NAMES.map((part) => {
    const size = `${formatSize(total.parts[part])} (${formatPercent(total.parts[part] / (total.diskBytes || 1))})`;
    return key(part, `${PARTS[part]}: ${isKnown(report, part) ? size : UNKNOWN}`);
  });
  return markup`<div class="bar whole">${segments(total)}</div><ul class="legend">${keys}</ul>`;
}

/** The colours of `blocksChart`. */
export function blocksLegend(report: Report): Markup {
  const keys = [
    key("sealed", "Sealed, on disk"),
    report.usage.streams.some(({ coldBytes }) => coldBytes > 0) && key("cold", "Cold, on disk"),
    key("active", "Active, on disk"),
  ];
  return markup`<ul class="legend">${!report.physicalOnly && key("logical", "Logical size")}${keys}</ul>`;
}

/** A column for each block, oldest first; in a long stream, for each run of blocks. */
export function blocksChart(report: Report, { blocks }: StreamUsage): Markup {
  const perColumn = Math.ceil(blocks.length / MAX_COLUMNS);
  const runs: BlockUsage[][] = [];
  for (let at = 0; at < blocks.length; at += perColumn) runs.push(blocks.slice(at, at + perColumn));
  const sizes = runs.map((run) => ({
    run,
    logical: sum(run, (block) => block.logicalBytes),
    disk: sum(run, (block) => block.diskBytes),
  }));
  const tallest = Math.max(1, ...sizes.flatMap(({ logical, disk }) => [logical, disk]));
  const box = (style: string, bytes: number): Markup =>
    markup`<i class="${style}" style="height:${(100 * bytes) / tallest}%"></i>`;
  const columns = sizes.map(({ run, logical, disk }) => {
    const last = run[run.length - 1];
    const which = run.length === 1 ? `Block ${last.index}` : `Blocks ${run[0].index} to ${last.index}`;
    const title = `${which}: ${report.physicalOnly ? "" : `${formatSize(logical)} logical, `}${formatSize(disk)} on disk`;
    return markup`<div title="${title}">${!report.physicalOnly && box("logical", logical)}${box(stateOf(last), disk)}</div>`;
  });
  const each = perColumn === 1 ? "A column is one block" : `A column is up to ${perColumn} blocks`;
  return markup`<div class="columns" role="img" aria-label="Block sizes">${columns}</div>
<p class="note">${each}, oldest first. The tallest is ${formatSize(tallest)}.</p>`;
}

function segments({ parts }: Summary): Markup {
  const present = PART_NAMES.filter((part) => parts[part] > 0);
  return markup`${present.map((part) => segment(part, `${PARTS[part]}: ${formatSize(parts[part])}`, parts[part]))}`;
}

function segment(style: string, title: string, weight: number): Markup {
  return markup`<i class="${style}" style="flex:${weight}" title="${title}"></i>`;
}

function key(style: string, label: string): Markup {
  return markup`<li><i class="${style}"></i>${label}</li>`;
}
