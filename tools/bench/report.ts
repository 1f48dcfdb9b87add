// Markdown on standard output.

import type { Figures } from "./measure.js";

/** Median figures by the name of the trial. */
export type Results = Partial<Record<string, Figures>>;

type Bound = { atLeast: number } | { atMost: number };

function formatNumber(value: number | undefined): string {
  if (value === undefined || Number.isNaN(value)) return "";
  return value.toLocaleString("en-US", { maximumSignificantDigits: 4 });
}

function printTable(head: string[], rows: string[][]): void {
  const line = (cells: string[]): string => `| ${cells.join(" | ")} |`;
  console.log([line(head), `|${"---|".repeat(head.length)}`, ...rows.map(line), ""].join("\n"));
}

export class Report {
  private readonly targets: string[][] = [];

  /** A row for each trial. `columns` gives headings by figure; those that nothing measured are left out. */
  table(title: string, method: string, results: Results, columns: Record<string, string>): void {
    const rows = Object.entries(results);
    const names = Object.keys(columns).filter((name) => rows.some(([, figures]) => figures?.[name] !== undefined));
    console.log(`## ${title}\n\n${method}\n`);
    printTable(
      ["", ...names.map((name) => columns[name])],
      rows.map(([trial, figures]) => [trial, ...names.map((name) => formatNumber(figures?.[name]))]),
    );
  }

  /** A target on our figure itself. */
  limit(measure: string, ours: number | undefined, bound: Bound): void {
    if (ours !== undefined) this.targets.push([measure, formatNumber(ours), "", "", ...judge(ours, bound)]);
  }

  /** A target on our figure divided by another. */
  ratio(measure: string, ours: number | undefined, name: string, other: number | undefined, bound: Bound): void {
    if (ours === undefined) return;
    const ratio = other === undefined ? undefined : ours / other;
    const against = `${name}: ${formatNumber(other) || "not run"}`;
    this.targets.push([measure, formatNumber(ours), against, formatNumber(ratio), ...judge(ratio, bound)]);
  }

  printTargets(): void {
    if (this.targets.length === 0) return;
    console.log("## Targets\n");
    printTable(["Measure", "blkstore", "Against", "Ratio", "Target", "Result"], this.targets);
  }
}

function judge(value: number | undefined, bound: Bound): [target: string, result: string] {
  const target = "atLeast" in bound ? `≥ ${bound.atLeast.toLocaleString("en-US")}` : `≤ ${bound.atMost}`;
  if (value === undefined) return [target, "not measured"];
  const isMet = "atLeast" in bound ? value >= bound.atLeast : value <= bound.atMost;
  return [target, isMet ? "met" : "**missed**"];
}
