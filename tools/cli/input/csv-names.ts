// Words that name a column far more often than they are a value or a title.

const COMMON_NAMES = new Set(
  `address age amount category city code comment country date description email field firstname id key label lastname
  level login message name note price quantity region role score size sku status subject time timestamp title type url
  username value version year`.split(/\s+/),
);

/** Shape alone cannot tell a header of plain words from a row of them, but one such name among the cells can. */
export function hasCommonName(cells: readonly string[]): boolean {
  return cells.some((cell) => COMMON_NAMES.has(cell.toLowerCase().replace(/[#\s_-]/g, "")));
}
