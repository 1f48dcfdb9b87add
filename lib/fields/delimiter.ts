// Tells whether messages are rows of CSV or its like, and what parts their fields.

const DELIMITERS = [",", "\t", ";", "|"];
const SAMPLES = 32;
const SAMPLE_BYTES = 4096;

/** Returns the byte that most messages have equally often outside quotes, or 0 if there is none. */
export function delimiterOf(bodies: Buffer, lengths: Uint32Array): number {
  const lines: string[] = [];
  const stride = Math.ceil(lengths.length / SAMPLES);
  for (let index = 0, at = 0; index < lengths.length; at += lengths[index++]) {
    if (index % stride !== 0) continue;
    const text = bodies.toString("latin1", at, at + Math.min(lengths[index], SAMPLE_BYTES));
    lines.push(text.replace(/"[^"]*"?/g, "").split("\n", 1)[0]);
  }
  let best = { byte: 0, fields: 1 };
  for (const delimiter of DELIMITERS) {
    const counts = lines.map((line) => line.split(delimiter).length).sort((a, b) => a - b);
    const fields = counts[counts.length >> 1];
    const agree = counts.filter((count) => count === fields).length >= 0.75 * counts.length;
    if (agree && fields > best.fields) best = { byte: delimiter.charCodeAt(0), fields };
  }
  return best.byte;
}
