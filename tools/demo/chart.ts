import { type Markup, markup } from "../cli/report/markup.js";
import { formatCount, formatSize } from "../cli/units.js";
import { MESSAGES, PAYLOAD, type Point } from "./experiment.js";

const MIB = 1024 * 1024;
const PLOT = { left: 64, right: 610, top: 76, bottom: 340 };

const SERIES: readonly { label: string; colour: string; dashes?: string; bytes(point: Point): number }[] = [
  { label: "Logical size", colour: "#7d8798", dashes: "5 4", bytes: (point) => point.compressed.logicalBytes },
  { label: "On disk, no compression", colour: "#c97a06", bytes: (point) => point.plain.diskBytes },
  { label: "On disk, with S2", colour: "#2f62d8", bytes: (point) => point.compressed.diskBytes },
];

/** The experiment as an SVG line chart. It has its own background, so it reads on a dark page too. */
export function chart(points: readonly Point[]): string {
  const last = points[points.length - 1];
  const ceilingMib = Math.ceil(Math.max(...SERIES.map(({ bytes }) => bytes(last))) / MIB / 10) * 10;
  const x = (messages: number): number => PLOT.left + ((PLOT.right - PLOT.left) * messages) / MESSAGES;
  const y = (bytes: number): number => PLOT.bottom - ((PLOT.bottom - PLOT.top) * bytes) / (ceilingMib * MIB);

  const grid = steps(ceilingMib, 10).map(
    (mib) => markup`<path d="M${PLOT.left} ${y(mib * MIB)}H${PLOT.right}" stroke="#e1e5eb"/>
<text x="${PLOT.left - 8}" y="${y(mib * MIB) + 4}" text-anchor="end">${mib} MiB</text>`,
  );
  const ticks = steps(MESSAGES, 100_000).map(
    (messages) =>
      markup`<text x="${x(messages)}" y="${PLOT.bottom + 20}" text-anchor="middle">${formatCount(messages)}</text>`,
  );
  const lines = SERIES.map(({ label, colour, dashes = "none", bytes }) => {
    const path = points.map((point) => `L${Math.round(x(point.messages))} ${y(bytes(point)).toFixed(1)}`).join("");
    const [left, middle] = [PLOT.right + 10, y(bytes(last))];
    return markup`<path d="M${x(0)} ${y(0)}${path}" fill="none" stroke="${colour}" stroke-width="2" stroke-dasharray="${dashes}" stroke-linejoin="round"/>
<text x="${left}" y="${middle - 3}" fill="${colour}" font-weight="600" font-size="14">${formatSize(bytes(last))}</text>
<text x="${left}" y="${middle + 12}" fill="${colour}">${label}</text>`;
  });
  const title = `The same ${PAYLOAD.length}-byte payload, ${formatCount(MESSAGES)} times`;
  const parts: Markup[] = [
    markup`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 790 392" role="img" font-family="system-ui, sans-serif" font-size="12" fill="#5b6577">`,
    markup`<title>${title}</title><rect width="790" height="392" rx="10" fill="#fff"/>`,
    markup`<text x="20" y="32" font-size="17" font-weight="600" fill="#1b2230">${title}</text>`,
    markup`<text x="20" y="52">Each drop is a full block being sealed. Until the first, compression saves nothing.</text>`,
    ...grid,
    ...ticks,
    markup`<text x="${x(MESSAGES / 2)}" y="${PLOT.bottom + 40}" text-anchor="middle">Messages</text>`,
    ...lines,
    markup`</svg>`,
  ];
  return parts.map(({ source }) => `${source}\n`).join("");
}

function steps(upTo: number, by: number): number[] {
  return Array.from({ length: upTo / by + 1 }, (_, at) => at * by);
}
