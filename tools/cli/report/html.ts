// Draws the disk report as a web page.

import { counted, formatTime } from "../units.js";
import { adviceFor, shellWord } from "./advice.js";
import {
  blockTable,
  budgetTable,
  type Cells,
  coldTable,
  detailTable,
  estimateTable,
  figureCells,
  partTable,
  sizeTable,
  subjectTable,
} from "./cells.js";
import { blocksChart, blocksLegend, comparisonChart, partsChart } from "./html-charts.js";
import { STYLE } from "./html-style.js";
import { type Markup, markup } from "./markup.js";
import { largestFirst, type Report, summarise } from "./model.js";
import { growthTable, outlook } from "./outlook.js";

/** The report as one page that loads nothing and runs nothing. */
export function htmlReport(report: Report, options: { blocks?: boolean }): string {
  const { streams, total } = summarise(report);
  const estimates = estimateTable(report);
  const cold = coldTable(report);
  const [budgets, details] = [budgetTable(report), detailTable([...streams, total])];
  const growth = growthTable(report);
  const figures = figureCells(total);
  const cards = ["Messages", "Logical size", "On disk", "Saving"].map(
    (label, at) => markup`<div><dt>${label}</dt><dd>${figures[at]}</dd></div>`,
  );
  const measured = `${formatTime(Date.now()).slice(0, 16).replace("T", " ")} UTC`;
  const sections = [
    section("What to do", advice(report)),
    growth &&
      section("Over time", [
        ...outlook(report).map((sentence) => markup`<p class="outlook">${sentence}</p>`),
        table(growth),
      ]),
    budgets && section("Budget", [table(budgets)]),
    section(report.physicalOnly ? "Size on disk" : "Logical size against disk", [
      comparisonChart(report, streams),
      table(sizeTable([...streams, total])),
    ]),
    section("Where the bytes are", [partsChart(report, total), table(partTable(report, [...streams, total]))]),
    details && section("Within the blocks", [table(details)]),
    section("Subjects", subjects(report)),
    estimates && section("What each codec would save on payloads, from a sample", [table(estimates)]),
    cold && section("What cold blocks would save, from a sample", [table(cold)]),
    section("Blocks", blocks(report, options)),
  ];
  return markup`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Disk usage of ${report.dir}</title>
<style>${STYLE}</style>
</head>
<body>
<h1>Disk usage of ${report.dir}</h1>
<p>${counted(streams.length, "stream")} of ${report.owner}, measured ${measured}</p>
<dl class="figures">${cards}</dl>
${sections}</body>
</html>
`.source;
}

/** Whether a file that starts with this text is a page that this release or an earlier one wrote. */
export function isReportPage(start: string): boolean {
  return /^<!doctype html>\n.*"default-src 'none'; style-src 'unsafe-inline'">\n<title>Disk usage of /s.test(start);
}

function section(title: string, content: Markup[]): Markup | false {
  return content.length > 0 && markup`<section><h2>${title}</h2>\n${content}</section>\n`;
}

function table({ align, heading, rows }: Cells): Markup {
  const head = heading.map((cell, at) => markup`<th class="${align[at]}">${cell}</th>`);
  const body = rows.map(
    (row) => markup`<tr>${row.map((cell, at) => markup`<td class="${align[at]}">${cell}</td>`)}</tr>\n`,
  );
  // On a narrow screen, a name takes a line of its own above its figures.
  const isNamed = align[0] === "l";
  return markup`<div class="scroll"><table class="${isNamed && "named"}" style="--cells:${align.length - Number(isNamed)}"><thead><tr>${head}</tr></thead><tbody>\n${body}</tbody></table></div>`;
}

function advice(report: Report): Markup[] {
  const items = adviceFor(report).map(
    ({ stream, text, commands }) =>
      markup`<li>${stream && markup`<b>${stream}</b>: `}${text}.${commands.map((words) => markup`<code>${words.map(shellWord).join(" ")}</code>`)}</li>\n`,
  );
  return items.length > 0 ? [markup`<ul class="advice">${items}</ul>`] : [];
}

function subjects(report: Report): Markup[] {
  return largestFirst(report).flatMap(({ name }) => {
    const found = report.subjects?.get(name) ?? [];
    return found.length > 0 ? markup`<h3>${name}</h3>${table(subjectTable(found))}\n` : [];
  });
}

function blocks(report: Report, options: { blocks?: boolean }): Markup[] {
  // A chart of one block compares it with nothing.
  const charts = largestFirst(report)
    .filter((stream) => stream.blocks.length > (options.blocks ? 0 : 1))
    .map((stream) => {
      const count = counted(stream.blocks.length, "block");
      const list =
        options.blocks && markup`<details><summary>${count}</summary>${table(blockTable(report, stream))}</details>`;
      return markup`<h3>${stream.name}</h3>${blocksChart(report, stream)}${list}\n`;
    });
  return charts.length > 0 ? [blocksLegend(report), ...charts] : [];
}
