// Holds the style sheet of the disk report's web page.

import { markup } from "./markup.js";

export const STYLE = markup`
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2230; --soft: #5b6577; --line: #e1e5eb;
  --logical: #c3cad6; --active: #14a3a8; --sealed: #2f62d8; --cold: #7a4fd0; --removed: #e8a020; --metadata: #7d8798; --leftovers: #c2479c; }
@media (prefers-color-scheme: dark) {
  :root { --page: #12151b; --card: #1b2029; --ink: #e7eaf0; --soft: #9ba5b5; --line: #2d3441;
    --logical: #465063; --sealed: #5f8cf5; --metadata: #98a2b3; }
}
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 32px 20px; max-width: 980px; background: var(--page); color: var(--ink);
  font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere; print-color-adjust: exact; }
h1 { margin: 0; font-size: 26px; line-height: 1.25; }
h2 { margin: 0 0 12px; font-size: 17px; }
h3 { margin: 20px 0 6px; font-size: 15px; }
p { margin: 4px 0 12px; color: var(--soft); }
section, .figures div { padding: 18px 20px; background: var(--card); border: 1px solid var(--line); border-radius: 10px; }
section { margin-top: 14px; }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(190px, 1fr)); gap: 14px; margin: 20px 0 0; }
dt { color: var(--soft); }
dd { margin: 0; font-size: 24px; font-weight: 650; }
.scroll { overflow-x: auto; }
table { width: 100%; margin-top: 12px; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 6px 10px; border-top: 1px solid var(--line); text-align: left; white-space: nowrap; }
th { border: 0; color: var(--soft); font-weight: 500; }
td.l:first-child { min-width: 7em; white-space: normal; }
.r { text-align: right; }
.pairs { display: grid; grid-template-columns: fit-content(30%) 1fr; gap: 14px 16px; align-items: center; }
.track { display: flex; align-items: center; gap: 8px; margin-right: 76px; font-size: 13px; white-space: nowrap; }
.bar { display: flex; flex: none; height: 14px; min-width: 2px; overflow: hidden; border-radius: 3px; }
.bar.whole { height: 30px; }
.legend { display: flex; flex-wrap: wrap; gap: 4px 18px; margin: 10px 0 14px; padding: 0; list-style: none; font-size: 13px; }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 6px; border-radius: 2px; }
.columns { display: flex; gap: 1px; height: 120px; border-bottom: 1px solid var(--soft); }
.columns div { position: relative; flex: 1; max-width: 56px; }
.columns i { position: absolute; bottom: 0; left: 0; right: 0; min-height: 1px; }
.columns i + i { left: 18%; right: 18%; }
.outlook:first-of-type { color: var(--ink); }
.r + .l { padding-left: 28px; }
.note { margin: 4px 0; font-size: 13px; }
.advice { margin: 0; padding-left: 20px; }
.advice li + li { margin-top: 10px; }
code { display: table; margin-top: 4px; padding: 3px 8px; background: var(--page); border-radius: 5px; font-size: 13px; }
summary { color: var(--soft); cursor: pointer; }
.logical { background: var(--logical); } .active { background: var(--active); } .sealed { background: var(--sealed); }
.cold { background: var(--cold); }
.removed { background: var(--removed); } .metadata { background: var(--metadata); } .leftovers { background: var(--leftovers); }
@media (max-width: 560px) {
  body { padding: 20px 10px; }
  h1 { font-size: 20px; }
  section, .figures div { padding: 14px 12px; }
  .figures { grid-template-columns: 1fr 1fr; gap: 10px; }
  dd { font-size: 20px; }
  .pairs { grid-template-columns: minmax(0, 1fr); gap: 2px; }
  .pairs > :nth-child(even) { margin-bottom: 10px; }
  table { font-size: 12px; }
  th, td { padding: 5px 4px; }
  th { white-space: normal; overflow-wrap: normal; }
  table, thead, tbody { display: block; }
  tr { display: grid; grid-template-columns: repeat(var(--cells), minmax(0, 1fr)); }
  .named th:first-child, .named td:first-child { grid-column: 1 / -1; padding-bottom: 0; font-weight: 600; }
  .named td + td { border: 0; }
  td { white-space: normal; overflow-wrap: break-word; }
  .r + .l { padding-left: 12px; }
}
`;
